"""Temporary files for what is needed again, and may be too long for memory."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from weakref import finalize

import numpy as np

from posefeed.formats.in_step import file_of
from posefeed.tracks import PER_FRAME, LazyTracks, PoseTracks


class Spool:
    """Arrays that wait in a temporary file, in this `folder` or in the system's."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder or gettempdir()
        self._file = TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115 (it lives as long as this object)
        self._offsets: list[int] = []
        finalize(self, self._file.close)

    def append(self, array: np.ndarray) -> None:
        """Add an `array`. It passes through memory, because NumPy's own writing does not say that a disk is full."""
        self._offsets.append(self._file.tell())
        np.save(buffer := BytesIO(), array)
        data = buffer.getvalue()
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            error.filename = f"A temporary file in {self._folder}"
            raise

    def __iter__(self) -> Iterator[np.ndarray]:
        for offset in self._offsets:
            self._file.seek(offset)
            yield np.load(self._file)


class ReadOnce(LazyTracks):
    """`tracks` that wait in temporary files in `folder` from their first use, since parsing a CSV again is slow."""

    def __init__(self, tracks: PoseTracks, folder: Path | None = None) -> None:
        self.describe_like(tracks)
        self._tracks, self._folder, self.path = tracks, folder, file_of(tracks)

    def read_blocks(self) -> Iterator[PoseTracks]:
        """Yield the blocks that the tracks had."""
        for arrays in zip(*self._spools.values(), strict=True):
            yield self.replace(**dict.fromkeys(PER_FRAME) | dict(zip(self._spools, arrays, strict=True)))

    @cached_property
    def _spools(self) -> dict[str, Spool]:
        spools: dict[str, Spool] = defaultdict(lambda: Spool(self._folder))
        for block in self._tracks.blocks():
            for name in PER_FRAME:
                if (array := getattr(block, name)) is not None:
                    spools[name].append(array)
        return dict(spools)
