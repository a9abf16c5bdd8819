"""The thumbnails that predicting keeps beside a table of poses, so that tracking decodes no frame again."""

import os
from bisect import bisect_left
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from posefeed.core.notes import hidden_path
from posefeed.formats.in_step import file_of
from posefeed.formats.track_tables import digest_of_identity
from posefeed.tracks import THUMBNAIL, LazyTracks, PoseTracks

FORMAT_VERSION = 1
_ENTRY = np.dtype([("frame", "<i8"), ("place", "<i4"), ("pixels", "u1", THUMBNAIL)])


class ThumbnailFile:
    """A line that says whose they are, and then an entry for each pose of the `table` that has this `identity`."""

    def __init__(self, table: Path, identity: Any) -> None:
        digest = digest_of_identity(identity)
        self._path = hidden_path(table.parent, "thumbnails", table.stem)
        self._header, self._next = f"posefeed thumbnails v{FORMAT_VERSION} {digest}\n".encode(), 0

    def exists(self) -> bool:
        """Return whether the file is there, and is of this prediction."""
        if not self._path.is_file():
            return False
        with self._path.open("rb") as file:
            return file.read(len(self._header)) == self._header

    def cut_before(self, frame: int) -> None:
        """Keep only the entries of earlier frames, so that `append` can go on from this one."""
        if self.exists():
            os.truncate(self._path, len(self._header) + self._entries_before(frame) * _ENTRY.itemsize)
        self._next = frame

    def append(self, block: PoseTracks) -> None:
        """Add the thumbnails of those frames of a `block` that the file does not have yet, if the block has any."""
        if block.thumbnails is None:
            return
        if not self.exists():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.write_bytes(self._header)
        rows, places = np.nonzero(block.thumbnails[..., 0, 0, 0] * (block.frame_index[:, None] >= self._next))
        entries = np.rec.fromarrays([block.frame_index[rows], places, block.thumbnails[rows, places]], dtype=_ENTRY)
        with self._path.open("ab") as file:
            file.write(entries.tobytes())
        self._next = max(self._next, block.frame_index[-1] + 1)

    def added_to(self, poses: PoseTracks) -> PoseTracks:
        """Return the table's `poses` with their thumbnails."""
        return WithThumbnails(poses, lambda: self._of)

    def _of(self, block: PoseTracks) -> np.ndarray:
        """Return the (T, A, 6, 12, 3) thumbnails of a `block` of the table."""
        first, last = (self._entries_before(frame) for frame in (block.frame_index[0], block.frame_index[-1] + 1))
        entries = self._read(first, last - first)
        found = np.zeros((*block.confidence.shape[:2], *THUMBNAIL), np.uint8)
        found[np.searchsorted(block.frame_index, entries["frame"]), entries["place"]] = entries["pixels"]
        return found

    def _read(self, first: int, count: int) -> np.ndarray:
        return np.fromfile(self._path, _ENTRY, count, offset=len(self._header) + first * _ENTRY.itemsize)

    def _entries_before(self, frame: int) -> int:
        count = (self._path.stat().st_size - len(self._header)) // _ENTRY.itemsize
        return bisect_left(range(count), frame, key=lambda number: self._read(number, 1)["frame"][0])


class WithThumbnails(LazyTracks):
    """The `poses` with thumbnails. Each reading calls `open_source`, and asks its result for each block's in turn."""

    def __init__(self, poses: PoseTracks, open_source: Callable[[], Callable[[PoseTracks], np.ndarray]]) -> None:
        self.describe_like(poses)
        self._poses, self._open_source, self.path = poses, open_source, file_of(poses)

    def read_blocks(self) -> Iterator[PoseTracks]:
        """Yield the frames in order."""
        thumbnails_of = self._open_source()
        return (block.replace(thumbnails=thumbnails_of(block)) for block in self._poses.blocks())
