"""Box tables: one row per frame with x, y, h, w in source pixels. Boxes are (N, 4), and NaN where blank."""

import re
from array import array
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from posefeed.core.files import StrPath, atomic_path
from posefeed.errors import InputError, some_of
from posefeed.formats.text import Table, file_within_limit
from posefeed.geometry.boxes import whole_pixels

COLUMNS = ("x", "y", "h", "w")
BOX_SUFFIX = "_bbox.csv"
_ALIASES = {"height": "h", "width": "w"}


def read_boxes(path: StrPath) -> np.ndarray:
    """Return the (N, 4) boxes in the CSV at `path`. Its columns are found by their names."""
    path = file_within_limit(path, "box file")
    table = Table(path, "box file", lambda cells: {"x", "y"} <= set(cells), "expected the columns x, y, h and w")
    rows = table.rows(keep_empty=True)
    _, header = next(rows)
    columns = _find_columns(header, str(path))
    values, lines = array("d"), array("q")
    for line, cells in rows:
        # Where rows are numbered, an empty one is spacing. Where they are not, it is a frame without a box.
        if any(cells) or min(columns) == 0:
            try:
                if any(cells) and min(columns) > 0 and not re.search(r"\d", "".join(cells)):
                    raise InputError(f"{' '.join(cells).strip()!r} is not a numbered row. Delete it.")
                values.extend(table.numbers(cells, columns, header))
            except InputError as error:
                raise InputError(f"{path}, line {line} (row {len(lines)}): {error}") from None
            lines.append(line)
    return _checked(np.array(values).reshape(-1, 4), str(path), lambda row: f"row {row} (line {lines[row]})")


def write_boxes(path: Path, boxes: np.ndarray) -> None:
    """Write (N, 4) `boxes` to a CSV at `path`, rounded to whole pixels."""
    write_box_blocks(path, [boxes])


def write_box_blocks(path: Path, blocks: Iterable[np.ndarray]) -> tuple[int, np.ndarray]:
    """Write consecutive `blocks` of (N, 4) boxes to one CSV at `path`, rounded to whole pixels.

    Returns:
        The number of boxes, and their mean height and width, which are NaN if any box is blank.
    """
    count, sizes = 0, np.zeros(2)
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        for boxes in blocks:
            table = pd.DataFrame(whole_pixels(boxes), index=range(count, count + len(boxes)), columns=list(COLUMNS))
            table.astype("Int64").to_csv(file, header=not file.tell())
            count, sizes = count + len(boxes), sizes + boxes[:, 2:].sum(axis=0)
    return count, sizes / max(1, count)


def boxes_from_dataframe(frame: pd.DataFrame, name: str) -> np.ndarray:
    """Return the (N, 4) boxes in the rows of a `frame`, whatever its index. `name` is what errors call the table."""
    cells = frame.iloc[:, _find_columns([str(column) for column in frame.columns], name)]
    boxes = cells.apply(pd.to_numeric, errors="coerce").to_numpy(dtype=float, na_value=np.nan, copy=True)
    for row, column in np.argwhere(~np.isfinite(boxes) & cells.notna().to_numpy())[:1]:
        raise InputError(f"{name}, row {row}: {COLUMNS[column]} is {cells.iat[row, column]!r}, which is not a number.")
    return _checked(boxes, name, lambda row: f"row {row}")


def _find_columns(header: list[str], name: str) -> list[int]:
    names = [_ALIASES.get(text, text) for text in (cell.strip().lower() for cell in header)]
    for column in COLUMNS:
        if names.count(column) != 1:
            raise InputError(
                f"{name} has {'more than one' if column in names else 'no'} column {column!r}. "
                f"It needs x, y, h and w, and has {some_of(map(repr, header), 8)}."
            )
    return [names.index(column) for column in COLUMNS]


def _checked(boxes: np.ndarray, name: str, describe: Callable[[int], str]) -> np.ndarray:
    flat = np.flatnonzero((boxes[:, 2:] <= 0).any(axis=1))
    if len(flat):
        raise InputError(
            f"{name}, {some_of(map(describe, flat.tolist()))}: h and w must be above zero. "
            "Leave a row blank if it has no box."
        )
    missing = np.isnan(boxes)
    if missing.any(axis=1).all() and not missing.all():
        raise InputError(f"{name} has no complete box: {COLUMNS[missing.sum(axis=0).argmax()]} is empty.")
    boxes[missing.any(axis=1)] = np.nan
    return boxes
