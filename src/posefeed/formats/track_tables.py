"""Between points and the rows of a table in DeepLabCut's layout, a block at a time."""

import csv
import io
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from posefeed.core.files import atomic_path
from posefeed.errors import InputError
from posefeed.formats.sheet import Sheet, arrange
from posefeed.formats.text import as_text_cell
from posefeed.tracks import ONLY_ANIMAL, PREDICTION_COORDS, SCORER, Columns, PoseTracks

_FARTHEST = 10**7
_MOST_DIGITS = 17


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

    Numbers have four decimals, and NaN is an empty cell.
    """
    # One format for the whole block is several times faster than one for each cell.
    row_format = ",%.4f" * math.prod(values.shape[1:]) + "\n"
    rows = (row_format * len(values) % tuple(values.ravel().tolist())).replace("nan", "").splitlines(keepends=True)
    keys = (_text([[as_text_cell(key), ""]])[:-2] if isinstance(key, str) else str(key) for key in index)
    return "".join(key + row for key, row in zip(keys, rows, strict=True))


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
    """Yield `write(index, values)`, which takes what `rows_text` does. The file appears if the block succeeds.

    Args:
        path: The CSV to write.
        keypoint_names: The K keypoints, or the columns of several animals.
        coords: The names of each keypoint's columns.
        scorer: The text of the first header row.
    """
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        file.write(header_text(keypoint_names, coords, scorer))
        yield lambda index, values: file.write(rows_text(index, values))


def std_table(table: Path) -> Path:
    """Return where the standard deviations of the smoothed tracks in `table` are kept."""
    return table.parent / "std" / table.name


def points_of(sheet: Sheet, path: Path) -> np.ndarray:
    """Return (rows, animals, keypoints, 3) x, y and confidence from a `sheet` of the file at `path`, NaN if absent."""
    values = arrange(sheet, sheet.individuals, sheet.keypoint_names, PREDICTION_COORDS, path)
    for row in np.flatnonzero((np.abs(values) > _FARTHEST).any(axis=(1, 2, 3)))[:1]:
        raise InputError(f"{sheet.origins[row]}: a number beyond {_FARTHEST:,} cannot be a place in a picture.")
    has_likelihoods = any(coord == "likelihood" for _, _, coord in sheet.columns)
    values[..., 2] = np.nan_to_num(values[..., 2], nan=0 if has_likelihoods else 1)
    values[np.isnan(values).any(axis=-1)] = np.nan
    return values


def tracks_of(sheet: Sheet, path: Path) -> PoseTracks:
    """Return the tracks in a `sheet` of the file at `path`, whose keys must be frame numbers."""
    if not sheet.keys:
        raise InputError(f"{path} has no rows.")
    for key, origin in zip(sheet.keys, sheet.origins, strict=True):
        if not (key.isdecimal() and len(key) <= _MOST_DIGITS):
            raise InputError(f"{origin}: {key!r} is not a frame number, so this is not a video's prediction file.")
    animals = sheet.animals_only()
    values = points_of(animals, path)
    return PoseTracks(
        keypoints=values[..., :2],
        confidence=values[..., 2],
        frame_index=np.array([int(key) for key in sheet.keys], dtype=np.int64),
        keypoint_names=animals.keypoint_names,
        individuals=[name or ONLY_ANIMAL for name in animals.individuals],
        unique_parts=sheet.unique_parts,
        unique_points=points_of(sheet.unique_only(), path)[:, 0] if sheet.unique_parts else None,
    )
