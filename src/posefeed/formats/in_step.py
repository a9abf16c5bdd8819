"""Several tracks of the same moments, matched by their frames' numbers and their keypoints' names."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from posefeed.errors import InputError
from posefeed.tracks import BLOCK_FRAMES, PER_FRAME, PoseTracks, joined


def in_step(views: Sequence[PoseTracks]) -> Iterator[list[PoseTracks]]:
    """Yield the same block of each of the `views`. It has the frames that any of them has, blank where one does not.

    Raise `InputError` unless each view's frames rise.
    """
    queues = [_Queue(view) for view in views]
    while len(frames := np.unique(np.concatenate([queue.next_frames() for queue in queues]))[:BLOCK_FRAMES]):
        yield [queue.take(frames) for queue in queues]


def side_by_side(views: Sequence[PoseTracks]) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """Yield (T,) frame numbers and each view's (T, A, K, 3) values, for the K keypoints of `keypoints_of`."""
    names = keypoints_of(views)
    for blocks in in_step(views):
        tables = [np.full((len(block), len(block.individuals), len(names), 3), np.nan) for block in blocks]
        for table, block in zip(tables, blocks, strict=True):
            table[:, :, list(map(names.index, block.keypoint_names))] = block.table()
        yield blocks[0].frame_index, tables


def keypoints_of(views: Sequence[PoseTracks]) -> list[str]:
    """Return the names of the keypoints that any of the `views` has, beginning with the first's."""
    return list(dict.fromkeys(name for view in views for name in view.keypoint_names))


def last_frame_of(tracks: PoseTracks) -> int:
    """Return the highest frame number of the `tracks`, without holding them whole. It is 0 if they have none."""
    return int(max((block.frame_index.max(initial=0) for block in tracks.blocks()), default=0))


def file_of(tracks: PoseTracks) -> object:
    """Return what a message calls these `tracks`: their file, if they have one."""
    return getattr(tracks, "path", tracks)


class _Queue:
    """The rows of one view that have been read, and not yet taken."""

    def __init__(self, view: PoseTracks) -> None:
        self._view, self._last, self._frame_time = view, -1, 0.0
        self._blocks = map(self._checked, filter(len, view.blocks()))
        self._waiting = next(self._blocks, view)

    def next_frames(self) -> np.ndarray:
        """Return the numbers of a block of frames or more, or of all that are left."""
        while len(self._waiting) < BLOCK_FRAMES and (block := next(self._blocks, None)):
            self._waiting = joined([self._waiting, block]) if len(self._waiting) else block
        return self._waiting.frame_index.astype(int)

    def take(self, frames: np.ndarray) -> PoseTracks:
        """Return a row for each of the rising `frames`, which leave out none of the view's own."""
        count = int(np.searchsorted(self._waiting.frame_index, frames[-1], side="right"))
        own, self._waiting = self._waiting.rows(slice(count)), self._waiting.rows(slice(count, None))
        if count == len(frames):
            return own
        rows, arrays = np.searchsorted(frames, own.frame_index), {}
        for name in PER_FRAME:
            if name != "frame_index" and (values := getattr(own, name)) is not None:
                blank: Any = {"candidates": 0.0, "thumbnails": np.uint8(0)}.get(name, np.nan)
                arrays[name] = np.full((len(frames), *values.shape[1:]), blank)
                arrays[name][rows] = values
        if own.time is not None:
            drift = np.interp(frames, own.frame_index, own.time - own.frame_index * self._frame_time) if count else 0
            arrays["time"] = frames * self._frame_time + drift
        return own.replace(frame_index=frames, **arrays)

    def _checked(self, block: PoseTracks) -> PoseTracks:
        frames = block.frame_index
        if len(misplaced := frames[np.diff(frames, prepend=self._last) <= 0]):
            raise InputError(f"{file_of(self._view)}: frame {misplaced[0]} is repeated or out of order. Sort the rows.")
        self._last = frames[-1]
        if block.time is not None:
            self._frame_time = block.time[-1] / max(self._last, 1)
        return block
