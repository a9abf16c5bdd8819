"""The files of a video's tracks: rows in DeepLabCut's layout, and the candidates that are kept beside them."""

import csv
import io
import json
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from posefeed.core.files import atomic_path
from posefeed.errors import InputError
from posefeed.formats.sheet import Sheet, arrange
from posefeed.formats.text import as_text_cell
from posefeed.tracks import CANDIDATES, COORDS_3D, ONLY_ANIMAL, PREDICTION_COORDS, SCORER, Columns, PoseTracks

_FARTHEST = 10**7
_MOST_DIGITS = 17
_LARGEST = 1e11  # Above it, a float has no fourth decimal.
_GROUP = 10_000  # Numbers are written four digits at a time.
FORMAT_VERSION = 1
_DTYPE = np.dtype("<f4")


def header_text(
    keypoint_names: Sequence[str] | Columns,
    coords: Sequence[str] = PREDICTION_COORDS,
    scorer: str = SCORER,
) -> str:
    """Return the header rows: the `scorer`, the `keypoint_names` or whole columns, and each point's `coords`."""
    columns = keypoint_names if isinstance(keypoint_names, Columns) else Columns(keypoint_names)
    rows = zip(*columns.labels(coords, scorer), strict=True)
    return _text([title, *map(as_text_cell, row)] for title, row in zip(columns.levels, rows, strict=True))


def rows_text(index: Iterable[int | str], values: np.ndarray) -> str:
    """Return the CSV rows of (rows, keypoints, coords) `values`, each after its frame number or name in `index`.

    Numbers have four decimals. NaN is an empty cell, and so is anything beyond 1e11, such as infinity.
    """
    cells = _cells(values.astype(float).ravel())
    cells = cells.reshape(len(values), math.prod(values.shape[1:]) * cells.shape[1])
    rows = (row.tobytes().translate(None, b"\0").decode() for row in cells)
    keys = (_text([[as_text_cell(key), ""]])[:-2] if isinstance(key, str) else key for key in index)
    return "".join(f"{key}{row}\n" for key, row in zip(keys, rows, strict=True))


def _cells(values: np.ndarray) -> np.ndarray:
    """Return what `",%.4f"` makes of N `values`, several times faster, as (N, W) NUL-padded words of four bytes."""
    is_number = np.abs(values) < _LARGEST
    sizes = np.abs(np.where(is_number, values, 0))
    rounded = np.rint(scaled := sizes * _GROUP)
    is_tie = np.abs(scaled - rounded) == 0.5  # Scaling rounds too, and may have made the tie.
    rounded[is_tie] = np.rint([round(size, 4) * _GROUP for size in sizes[is_tie].tolist()])
    comma, comma_and_minus, point = _words([",", ",-", "."])
    padded, unpadded = _digit_groups()
    whole = (rest := rounded.astype(np.int64)) // _GROUP
    words = [point * is_number, padded[rest - whole * _GROUP] * is_number]
    is_written = is_number
    while is_written.any():
        rest, whole = whole, whole // _GROUP
        digits = rest - whole * _GROUP
        words.insert(0, np.where(whole > 0, padded[digits], unpadded[digits]) * is_written)
        is_written = whole > 0
    return np.stack([np.where(is_number & np.signbit(values), comma_and_minus, comma), *words], axis=1)


@cache
def _digit_groups() -> tuple[np.ndarray, np.ndarray]:
    """Return the words for 0 to 9999, with leading zeros and without."""
    return _words([f"{number:04}" for number in range(_GROUP)]), _words([str(number) for number in range(_GROUP)])


def _words(texts: list[str]) -> np.ndarray:
    return np.array(texts, "S4").view(np.uint32)


def _text(rows: Iterable[list[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


@contextmanager
def keypoint_csv(
    path: Path,
    keypoint_names: Sequence[str] | Columns,
    *,
    coords: Sequence[str] = PREDICTION_COORDS,
    scorer: str = SCORER,
) -> Iterator[Callable[[Iterable[int | str], np.ndarray], object]]:
    """Yield `write(index, values)`, which takes what `rows_text` does. The file appears if the block succeeds."""
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        file.write(header_text(keypoint_names, coords, scorer))
        yield lambda index, values: file.write(rows_text(index, values))


def points_of(sheet: Sheet, path: Path, *, is_ours: bool = False) -> np.ndarray:
    """Return (rows, animals, keypoints, 3) x, y and confidence from a `sheet` of the file at `path`, NaN if absent.

    A sheet that has z gives that too, before the confidence. If the file `is_ours`, it is known to be as posefeed
    wrote it, and its numbers are taken as they are.
    """
    coords = COORDS_3D if any(coord == "z" for _, _, coord in sheet.columns) else PREDICTION_COORDS
    values = arrange(sheet, sheet.individuals, sheet.keypoint_names, coords, path, has_marks=not is_ours)
    if is_ours:
        return values
    check_places(values, sheet.origins.__getitem__)
    has_likelihoods = any(coord == "likelihood" for _, _, coord in sheet.columns)
    *places, confidence = np.moveaxis(values, -1, 0)
    confidence[np.isnan(confidence)] = 0 if has_likelihoods else 1
    values[np.isnan(sum(places))] = np.nan
    return values


def check_places(values: np.ndarray, origin_of: Callable[[int], str]) -> None:
    """Raise `InputError`, which begins with the `origin_of` its row, if one of the (rows, ...) `values` is absurd."""
    if (is_absurd := np.abs(values) > _FARTHEST).any():
        row = np.argwhere(is_absurd)[0, 0]
        raise InputError(f"{origin_of(row)}: a number beyond {_FARTHEST:,} cannot be a place in a picture.")


def tracks_of(sheet: Sheet, path: Path, *, is_ours: bool) -> PoseTracks:
    """Return the tracks in a `sheet` of the file at `path`, whose keys must be frame numbers."""
    if not sheet.keys:
        raise InputError(f"{path} has no rows.")
    for key, origin in zip(sheet.keys, sheet.origins, strict=True):
        if not (key.isdecimal() and len(key) <= _MOST_DIGITS):
            raise InputError(f"{origin}: {key!r} is not a frame number, so this is not a video's prediction file.")
    animals = sheet.animals_only()
    values = points_of(animals, path, is_ours=is_ours)
    return PoseTracks(
        keypoints=values[..., :-1],
        confidence=values[..., -1],
        frame_index=np.array([int(key) for key in sheet.keys], dtype=np.int64),
        keypoint_names=animals.keypoint_names,
        individuals=[name or ONLY_ANIMAL for name in animals.individuals],
        is_named=any(animals.individuals),
        unique_parts=sheet.unique_parts,
        unique_points=points_of(sheet.unique_only(), path, is_ours=is_ours)[:, 0] if sheet.unique_parts else None,
    )


def digest_of_identity(identity: Any) -> str:
    """Return 16 hexadecimal digits that tie a file to the table with this `identity`, which is JSON values."""
    return xxhash.xxh3_64_hexdigest(json.dumps(identity, sort_keys=True).encode())


class CandidatesFile:
    """`candidates/<name>/<hash>.v1.npy` beside a `table`, with the float32 shape (frames, keypoints, 5, 4).

    It is named after a hash of the table's `identity`, which is all that decides the rows.
    """

    def __init__(self, table: Path, identity: Any, frames: int, keypoints: int) -> None:
        self.path = table.parent / "candidates" / table.stem / f"{digest_of_identity(identity)}.v{FORMAT_VERSION}.npy"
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
