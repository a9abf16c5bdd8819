"""Putting each frame's poses into the order of their tracks, a block of frames at a time."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from posefeed.formats.in_step import in_step
from posefeed.formats.spool import Spool
from posefeed.tracking.motion import pose_distance
from posefeed.tracks import LazyTracks, PoseTracks

DUPLICATE = -2  # In place of a tracklet's number, for a pose that lies on another.
_POINTS_IN_A_BLOCK = 500_000


class ArrangedTracks(LazyTracks):
    """Poses in the order of their tracks, which are read when they are used.

    Args:
        poses: The poses, in any order within each frame.
        tracklets: For each block of `in_step`, the (T, D) numbers of their tracklets, or -1 where there is no pose.
        track_of: The place of each tracklet's track, or -1. Two last -1 stand for poses without a tracklet.
        names: The tracks' names.
        leap: A pose without a track fills a track's gap if it is within this many pixels of the pose before or after.
    """

    def __init__(
        self, poses: PoseTracks, tracklets: Spool, track_of: np.ndarray, names: list[str], leap: float
    ) -> None:
        self._poses, self._tracklets, self._track_of, self._leap = poses, tracklets, track_of, leap
        self.individuals, self.keypoint_names, self.skeleton = names, poses.keypoint_names, poses.skeleton
        self.video, self.model_error, self.unique_parts = poses.video, poses.model_error, poses.unique_parts

    def read_blocks(self) -> Iterator[PoseTracks]:
        """Yield the frames in order. Blocks are shorter where there are many tracks."""
        length = max(1, _POINTS_IN_A_BLOCK // (len(self.individuals) * len(self.keypoint_names)))
        for (block,), numbers in zip(in_step([self._poses]), self._tracklets, strict=True):
            places = self._places(block.keypoints, numbers)
            for start in range(0, len(block), length):
                rows = slice(start, start + length)
                yield rearranged(block.rows(rows), places[rows], self.individuals)

    def _places(self, points: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """Return the (T, A) place of each track's pose among the (T, D, K, 2) `points`, or -1."""
        tracks, places = self._track_of[numbers], np.full((len(numbers), len(self.individuals)), -1)
        rows, columns = np.nonzero(tracks >= 0)
        by_age = np.argsort(numbers[rows, columns], kind="stable")  # Where two tracklets overlap, the later one stays.
        places[rows[by_age], tracks[rows, columns][by_age]] = columns[by_age]
        for row, column in np.argwhere((tracks < 0) & (numbers != -1)).tolist():  # Such as an animal in mid-jump.
            beside = [
                (float(pose_distance(points[row, column], points[near, places[near, track]], 1)), track)
                for near in range(max(row - 1, 0), min(row + 2, len(places)))
                for track in np.flatnonzero((places[row] < 0) & (places[near] >= 0))
            ]
            if beside and min(beside)[0] <= self._leap:
                places[row, min(beside)[1]] = column
        return places


class TradedTracks(LazyTracks):
    """Tracks that trade their animals at some frames.

    Args:
        tracks: The A tracks as they were.
        frames: (N,) rising frame numbers.
        orders: (N, A) which of those tracks each one holds from each of these frames on.
        names: The tracks' new names, if they get any.
    """

    def __init__(
        self, tracks: PoseTracks, frames: np.ndarray, orders: np.ndarray, names: list[str] | None = None
    ) -> None:
        self.describe_like(tracks)
        self.individuals = names or tracks.individuals
        self._tracks, self._frames = tracks, frames
        self._orders = np.vstack([np.arange(len(tracks.individuals)), orders])

    def read_blocks(self) -> Iterator[PoseTracks]:
        """Yield the frames in order."""
        for block in self._tracks.blocks():
            yield rearranged(block, self._orders_in(block.frame_index), self.individuals)

    def renamed(self, swaps: pd.DataFrame) -> pd.DataFrame:
        """Return a table of likely `swaps`, with the names that its animals now have in those frames."""
        old_names = np.take(self._tracks.individuals, self._orders_in(swaps["frame"].to_numpy(int)))
        new_names = [dict(zip(each, self.individuals, strict=True)) for each in old_names]
        columns = {
            column: [names.get(name, name) for names, name in zip(new_names, swaps[column], strict=True)]
            for column in ("individual", "other")
        }
        return swaps.assign(**columns)

    def _orders_in(self, frames: np.ndarray) -> np.ndarray:
        return self._orders[np.searchsorted(self._frames, frames, side="right")]


def rearranged(block: PoseTracks, places: np.ndarray, names: list[str]) -> PoseTracks:
    """Return tracks with these A `names`, whose poses are at (T, A) `places` in the `block`, or absent for -1."""
    arrays = {name: getattr(block, name) for name in ("keypoints", "confidence", "std", "candidates", "thumbnails")}
    taken = {name: _taken(values, places) for name, values in arrays.items() if values is not None}
    return block.replace(individuals=names, **taken)


def _taken(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    taken = values[np.arange(len(values))[:, None], places]
    taken[places < 0] = 0 if values.dtype == np.uint8 else np.nan
    return taken
