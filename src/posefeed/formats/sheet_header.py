"""The header rows of DeepLabCut's CSV, as programs and spreadsheets save them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from posefeed.errors import InputError, some_of
from posefeed.formats.text import Table, check_keypoint_count, from_text_cell

Column = tuple[str | None, str, str]  # The individual, the keypoint and the coordinate.

COORDS = ("x", "y", "z", "likelihood", "visible")
_HEADER_ROWS = ("scorer", "individuals", "bodyparts", "coords")
EXPECTED = "expected rows that begin with scorer, bodyparts and coords"


@dataclass(frozen=True)
class SheetHeader:
    """What the header says of the rows below it. Positions count a row's cells from 0.

    Attributes:
        last_line: The line on which the header ends, counted from 1.
        key_positions: The cells that together make a row's image path or frame number.
        positions: The cells that hold coordinates.
        columns: What each of those cells holds.
        scorers: Who or what filled each of them.
        titles: A name for every cell up to the last one with a heading, for errors.
        remarks: The headings of the columns that hold something else, in quotes.
    """

    last_line: int
    key_positions: list[int]
    positions: list[int]
    columns: list[Column]
    scorers: list[str]
    titles: list[str]
    remarks: list[str]


def read_header(table: Table) -> SheetHeader:
    """Return the header of a `table`."""
    path, header, line = table.path, dict[str, list[str]](), 0
    for row in table.rows(width=1):
        line, cells = row
        header[word := _first_word(cells).lower()] = cells
        if word == "coords" or word not in _HEADER_ROWS:
            break
    if not {"bodyparts", "coords"} <= header.keys():
        raise InputError(f"The header of {path} is incomplete: {EXPECTED}, and found {some_of(map(repr, header))}.")

    coords = header["coords"]
    start, *named = (at for at, cell in enumerate(coords) if cell)
    positions = [at for at in named if coords[at].lower() in COORDS]
    if not positions:
        raise InputError(f"{path} has no keypoint columns: its coords row names no x or y.")
    names = _spread(header["bodyparts"], positions, path)
    animals = _spread(header["individuals"], positions, path) if "individuals" in header else [None] * len(positions)
    check_keypoint_count(len(set(names)), path)
    name_at = dict(zip(positions, names, strict=True))
    headings = _other_headings(header, start, positions)
    return SheetHeader(
        last_line=line,
        key_positions=[at for at in range(start, positions[0]) if at not in headings],
        positions=positions,
        columns=list(zip(animals, names, (coords[at].lower() for at in positions), strict=True)),
        scorers=_filled(_cell(header.get("scorer", []), at) for at in positions),
        titles=[f"{name_at.get(at)} {_cell(coords, at)}" for at in range(max([positions[-1], *headings]) + 1)],
        remarks=[repr(heading) for heading in headings.values()],
    )


def is_header(cells: list[str]) -> bool:
    """Return whether a row of lower-case `cells` belongs to the header."""
    return len(cells) > 2 and _first_word(cells) in _HEADER_ROWS


def _other_headings(header: dict[str, list[str]], start: int, positions: list[int]) -> dict[int, str]:
    """Return the headings of the columns that hold neither a row's key nor coordinates, by position."""
    # Over the parts of an image's path, programs repeat a neighbouring cell, and pandas writes "Unnamed: 1".
    fillers = {_cell(cells, at) for cells in header.values() for at in (start, positions[0])}
    headings = {}
    for at in sorted(set(range(start + 1, max(map(len, header.values())))) - set(positions)):
        words = [word for cells in header.values() if (word := _cell(cells, at))]
        if at < positions[0]:
            words = [word for word in words if word not in fillers and not word.startswith("Unnamed")]
        if words:
            headings[at] = " ".join(dict.fromkeys(words))
    return headings


def _cell(cells: list[str], at: int) -> str:
    return cells[at] if at < len(cells) else ""


def _first_word(cells: list[str]) -> str:
    return next(filter(None, cells), "")


def _spread(cells: list[str], positions: Sequence[int], path: Path) -> list[str]:
    """Return a header row's name for each position."""
    if len(cells) <= positions[-1] or not cells[positions[0]]:
        raise InputError(f"The {_first_word(cells)} row of {path} does not name every column of the coords row.")
    return _filled(from_text_cell(cells[at]) for at in positions)


def _filled(names: Iterable[str]) -> list[str]:
    """An empty cell repeats the name before it, as merged cells do."""
    filled = [""]
    for name in names:
        filled.append(name or filled[-1])
    return filled[1:]
