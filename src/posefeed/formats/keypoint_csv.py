"""Keypoints in DeepLabCut's CSV layout, written and read back a few rows at a time."""

import csv
import io
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from posefeed.core.files import atomic_path
from posefeed.errors import InputError
from posefeed.formats.table import as_text_cell
from posefeed.tracks import BLOCK_FRAMES, PREDICTION_COORDS, SCORER, Columns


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


def read_blocks(
    paths: Sequence[Path], coords: int = 3, header_rows: int = 3
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield frame numbers and (rows, files, points, `coords`) values from our CSVs at `paths`, after `header_rows`."""

    def blocks(path: Path) -> Iterator[np.ndarray]:
        try:
            with pd.read_csv(path, skiprows=header_rows, header=None, dtype=float, chunksize=BLOCK_FRAMES) as reader:
                yield from (block.to_numpy() for block in reader)
        except ValueError as error:
            raise InputError(f"{path} has been changed ({error}). overwrite=true predicts it again.") from None

    for views in zip(*map(blocks, paths), strict=True):
        yield (
            views[0][:, 0].astype(np.int64),
            np.stack([view[:, 1:].reshape(len(view), -1, coords) for view in views], axis=1),
        )
