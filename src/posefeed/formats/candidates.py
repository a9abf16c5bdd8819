"""The file that keeps a video's candidates beside its CSV: a float32 `.npy` array that grows a few rows at a time."""

import io
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from posefeed.tracks import CANDIDATES, PoseTracks

FORMAT_VERSION = 1
_DTYPE = np.dtype("<f4")


class CandidatesFile:
    """`candidates/<name>/<hash>.v1.npy`, with the shape (frames, keypoints, 5, 4).

    Args:
        table: The CSV of the same predictions.
        identity: All that decides the CSV's rows, as JSON values. The file is named after its hash.
        frames: The number of rows that the CSV has when it is finished.
        keypoints: The number of keypoints.
    """

    def __init__(self, table: Path, identity: Any, frames: int, keypoints: int) -> None:
        digest = xxhash.xxh3_64_hexdigest(json.dumps(identity, sort_keys=True).encode())
        self.path = table.parent / "candidates" / table.stem / f"{digest}.v{FORMAT_VERSION}.npy"
        self._shape, header = (frames, keypoints, CANDIDATES, 4), io.BytesIO()
        np.lib.format.write_array_header_1_0(
            header, {"descr": _DTYPE.str, "fortran_order": False, "shape": self._shape}
        )
        self._header, self._row_bytes = header.getvalue(), _DTYPE.itemsize * math.prod(self._shape[1:])

    def is_finished(self) -> bool:
        """Return whether the file has all its rows."""
        return self._rows_on_disk() == self._shape[0]

    def cut_to(self, most: int) -> int:
        """Begin the file, and return how many of its rows are kept, up to `most`. Other predictions' are removed."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        for other in set(self.path.parent.glob(f"{'[0-9a-f]' * 16}.v*.npy")) - {self.path}:
            other.unlink()
        if not (rows := min(most, self._rows_on_disk())):
            self.path.write_bytes(self._header)
        os.truncate(self.path, len(self._header) + rows * self._row_bytes)
        return rows

    @staticmethod
    def encoded(block: PoseTracks) -> bytes:
        """Return the rows for the candidates of a `block` of one animal."""
        assert block.candidates is not None
        return block.candidates.astype(_DTYPE).tobytes()

    def blocks(self, frames: int) -> Iterator[np.ndarray]:
        """Yield the rows of the finished file, so many `frames` at a time, as (T, 1, K, 5, 4)."""
        with self.path.open("rb") as file:
            file.seek(len(self._header))
            while data := file.read(frames * self._row_bytes):
                yield np.frombuffer(data, _DTYPE).reshape(-1, 1, *self._shape[1:])

    def _rows_on_disk(self) -> int:
        size = self.path.stat().st_size if self.path.is_file() else 0
        return max(0, size - len(self._header)) // self._row_bytes
