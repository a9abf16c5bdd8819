"""The file that keeps a video's candidates beside its CSV: a float32 `.npy` array that grows a few rows at a time."""

import io
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from posefeed.tracks import BLOCK_FRAMES, CANDIDATES

FORMAT_VERSION = 1
_DTYPE = np.dtype("<f4")


class CandidatesFile:
    """`candidates/<name>/<hash>.v1.npy`, with the shape (frames, keypoints, 5, 4).

    Args:
        table: The CSV of the same predictions.
        identity: All that decides the CSV's rows, as JSON values. The file is named after its hash.
        frames: The number of rows that the CSV has when it is finished.
        keypoints: The number of keypoints.

    Attributes:
        rows: How many rows the file holds, once it is open.
    """

    def __init__(self, table: Path, identity: Any, frames: int, keypoints: int) -> None:
        digest = xxhash.xxh3_64_hexdigest(json.dumps(identity, sort_keys=True).encode())
        self.path = table.parent / "candidates" / table.stem / f"{digest}.v{FORMAT_VERSION}.npy"
        self.rows, self._shape, header = 0, (frames, keypoints, CANDIDATES, 4), io.BytesIO()
        np.lib.format.write_array_header_1_0(
            header, {"descr": _DTYPE.str, "fortran_order": False, "shape": self._shape}
        )
        self._header, self._row_bytes = header.getvalue(), _DTYPE.itemsize * math.prod(self._shape[1:])

    def is_finished(self) -> bool:
        """Return whether the file has all its rows."""
        return self._rows_on_disk() == self._shape[0]

    def open(self, keep: int) -> None:
        """Begin the file, with at most `keep` of the rows that it has. Those of other predictions are removed."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        for other in set(self.path.parent.glob(f"{'[0-9a-f]' * 16}.v*.npy")) - {self.path}:
            other.unlink()
        self.rows = min(keep, self._rows_on_disk())
        if not self.rows:
            self.path.write_bytes(self._header)
        with self.path.open("rb+") as file:
            file.truncate(len(self._header) + self.rows * self._row_bytes)

    def write(self, candidates: np.ndarray) -> None:
        """Append (T, K, 5, 4) `candidates`."""
        with self.path.open("ab") as file:
            file.write(candidates.astype(_DTYPE).tobytes())
        self.rows += len(candidates)

    def blocks(self) -> Iterator[np.ndarray]:
        """Yield the rows of the finished file, in the blocks of `PoseTracks`, as (T, 1, K, 5, 4)."""
        with self.path.open("rb") as file:
            file.seek(len(self._header))
            while data := file.read(BLOCK_FRAMES * self._row_bytes):
                yield np.frombuffer(data, _DTYPE).reshape(-1, 1, *self._shape[1:])

    def _rows_on_disk(self) -> int:
        size = self.path.stat().st_size if self.path.is_file() else 0
        return max(0, size - len(self._header)) // self._row_bytes
