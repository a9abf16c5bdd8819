"""Poses that a file lists one by one, as SLEAP's formats do, and how they become rows and columns."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from posefeed.errors import InputError, PosefeedError
from posefeed.formats.labels.sleap import find_moved
from posefeed.formats.sheet import check_point_count, is_marked_missing
from posefeed.formats.track_tables import check_places
from posefeed.tracks import BLOCK_FRAMES, ONLY_ANIMAL, LazyTracks, PoseTracks, animal_names
from posefeed.video.index import index_video

log = logging.getLogger(__name__)

# "tracks" gives each track a column. "poses" packs a frame's poses into as few columns as there can be, in any order.
# "predictions" is the tracks without people's corrections, and then columns without a name for the other poses.
Layout = Literal["tracks", "poses", "predictions"]

MAX_FRAMES = 50_000_000  # Nineteen days at 30 frames a second.
NO_TRACK = -1


@dataclass(frozen=True, kw_only=True)
class ListedPoses:
    """N poses in one video.

    Attributes:
        path: The file that lists them.
        poses: N rows with a `frame`, and a `track` that is a place among the `track_names` or `NO_TRACK`. A pose
            `is_placed` if a person placed it, and `is_mended` if it is a prediction that a person has corrected.
        values: (N, K, 3) x and y, NaN where absent, and confidence, NaN where there is none.
        keypoint_names: The K names.
        track_names: Those of the video's tracks, which may repeat.
        frames: The frames that were looked at, in order. None is all of the video's.
        frame_count: The video's length, as far as the file says it.
        skeleton: As in `PoseTracks`.
        video: As in `PoseTracks`.
        model: As in `PoseTracks`.
        images: The file of each frame, if they are still images.
    """

    path: Path
    poses: pd.DataFrame
    values: np.ndarray
    keypoint_names: list[str]
    track_names: list[str]
    frames: Sequence[int] | None = None
    frame_count: int = 0
    skeleton: list[tuple[str, str]] = field(default_factory=list)
    video: Path | None = None
    model: dict[str, Any] | None = None
    images: Sequence[str] = ()


def pose_table(rows: Sequence[tuple[int, int, bool, bool]] | np.ndarray) -> pd.DataFrame:
    """Return the `poses` of `ListedPoses`, from N `rows` of its four columns."""
    kinds = {"frame": int, "track": int, "is_placed": bool, "is_mended": bool}
    return pd.DataFrame(rows, columns=list(kinds)).astype(kinds)


def is_given_name(name: str) -> bool:
    """Return whether somebody chose a track's `name`, and it is not the one that posefeed or SLEAP fills in."""
    return not re.fullmatch(rf"{ONLY_ANIMAL}|track_\d+|", name)


def video_near(path: Path, stored: str) -> Path | None:
    """Return where the video is now that the file at `path` names as `stored`, which is empty if it names none."""
    folder = path.absolute().parent
    with suppress(OSError, ValueError):  # The name may be one that no file can have.
        return find_moved(stored.replace("\\", "/"), [folder, folder.parent]) if stored else None
    return None


def check_frame_number(number: float, where: object) -> None:
    """Raise `InputError`, which begins with `where`, unless a video could have a frame of this `number`."""
    if np.isnan(number):
        raise InputError(f"{where}: the row has no frame number. Delete it.")
    if not 0 <= number < MAX_FRAMES or number % 1:
        raise InputError(
            f"{where}: a frame has the number {number:,.12g}, but frames are counted from 0 to {MAX_FRAMES:,}. "
            "Delete that frame, or split a recording that is so long."
        )


class ListedTracks(LazyTracks):
    """The `listed` poses in a `layout`. A frame in which nothing was found has an empty row.

    Attributes:
        images: The file of each frame, if they are still images.
    """

    def __init__(self, listed: ListedPoses, layout: Layout) -> None:
        self.path, self.keypoint_names, self.skeleton = listed.path, listed.keypoint_names, listed.skeleton
        self.video, self.model, self.images = listed.video, listed.model, listed.images
        if not self.keypoint_names or len(set(self.keypoint_names)) < len(self.keypoint_names):
            raise InputError(f"{self.path} must have keypoints, each with a name of its own.")
        check_places(listed.values, lambda row: f"{self.path}, frame {listed.poses.frame[row]}")
        is_absent = is_marked_missing(listed.values) | np.isnan(listed.values[..., :2]).any(axis=-1)
        self._values = np.where(is_absent[..., None], np.nan, np.nan_to_num(listed.values, nan=1))
        poses = _chosen(listed.poses.iloc[np.flatnonzero(~is_absent.all(axis=1))], layout)
        poses, self.individuals = _ARRANGERS[layout](poses, _distinct(listed.track_names), self.path)
        check_point_count(len(self.individuals), len(self.keypoint_names), self.path)
        self.is_named = is_given_name(self.individuals[0])
        self.omits_empty_frames = listed.frames is None
        self._poses = poses.sort_values("frame")
        self._frames = listed.frames or range(max(_length(listed), listed.poses.frame.to_numpy().max(initial=0) + 1))

    def __len__(self) -> int:
        return len(self._frames)

    def read_blocks(self) -> Iterator[PoseTracks]:
        """Yield the frames in order."""
        for start in range(0, len(self), BLOCK_FRAMES):
            frames = np.array(self._frames[start : start + BLOCK_FRAMES])
            own = self._poses.iloc[slice(*self._poses.frame.searchsorted([frames[0], frames[-1] + 1]))]
            values = np.full((len(frames), len(self.individuals), len(self.keypoint_names), 3), np.nan)
            values[frames.searchsorted(own.frame), own.track] = self._values[own.index]
            yield self.with_values(values, frames)


def _length(listed: ListedPoses) -> int:
    with suppress(OSError, PosefeedError):
        if listed.video:
            return index_video(listed.video).frame_count
    return listed.frame_count if listed.frame_count <= MAX_FRAMES else 0


def _distinct(names: Sequence[str]) -> list[str]:
    """Two runs of tracking use the same names, and not for the same animals. A second `track_0` becomes `track_0_2`."""
    distinct, taken = dict[str, None](), set(names)
    for name in names:
        others = (other for number in count(2) if (other := f"{name}_{number}") not in taken and other not in distinct)
        distinct[next(others) if name in distinct else name] = None
    return list(distinct)


def _chosen(poses: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    """A person's pose replaces the prediction that it corrects, or that is in its track, unless a model is judged."""
    if layout == "predictions" and not poses.is_placed.all():
        return poses[~poses.is_placed]
    has_correction = poses.groupby(["frame", "track"]).is_placed.transform("any") & (poses.track != NO_TRACK)
    return poses[poses.is_placed | ~(poses.is_mended | has_correction)]


def _by_place(poses: pd.DataFrame, _names: list[str], _path: Path) -> tuple[pd.DataFrame, list[str]]:
    places = poses.groupby("frame").cumcount()
    return poses.assign(track=places), animal_names(places.to_numpy().max(initial=0) + 1)


def _by_track_or_place(poses: pd.DataFrame, names: list[str], path: Path) -> tuple[pd.DataFrame, list[str]]:
    is_spare = (poses.track == NO_TRACK) | poses.duplicated(["frame", "track"])
    spare, columns = _by_place(poses[is_spare], names, path)
    return pd.concat([poses[~is_spare], spare.assign(track=spare.track + len(names))]), names + [""] * len(columns)


def _by_track(poses: pd.DataFrame, names: list[str], path: Path) -> tuple[pd.DataFrame, list[str]]:
    is_tracked, advice = poses.track != NO_TRACK, "Give each its own track in SLEAP."
    if len(names) <= 1:  # The only animal needs no track. A person's pose comes first, and then a tracked one.
        rank = 2 * poses.is_placed + is_tracked
        kept = poses[rank == rank.groupby(poses.frame).transform("max")].assign(track=0)
    else:  # A pose that a person has added is of the one animal that its frame lacks.
        in_frame = poses.assign(track=poses.track * is_tracked, tracked=is_tracked).groupby("frame")
        lacking = sum(range(len(names))) - in_frame.track.transform("sum")
        is_one_short = (in_frame.tracked.transform("sum") == len(names) - 1) & lacking.between(0, len(names) - 1)
        is_added = ~is_tracked & poses.is_placed & is_one_short
        is_added &= is_added.groupby(poses.frame).transform("sum") == 1
        kept = poses.assign(track=poses.track.mask(is_added, lacking))[is_tracked | is_added]
    if not names:
        names, advice = [ONLY_ANIMAL], "The file has no tracks. `posefeed track` makes them."
    elif left_out := int((~is_tracked).drop(kept.index).sum()):
        log.warning("%s: %d instances have no track, and are left out.", path, left_out)
    for frame, track in kept.loc[kept.duplicated(["frame", "track"]), ["frame", "track"]].to_numpy()[:1]:
        raise InputError(f"{path}: frame {frame} has several instances that may be {names[track]}. {advice}")
    return kept, names


_ARRANGERS = {"tracks": _by_track, "poses": _by_place, "predictions": _by_track_or_place}
