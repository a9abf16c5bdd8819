"""Setting any tool's prediction files beside labels, or beside true tracks."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path, PurePosixPath

import numpy as np

from posefeed.errors import InputError, Problems, some_of
from posefeed.evaluation.comparison import Comparison
from posefeed.formats.images import ImageRef
from posefeed.formats.labels import Instance, Labels, read_labels
from posefeed.formats.labels.sleap import read_sleap_predictions
from posefeed.formats.pandas_h5 import H5_SUFFIXES
from posefeed.formats.sessions import video_name
from posefeed.formats.sheet import SheetFile
from posefeed.formats.text import from_text_cell
from posefeed.formats.track_tables import points_of
from posefeed.formats.tracks import read_tracks
from posefeed.tracks import BLOCK_FRAMES

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PredictedPoses:
    """What one file predicts for one labelled image.

    Attributes:
        image: The labelled image.
        keypoint_names: The file's K keypoints.
        poses: (A, K, 3) x and y in source pixels, and confidence, for A animals. An absent point is NaN.
        individuals: The name of each animal's track, or None where it has none.
    """

    image: ImageRef
    keypoint_names: list[str]
    poses: np.ndarray
    individuals: Sequence[str | None]


def predicted_poses(path: Path, images: Sequence[ImageRef], *, is_alone: bool) -> Iterator[PredictedPoses]:
    """Yield what a file predicts for some images. A table may have any length.

    A row that names an image belongs to the labelled one with that name and folder name. A row with a frame number
    belongs to the labelled image with that number, in the recording that the file is named after.

    Args:
        path: A SLEAP file, or a CSV or H5 in DeepLabCut's layout.
        images: The labelled images.
        is_alone: Whether this is the only file. It may then have any name, if the labels are of one recording.
    """
    finder = _ImageFinder(images)
    only = finder.recordings[0] if is_alone and len(finder.recordings) == 1 else None
    return _in_sleap_file(path, finder, only) if path.suffix.lower() == ".slp" else _in_table(path, finder, only)


def _in_sleap_file(path: Path, finder: "_ImageFinder", only: str | None) -> Iterator[PredictedPoses]:
    instances = list(read_sleap_predictions(path))
    has_one_video = len({shown.recording for shown, *_ in instances}) == 1
    for shown, skeleton, pose, track, _ in instances:
        recording = only if only and has_one_video else shown.recording
        if image := finder.named(str(shown)) if shown.frame is None else finder.frame(recording, shown.frame):
            yield PredictedPoses(image, skeleton.node_names, pose[None], [track])


def _in_table(path: Path, finder: "_ImageFinder", only: str | None) -> Iterator[PredictedPoses]:
    problems, recording = Problems(), only or video_name(path)
    numbered: set[ImageRef] = set()
    for sheet in SheetFile(path, "prediction file").blocks(problems, rows=BLOCK_FRAMES):
        problems.report_and_raise()
        problems.warnings.clear()
        sheet = sheet.animals_only()
        for key, poses in zip(sheet.keys, points_of(sheet, path), strict=True):
            if image := finder.frame(recording, int(key)) if key.isdecimal() else finder.named(from_text_cell(key)):
                if image in numbered:
                    raise InputError(f"{path}: frame {key} is repeated. Keep one row for each frame.")
                numbered |= {image} if key.isdecimal() else set()
                yield PredictedPoses(image, sheet.keypoint_names, poses, sheet.individuals)
    problems.report_and_raise()


class _ImageFinder:
    def __init__(self, images: Sequence[ImageRef]) -> None:
        self.recordings = list(dict.fromkeys(image.recording for image in images))
        self._by_name: dict[tuple[str, ...], list[ImageRef]] = defaultdict(list)
        self._by_number: dict[tuple[str, int | None], list[ImageRef]] = defaultdict(list)
        for image in dict.fromkeys(images):
            for parts in {_tail(str(image)), _tail(str(image))[-1:]}:
                self._by_name[parts].append(image)
            self._by_number[image.recording, image.number].append(image)

    def named(self, text: str) -> ImageRef | None:
        return _only(self._by_name.get(_tail(text), []), text)

    def frame(self, recording: str, number: int) -> ImageRef | None:
        return _only(self._by_number.get((recording, number), []), f"Frame {number} of {recording}")


def _tail(text: str) -> tuple[str, ...]:
    return PurePosixPath(text.replace("\\", "/")).parts[-2:]


def _only(images: list[ImageRef], what: str) -> ImageRef | None:
    if len(images) > 1:
        raise InputError(f"{what} could be any of the labelled images {some_of(images, 3)}. Evaluate them apart.")
    return images[0] if images else None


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


def read_labels_or_tracks(path: Path) -> Labels:
    """Read the label file at `path`, or the tracks in it. Those belong to the video that the file is named after."""
    if not _has_frame_numbers(path):
        return read_labels(path)
    tracks = read_tracks(path)
    video, is_there = path.with_name(f"{video_name(path)}.mp4"), np.isfinite(tracks.keypoints).any(axis=(2, 3))
    instances = [
        Instance(ImageRef(video, frame), f"{path}, frame {frame}", tracks.individuals[animal])
        for row, animal in np.argwhere(is_there)
        for frame in [int(tracks.frame_index[row])]
    ]
    points = tracks.keypoints[is_there]
    return Labels(tracks.keypoint_names, instances, points, np.zeros(points.shape[:2], bool)).noting_blanks("hidden")


def _has_frame_numbers(path: Path) -> bool:
    if not (path.is_file() and path.suffix.lower() in (".csv", *H5_SUFFIXES)):
        return False
    return any(key.isdecimal() for key in next(SheetFile(path, "label file").blocks(Problems(), rows=1)).keys)
