"""Keypoints in DeepLabCut's CSV layout, written and read back a few rows at a time."""

import csv
import io
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from posefeed.core.files import atomic_path
from posefeed.formats.table import as_text_cell
from posefeed.tracks import PREDICTION_COORDS, SCORER, Columns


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
