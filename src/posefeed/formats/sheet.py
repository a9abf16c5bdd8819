"""DeepLabCut's table of keypoints, as CSV or H5. Labels and predictions share it."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from posefeed.errors import InputError
from posefeed.formats.limits import check_keypoint_count
from posefeed.formats.pandas_h5 import read_pandas_h5
from posefeed.formats.problems import Problems
from posefeed.formats.table import Table, from_text_cell

_HEADER_ROWS = ("scorer", "individuals", "bodyparts", "coords")


@dataclass(frozen=True)
class Sheet:
    """A table of N rows and C columns of numbers, as its file has them.

    Attributes:
        columns: Each column's individual, keypoint and coordinate. The individual is None if the file names none.
        keys: Each row's image path, or its frame number.
        origins: Each row's file and line, for messages.
        values: (N, C), NaN where a cell is empty.
    """

    columns: list[tuple[str | None, str, str]]
    keys: list[str]
    origins: list[str]
    values: np.ndarray


def read_sheet(path: Path, what: str, problems: Problems) -> Sheet:
    """Read a whole table.

    Args:
        path: A CSV or H5 file.
        what: The kind of file, for errors, such as "label file".
        problems: Gets an error for each row that cannot be read. Such a row is left out.
    """
    return _read_h5(path) if path.suffix.lower() in (".h5", ".hdf5") else _read_csv(path, what, problems)


def arrange(
    sheet: Sheet, individuals: list[str | None], names: list[str], coords: Sequence[str], path: Path
) -> np.ndarray:
    """Return a sheet's values as (rows, individuals, keypoints, coords), with NaN where it has no such column.

    Args:
        sheet: The table.
        individuals: All of the sheet's individuals, in the order wanted.
        names: All of its keypoints, in the order wanted.
        coords: The coordinates wanted, such as x, y and likelihood.
        path: The sheet's file, for errors.
    """
    values = np.full((len(sheet.keys), len(individuals), len(names), len(coords)), np.nan)
    seen = set()
    for column, (individual, name, coord) in enumerate(sheet.columns):
        if (individual, name, coord) in seen:
            raise InputError(f"{path} has two {coord} columns for {name!r}. Give each keypoint a name of its own.")
        seen.add((individual, name, coord))
        if coord in coords:
            values[:, individuals.index(individual), names.index(name), coords.index(coord)] = sheet.values[:, column]
        elif coord not in ("visible", "likelihood"):
            raise InputError(f"{path} has a column {coord!r} for {name!r}; expected {', '.join(coords)}.")
    for individual, name, _ in sheet.columns:
        if not {(individual, name, "x"), (individual, name, "y")} <= seen:
            raise InputError(f"{path} needs both an x and a y column for {name!r}.")
    return values


def _read_csv(path: Path, what: str, problems: Problems) -> Sheet:
    expected = "expected rows that begin with scorer, bodyparts and coords"
    table = Table(path, what, lambda cells: len(cells) > 2 and _first_word(cells) in _HEADER_ROWS, expected)
    rows = table.rows()
    header: dict[str, list[str]] = {}
    for _, cells in rows:
        word = _first_word(cells).lower()
        header[word] = cells
        if word == "coords" or word not in _HEADER_ROWS:
            break
    if not {"bodyparts", "coords"} <= header.keys():
        raise InputError(f"The header of {path} is incomplete: {expected}.")

    coords = header["coords"]
    start, *columns = (column for column, cell in enumerate(coords) if cell)
    if not columns:
        raise InputError(f"{path} has no keypoint columns.")
    names = _spread(header["bodyparts"], columns, path)
    animals = _spread(header["individuals"], columns, path) if "individuals" in header else [None] * len(columns)
    check_keypoint_count(len(set(names)), path)
    name_of = dict(zip(columns, names, strict=True))
    titles = [f"{name_of.get(column)} {cell}" for column, cell in enumerate(coords)]

    images, origins, values = [], [], array("d")
    for line, cells in rows:
        origin = f"{path}, line {line}"
        try:
            numbers = table.numbers(cells, columns, titles)
        except InputError as error:
            problems.errors.append(f"{origin}: {error}")
            continue
        images.append("/".join(filter(None, cells[start : columns[0]])))
        origins.append(origin)
        values.extend(numbers)
    keys = list(zip(animals, names, (coords[column].lower() for column in columns), strict=True))
    return Sheet(keys, images, origins, np.array(values).reshape(-1, len(columns)))


def _first_word(cells: list[str]) -> str:
    return next(filter(None, cells), "")


def _spread(cells: list[str], columns: Sequence[int], path: Path) -> list[str]:
    """Return a header row's name for each column. An empty cell repeats the name before it, as merged cells do."""
    if len(cells) <= columns[-1] or not cells[columns[0]]:
        raise InputError(f"The {_first_word(cells)} row of {path} does not name every column of the coords row.")
    names: list[str] = []
    for column in columns:
        names.append(from_text_cell(cells[column]) or names[-1])
    return names


def _read_h5(path: Path) -> Sheet:
    index, columns, values = read_pandas_h5(path)
    if not columns or len(columns[0]) not in (3, 4):
        raise InputError(f"The columns of {path} are not DeepLabCut's scorer, (individuals,) bodyparts and coords.")
    keys = [(levels[1] if len(levels) == 4 else None, levels[-2], levels[-1].lower()) for levels in columns]
    origins = [f"{path}, row {row}" for row in range(len(index))]
    return Sheet(keys, ["/".join(parts) for parts in index], origins, np.where(np.isinf(values), np.nan, values))
