"""DeepLabCut's table of keypoints, as CSV or H5. Labels and predictions share it."""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from posefeed.errors import InputError, Problems, some_of
from posefeed.formats.pandas_h5 import H5_SUFFIXES, keypoint_tables, pandas_h5_blocks
from posefeed.formats.sheet_header import COORDS, EXPECTED, Column, SheetHeader, is_header, read_header
from posefeed.formats.text import MAX_POINTS_IN_ROW, Table, check_keypoint_count
from posefeed.tracks import UNIQUE

_PLANAR = ("x", "y", "likelihood", "visible")
_SURE = 0.5  # From this confidence, a point in the very corner of the picture is really there.
_ROUNDING = 0.01  # Pixels.


@dataclass(frozen=True)
class Sheet:
    """A table of N rows and C columns of numbers, as its file has them.

    Attributes:
        columns: Each column's individual, keypoint and coordinate. The individual is None if the file names none.
        keys: Each row's image path, or its frame number.
        origins: Each row's file and line, for messages.
        values: (N, C), NaN where a cell is empty.
    """

    columns: list[Column]
    keys: list[str]
    origins: list[str]
    values: np.ndarray

    @property
    def individuals(self) -> list[str | None]:
        """The individuals, in the order of the columns."""
        return list(dict.fromkeys(individual for individual, _, _ in self.columns))

    @property
    def keypoint_names(self) -> list[str]:
        """The keypoints, in the order of the columns."""
        return list(dict.fromkeys(name for _, name, _ in self.columns))

    @property
    def unique_parts(self) -> list[str]:
        """The keypoints that belong to no animal. An individual `single` with the others' keypoints is an animal."""
        unique = [name for individual, name, _ in self.columns if individual == UNIQUE]
        others = {name for individual, name, _ in self.columns if individual != UNIQUE}
        return list(dict.fromkeys(unique)) if others and others.isdisjoint(unique) else []

    def animals_only(self) -> Self:
        """Return the table without the columns of its `unique_parts`."""
        if not self.unique_parts:
            return self
        return self._with_columns([at for at, (individual, _, _) in enumerate(self.columns) if individual != UNIQUE])

    def unique_only(self) -> Self:
        """Return the table with only the columns of its `unique_parts`, of which there must be some."""
        return self._with_columns([at for at, (individual, _, _) in enumerate(self.columns) if individual == UNIQUE])

    def rows(self, rows: slice) -> Self:
        """Return the table with only these `rows`."""
        return replace(self, keys=self.keys[rows], origins=self.origins[rows], values=self.values[rows])

    def _with_columns(self, kept: list[int]) -> Self:
        return replace(self, columns=[self.columns[at] for at in kept], values=self.values[:, kept])


class SheetFile:
    """A CSV or H5 file in DeepLabCut's layout. Making one reads the header of a CSV, as `Table` does."""

    def __init__(self, path: Path, what: str, *, strip: bool = True) -> None:
        self.path, self._what = path, what
        table = None if path.suffix.lower() in H5_SUFFIXES else Table(path, what, is_header, EXPECTED, strip=strip)
        self._csv = (table, read_header(table)) if table else None

    def blocks(self, problems: Problems, rows: int | None) -> Iterator[Sheet]:
        """Yield the table, whatever its size, in blocks. Even a table without rows gives one.

        Args:
            problems: Gets an error for each row that cannot be read, which is then left out, and a warning of columns
                that are left out.
            rows: The number of rows in a block. None reads the whole table as one.
        """
        if self._csv:
            return (
                _merged(sheet, self._csv[1].scorers, "scorers") for sheet in _csv_blocks(*self._csv, problems, rows)
            )
        if len(names := keypoint_tables(self.path)) < 2:
            return _h5_blocks(self.path, self._what, problems, rows, *names)
        whole = _as_one({name: next(_h5_blocks(self.path, self._what, problems, None, name)) for name in names})
        length = max(len(whole.keys), 1)
        return (whole.rows(slice(start, start + (rows or length))) for start in range(0, length, rows or length))


def _as_one(tables: dict[str, Sheet]) -> Sheet:
    """Return the rows of all the `tables` of one file, which was saved more than once under different names."""
    sheets = dict(sorted(tables.items(), key=lambda item: -len(item[1].keys)))
    origins: dict[tuple[str, int], str] = {}
    for sheet in sheets.values():
        origins |= {
            row: origin for row, origin in zip(_rows_of(sheet), sheet.origins, strict=True) if row not in origins
        }
    rows = list(origins)
    if all(key.isdecimal() for key, _ in rows):
        rows.sort(key=lambda row: int(row[0]))
    parts = [pd.DataFrame(sheet.values, pd.Index(_rows_of(sheet), tupleize_cols=False)) for sheet in sheets.values()]
    values = np.hstack([part.reindex(pd.Index(rows, tupleize_cols=False)) for part in parts])
    columns = [column for sheet in sheets.values() for column in sheet.columns]
    whole = Sheet(columns, [key for key, _ in rows], [origins[row] for row in rows], values)
    return _merged(whole, [name for name, sheet in sheets.items() for _ in sheet.columns], "tables")


def _rows_of(sheet: Sheet) -> list[tuple[str, int]]:
    """Return each row's key, and how often that has come before, so that a repeated row stays repeated."""
    counts: dict[str, Iterator[int]] = defaultdict(count)
    return [(key, next(counts[key])) for key in (key.replace("\\", "/") for key in sheet.keys)]


def _merged(sheet: Sheet, sources: list[str], kind: str) -> Sheet:
    """Return a `sheet` with one column for each that several `sources` have, such as two people who shared the work.

    `sources` has each column's, and `kind` says what they are, for the error if they disagree.
    """
    if len(set(sources)) == 1 or len(set(zip(sources, sheet.columns, strict=True))) < len(sheet.columns):
        return sheet
    groups = defaultdict(list)
    for at, column in enumerate(sheet.columns):
        groups[column].append(at)
    merged = []
    for (_, name, coord), own in groups.items():
        values = sheet.values[:, own]
        lowest, highest = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
        for row in np.flatnonzero(highest - lowest > _ROUNDING)[: coord in ("x", "y")]:
            both = " and ".join(repr(sources[at]) for at in own if not np.isnan(sheet.values[row, at]))
            raise InputError(
                f"{sheet.origins[row]}: the {kind} {both} put {name} of {sheet.keys[row]} in different places. Delete "
                "the one that is wrong."
            )
        merged.append(highest)
    return replace(sheet, columns=list(groups), values=np.stack(merged, axis=1))


def arrange(
    sheet: Sheet,
    individuals: list[str | None],
    names: list[str],
    coords: Sequence[str],
    path: Path,
    *,
    has_marks: bool = True,
) -> np.ndarray:
    """Return a sheet's values as (rows, individuals, keypoints, coords), with NaN where it has no such column.

    Args:
        sheet: The table.
        individuals: All of the sheet's individuals, in the order wanted.
        names: All of its keypoints, in the order wanted.
        coords: The coordinates wanted, such as x, y and likelihood.
        path: The sheet's file, for errors.
        has_marks: Whether it may have another tool's marks for a missing point. Those become NaN.
    """
    check_point_count(len(individuals), len(names), path, len(sheet.columns))
    known = (*_PLANAR, "z") if "z" in coords else _PLANAR
    values = np.full((len(sheet.keys), len(individuals), len(names), len(known)), np.nan)
    seen, place_of = set(), {individual: place for place, individual in enumerate(individuals)}
    for column, (individual, name, coord) in enumerate(sheet.columns):
        if (individual, name, coord) in seen:
            raise InputError(f"{path} has two {coord} columns for {name!r}. Give each keypoint a name of its own.")
        seen.add((individual, name, coord))
        if coord not in known:
            raise InputError(f"{path} has a column {coord!r} for {name!r}; expected {', '.join(coords)}.")
        values[:, place_of[individual], names.index(name), known.index(coord)] = sheet.values[:, column]
    for individual, name, _ in sheet.columns:
        if not {(individual, name, "x"), (individual, name, "y")} <= seen:
            raise InputError(f"{path} needs both an x and a y column for {name!r}.")
    if has_marks and "z" not in coords:
        values[is_marked_missing(values) & ~(values[..., 3] > 0), :3] = np.nan
    return values[..., list(map(known.index, coords))]


def is_marked_missing(values: np.ndarray) -> np.ndarray:
    """Return which (..., 3) `values` of x, y and confidence are a tool's mark for a point that it did not find.

    DeepLabCut 3 writes -1 for all three. Others put the point at 0, 0 or at -1, -1, with little or no confidence.
    """
    x, y, confidence = values[..., 0], values[..., 1], values[..., 2]
    return (confidence == -1) | ((x == y) & (x <= 0) & ~(confidence >= _SURE))


def check_point_count(individuals: int, keypoints: int, path: Path, columns: int = 0) -> None:
    """Raise `InputError` if a row of the file at `path` would be too wide, and wider than the `columns` that it has."""
    check_keypoint_count(keypoints, path)
    if individuals * keypoints > max(MAX_POINTS_IN_ROW, columns):
        raise InputError(
            f"{path} has {individuals:,} individuals and {keypoints:,} keypoints; the limit is "
            f"{MAX_POINTS_IN_ROW:,} points in a row."
        )


def _csv_blocks(table: Table, header: SheetHeader, problems: Problems, size: int | None) -> Iterator[Sheet]:
    """Rows of plain numbers are read in bulk. From the first block that has any other, they are read one by one."""
    _warn_of_columns(table.path, header.remarks, problems)
    path, line, cells = str(table.path), header.last_line, len(header.titles)
    if size and header.positions == list(range(1, cells)):
        for keys, values in table.plain_blocks(line, cells, size):
            if not all(map(str.isdecimal, keys)):
                break
            origins = [f"{path}, line {line + row}" for row in range(1, len(keys) + 1)]
            yield Sheet(header.columns, keys, origins, values[:, 1:])
            line += len(keys)
    rows = _csv_rows(table, header, problems, line)
    if line == header.last_line:
        yield _collect(header, islice(rows, size))
    while (sheet := _collect(header, islice(rows, size))).keys:
        yield sheet


def _csv_rows(
    table: Table, header: SheetHeader, problems: Problems, after_line: int
) -> Iterator[tuple[str, str, list[float]]]:
    """Yield the key, the origin and the numbers of each row that can be read."""
    positions, has_warned = header.positions, False
    for line, cells in table.rows(width=positions[-1] + 1, after_line=after_line):
        origin, beyond = f"{table.path}, line {line}", cells[len(header.titles) :]
        if any(beyond) and all(map(has_words, filter(None, beyond))):
            if not has_warned:
                problems.warnings.append(f"{origin}: the text after the last column, here and below, is left out.")
            cells, has_warned = cells[: len(header.titles)], True
        try:
            numbers = table.numbers(cells, positions, header.titles)
        except InputError as error:
            problems.errors.append(f"{origin}: {error}")
        else:
            yield "/".join(cells[at] for at in header.key_positions if at < len(cells) and cells[at]), origin, numbers


def has_words(cell: str) -> bool:
    """Return whether a `cell` holds text that is not a number."""
    with suppress(ValueError):
        float(cell.replace(",", "."))
        return False
    return bool(cell)


def _collect(header: SheetHeader, rows: Iterator[tuple[str, str, list[float]]]) -> Sheet:
    keys, origins, values = [], [], array("d")
    for key, origin, numbers in rows:
        keys.append(key)
        origins.append(origin)
        values.extend(numbers)
    return Sheet(header.columns, keys, origins, np.array(values).reshape(-1, len(header.columns)))


def _h5_blocks(path: Path, what: str, problems: Problems, size: int | None, name: str = "") -> Iterator[Sheet]:
    first = 0
    for index, keys, values, textual in pandas_h5_blocks(path, what, size, name):
        if {len(levels) for levels in keys + textual} not in ({3}, {4}):
            raise InputError(f"The columns of {path} are not DeepLabCut's scorer, (individuals,) bodyparts and coords.")
        for levels in (levels for levels in textual if levels[-1].lower() in COORDS):
            raise InputError(f"{path}: the column {' '.join(levels[1:])} does not hold numbers. Use the CSV beside it.")
        columns = [(levels[1] if len(levels) == 4 else None, levels[-2], levels[-1].lower()) for levels in keys]
        kept = np.array([coord in COORDS for _, _, coord in columns])
        if not kept.any():
            raise InputError(f"{path} has no keypoint columns.")
        if first == 0:
            remarks = textual + [keys[at] for at in np.flatnonzero(~kept)]
            _warn_of_columns(path, [repr(" ".join(filter(None, levels))) for levels in remarks], problems)
        sheet = Sheet(
            columns=[columns[at] for at in np.flatnonzero(kept)],
            keys=["/".join(parts) for parts in index],
            origins=[f"{path}, row {first + row}" for row in range(len(index))],
            values=np.where(np.isinf(values), np.nan, values)[:, kept],
        )
        yield _merged(sheet, [keys[at][0] for at in np.flatnonzero(kept)], "scorers")
        first += len(index)


def _warn_of_columns(path: Path, headings: list[str], problems: Problems) -> None:
    if headings:
        problems.warnings.append(f"{path}: columns that hold no coordinates are left out: {some_of(headings)}.")
