"""A person's list of the frames at which two tracks have swapped their animals."""

from pathlib import Path
from typing import NamedTuple

from posefeed.errors import InputError
from posefeed.formats.listed_poses import check_frame_number
from posefeed.formats.text import Table, file_within_limit, from_text_cell

_COLUMNS = ("frame", "animal", "other")
_ALIASES = {"individual": "animal"}  # So that rows can be copied from the list of likely swaps.


class Correction(NamedTuple):
    """From `frame` on, counted from 0, the tracks called `animal` and `other` trade their animals."""

    frame: int
    animal: str
    other: str


def read_corrections(path: Path) -> list[Correction]:
    """Return the rows of the CSV at `path` in the order of their frames. Its columns are found by their names."""

    def titles(cells: list[str]) -> list[str]:
        return [_ALIASES.get(cell.lower(), cell.lower()) for cell in cells]

    what, expected = "file of corrections", "expected the columns frame, animal and other"
    table = Table(file_within_limit(path, what), what, lambda cells: set(_COLUMNS) <= set(titles(cells)), expected)
    (_, header), *rows = table.rows()
    of_frame, *of_names = map(titles(header).index, _COLUMNS)
    corrections = []
    for line, cells in rows:
        try:
            (frame,) = table.numbers(cells, [of_frame], header)
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
        check_frame_number(frame, f"{path}, line {line}")
        animal, other = (from_text_cell(cells[column]) if column < len(cells) else "" for column in of_names)
        if not (animal and other) or animal.lower() == other.lower():
            raise InputError(f"{path}, line {line}: a correction needs the names of two different tracks.")
        corrections.append(Correction(int(frame), animal, other))
    return sorted(corrections, key=lambda each: each.frame)
