"""Setting any tool's prediction files beside labels."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np

from posefeed.errors import InputError, some_of
from posefeed.evaluation.comparison import Comparison
from posefeed.formats.images import ImageRef
from posefeed.formats.labels import Labels
from posefeed.formats.predicted_poses import PredictedPoses, predicted_poses

log = logging.getLogger(__name__)


def compare_files(files: Sequence[Path], labels: Labels) -> Comparison:
    """Return the predictions in the `files` beside those frames and keypoints of the `labels` that they cover."""
    found = _read(files, labels)
    predicted_names = {name for each in found for name in each.keypoint_names}
    names = [name for name in labels.keypoint_names if name in predicted_names]
    if not names:
        raise InputError(
            f"{some_of(files)} has the keypoints {some_of(sorted(predicted_names), 20)}, and the labels have "
            f"{some_of(labels.keypoint_names, 20)}. They must share at least one name."
        )
    if others := predicted_names.symmetric_difference(labels.keypoint_names):
        log.warning("Only one of the predictions and the labels has %s, which go unmeasured.", some_of(sorted(others)))
    covered = {each.image for each in found}
    if lacking := {instance.image for instance in labels.instances} - covered:
        log.warning(
            "%d labelled frames have no prediction, and go unmeasured: %s.",
            len(lacking),
            some_of(sorted(map(str, lacking)), 2),
        )
    labels = labels.take(row for row, instance in enumerate(labels.instances) if instance.image in covered)
    poses = np.concatenate([_with_keypoints(each, names) for each in found])
    images = [each.image for each in found for _ in each.poses]
    tracks, there = [name for each in found for name in each.individuals], np.isfinite(poses).any(axis=(1, 2))
    paired = Comparison.nearest_first(labels.with_keypoints(names), poses[there], list(compress(images, there)))
    return replace(paired, individuals=[name or "" for name in compress(tracks, there)] if any(tracks) else ())


def _read(files: Sequence[Path], labels: Labels) -> list[PredictedPoses]:
    images, found = [instance.image for instance in labels.instances], []
    sources: dict[ImageRef, Path] = {}
    for file in files:
        for each in predicted_poses(file, images, is_alone=len(files) == 1):
            if sources.setdefault(each.image, file) != file:
                raise InputError(f"Both {sources[each.image]} and {file} predict {each.image}. Evaluate them apart.")
            found.append(each)
    if not found:
        raise InputError(
            f"{some_of(files)} has no prediction for a labelled frame, such as {images[0]}. Rows must name the images, "
            "or the file must be named after its recording: "
            f"{some_of(dict.fromkeys(image.recording for image in images))}."
        )
    return found


def _with_keypoints(predicted: PredictedPoses, names: list[str]) -> np.ndarray:
    columns = [predicted.keypoint_names.index(name) if name in predicted.keypoint_names else -1 for name in names]
    return np.pad(predicted.poses, [(0, 0), (0, 1), (0, 0)], constant_values=np.nan)[:, columns]
