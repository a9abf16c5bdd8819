"""A teacher's sure and varied poses as model-labelled frames, and the file that keeps them for a resumed run."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from posefeed.core.console import ProgressBar
from posefeed.core.files import atomic_path, read_record
from posefeed.data.splits import HeldOut, Splits
from posefeed.distillation.teacher import Teacher, choose_stretches
from posefeed.errors import InputError, some_of
from posefeed.formats.images import ImageRef
from posefeed.formats.labels import Instance, Labels
from posefeed.formats.labels.model import concatenate
from posefeed.formats.sessions import Sessions
from posefeed.geometry.boxes import BoxRule
from posefeed.geometry.variety import most_varied, pose_features
from posefeed.tracks import PoseTracks

log = logging.getLogger(__name__)

_LEAST_SHARE = 0.3  # Of a pose's keypoints. With fewer that are sure, the teacher has probably lost the animal.
FILE_NAME = "model_labels.json"
FORMAT_VERSION = 1
ModelLabels = tuple[Labels, np.ndarray]  # N poses, and (N,) whether each is kept from the student.


@dataclass(frozen=True, kw_only=True)
class Labeller:
    """The `distillation.labeller` config node.

    Attributes:
        frames: The most frames of video that the teacher looks at.
        passes: How often it predicts each of them.
        count: The most poses that become training data.
        min_confidence: A point that the teacher is less sure of stays unlabelled.
        max_spread: So does one on which the passes and the smoother disagree by over this many times the distance
            within which the teacher counts a point as right.
        hidden_below: A point with less confidence is labelled as hidden, if people have ever labelled that keypoint so.
        near: This many frames on each side of a validation or test label are left out, as is its own.
    """

    frames: PositiveInt = 10_000
    passes: Annotated[int, Field(ge=1, le=100)] = 4
    count: PositiveInt = 1000
    min_confidence: Annotated[float, Field(ge=0, le=1)] = 0.3
    max_spread: PositiveFloat = 1.0
    hidden_below: Annotated[float, Field(ge=0, le=1)] = 0.05
    near: NonNegativeInt = 5

    def __call__(
        self, teacher: Teacher, sessions: Sessions, splits: Splits, views: Sequence[str], box_rule: BoxRule | None
    ) -> Labels:
        """Return model-labelled frames, in the order of the videos. No frame that people have labelled is chosen.

        If the student sees crops, `box_rule` gives each pose its box.
        """
        _warn_of_unplaced(splits, [video for videos in sessions.values() for video in videos], views)
        held_out, trained = HeldOut(splits.held_out, views), HeldOut(splits.train.instances, views)
        stretches, parts = choose_stretches(sessions, self.frames), []
        with ProgressBar("The teacher predicts", sum(len(each.frames) for each in stretches), "frames") as progress:
            for stretch in stretches:
                for video, tracks in zip(stretch.videos, teacher(stretch), strict=True):
                    is_free = self._is_free(tracks.frame_index, held_out.frames_of(video), trained.frames_of(video))
                    parts.append(self._sure_poses(tracks, video, is_free, teacher, box_rule))
                progress.advance(len(stretch.frames))
        labels = concatenate(parts).with_keypoints(splits.train.keypoint_names)
        if not len(labels):
            raise InputError(
                "The teacher is sure of no pose in the frames that are free to use. Train it for longer or on more "
                "labels, add videos with unlabelled.input, or lower distillation.labeller.min_confidence."
            )
        labels.hidden[:, ~splits.train.hidden.any(axis=0)] = False
        return labels.take(sorted(most_varied(pose_features(labels.keypoints), self.count)))

    def _is_free(self, frames: np.ndarray, held_out: list[int], trained: list[int]) -> np.ndarray:
        is_near = (np.abs(frames[:, None] - np.array(held_out, int)) <= self.near).any(axis=1)
        return ~is_near & ~np.isin(frames, trained)

    def _sure_poses(
        self, tracks: PoseTracks, video: Path, is_free: np.ndarray, teacher: Teacher, box_rule: BoxRule | None
    ) -> Labels:
        confidence = np.nan_to_num(tracks.confidence)
        is_sure = (confidence >= self.min_confidence) & np.isfinite(tracks.keypoints[..., 0])
        if tracks.std is not None and teacher.card.confidence:
            is_sure &= tracks.std.max(axis=-1) <= self.max_spread * teacher.card.confidence.tolerance
        chosen = np.nonzero((is_sure.mean(axis=-1) >= _LEAST_SHARE) & is_free[:, None])
        points = tracks.keypoints[chosen].astype(float)
        boxes = list(map(tuple, box_rule.around(points).tolist())) if box_rule else [None] * len(points)
        instances = [
            Instance(ImageRef(video.absolute(), frame), f"frame {frame} of {video}", box=box, by_model=True)
            for frame, box in zip(tracks.frame_index[chosen[0]].tolist(), boxes, strict=True)
        ]
        points[~is_sure[chosen]] = np.nan
        return Labels(tracks.keypoint_names, instances, points, (~is_sure & (confidence < self.hidden_below))[chosen])


def _warn_of_unplaced(splits: Splits, videos: Sequence[Path], views: Sequence[str]) -> None:
    """A video that has been renamed may show held-out frames, and nothing would tell."""
    recordings = {each.image.recording: HeldOut([each], views) for each in splits.held_out}
    everything = HeldOut([*splits.train.instances, *splits.held_out], views)
    unplaced = [name for name, moment in recordings.items() if not any(map(moment.frames_of, videos))]
    if unplaced and (unknown := [video.name for video in videos if not everything.frames_of(video)]):
        log.warning(
            "No video is named after the held-out labels of %s. If they come from %s, give that video their name, or "
            "the student may train on their frames.",
            *(some_of(unplaced, 3), some_of(unknown, 3)),
        )


def unseen_rows(count: int) -> list[int]:
    """Return which of so many model labels, in the order of the videos, are kept from the student to test it.

    They are a tenth, in five stretches, so that few of them have a neighbour that the student learns from.
    """
    return [row for part in np.array_split(range(count), 5) for row in part[max(1, len(part) * 9 // 10) :].tolist()]


def save_model_labels(path: Path, labels: Labels, videos: Sequence[Path], key: str) -> None:
    """Write the `labels`, which lie on these `videos`, to `path`. `key` is a hash of all that decided them."""
    numbers = {video.absolute(): number for number, video in enumerate(videos)}
    poses = [
        {
            "video": numbers[each.image.path],
            "frame": each.image.frame,
            "box": each.box,
            "points": [None if np.isnan(point[0]) else point.round(2).tolist() for point in points],
            "hidden": np.flatnonzero(hidden).tolist(),
        }
        for each, points, hidden in zip(labels.instances, labels.keypoints, labels.hidden, strict=True)
    ]
    record = {"format_version": FORMAT_VERSION, "key": key, "keypoint_names": labels.keypoint_names}
    record["unseen"] = unseen_rows(len(labels))
    with atomic_path(path) as partial:
        partial.write_text(json.dumps(record | {"videos": list(map(str, videos)), "poses": poses}), encoding="ascii")


def load_model_labels(path: Path, videos: Sequence[Path], key: str) -> ModelLabels | None:
    """Read what `save_model_labels` wrote to `path`, or return None if the file is damaged or has another `key`.

    The `videos` are in the same order as then, and may have been moved.
    """
    record = read_record(path)
    if (record.get("format_version"), record.get("key")) != (FORMAT_VERSION, key):
        return None
    try:
        labels = _labels_in(record, videos, str(path))
        return labels, np.isin(range(len(labels)), record.get("unseen", []))
    except (LookupError, TypeError, ValueError):
        return None


def _labels_in(record: dict[str, Any], videos: Sequence[Path], origin: str) -> Labels:
    names, poses = record["keypoint_names"], record["poses"]
    images = [ImageRef(videos[pose["video"]].absolute(), int(pose["frame"])) for pose in poses]
    boxes = [pose["box"] and tuple(pose["box"]) for pose in poses]
    instances = [Instance(image, origin, box=box, by_model=True) for image, box in zip(images, boxes, strict=True)]
    points = np.array([[point or [np.nan] * 2 for point in pose["points"]] for pose in poses], float)
    hidden = np.array([np.isin(range(len(names)), pose["hidden"]) for pose in poses])
    return Labels(names, instances, points.reshape(len(poses), len(names), 2), hidden)
