"""Making room in a table that has begun, when a frame has more animals than the table has places."""

import csv
from itertools import islice
from pathlib import Path

from posefeed.core.files import atomic_path, remove_partials
from posefeed.formats.track_tables import header_text
from posefeed.inference.animals import widened
from posefeed.tracks import PREDICTION_COORDS, UNIQUE, PoseTracks


def places_in(table: Path) -> list[str]:
    """Return the names of the places for animals in a `table` of poses. One that has not begun has none."""
    if not table.exists():
        return []
    with table.open(encoding="utf-8", newline="") as file:
        title, *names = next(islice(csv.reader(file), 1, None), [""])
    return [name for name in dict.fromkeys(names) if name != UNIQUE] if title == "individuals" else []


def fitted_to(table: Path, block: PoseTracks) -> PoseTracks:
    """Return a predictor's `block` with the places of its `table`, which first gets more if the block needs them.

    A predictor doubles its places when they are too few, so a table is seldom written again.
    """
    places = places_in(table) if len(block.individuals) > 1 else []
    if 0 < len(places) < len(block.individuals):
        _widen(table, len(places), block)
    return widened(block, places)


def _widen(table: Path, places: int, block: PoseTracks) -> None:
    cells_per_animal = len(block.keypoint_names) * len(PREDICTION_COORDS)
    end, empty = 1 + places * cells_per_animal, [""] * (len(block.individuals) - places) * cells_per_animal
    remove_partials(table)
    with (
        atomic_path(table) as partial,
        partial.open("w", encoding="utf-8", newline="") as new,
        table.open(encoding="utf-8", newline="") as old,
    ):
        new.write(header_text(block.columns))
        for row in islice(csv.reader(old), len(block.columns.levels), None):
            new.write(",".join([*row[:end], *empty, *row[end:]]) + "\n")
