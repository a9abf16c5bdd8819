"""Label tables of DeepLabCut and Lightning Pose, as CSV or H5."""

import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from posefeed.errors import Problems, some_of
from posefeed.formats.images import ImageRef
from posefeed.formats.labels.model import SOLE_INDIVIDUAL, Instance, Labels
from posefeed.formats.sheet import UNIQUE, SheetFile, arrange
from posefeed.formats.text import file_within_limit, from_text_cell

_COORDS = ("x", "y", "visible")
_NOT_LABELLED, _HIDDEN, _VISIBLE = 0, 1, 2


def read_deeplabcut(path: Path, root: Path | None, problems: Problems, *, unique_parts: bool = False) -> Labels:
    """Read one label table.

    Args:
        path: A CSV or H5 file.
        root: The folder that image paths are relative to. None is the folder that holds the file or its `labeled-data`.
        problems: Gets an error for each bad row or point, which is then left out.
        unique_parts: Keep the body parts that belong to no animal, as an individual called `single`.
    """
    sheet = next(SheetFile(file_within_limit(path, "label file"), "label file").blocks(problems, rows=None))
    if sheet.unique_parts and not unique_parts:
        problems.warnings.append(
            f"{path}: unique body parts belong to no animal, and are left out: {some_of(sheet.unique_parts)}. "
            f"dataset.unique_parts=true reads them as an individual called {UNIQUE}."
        )
        sheet = sheet.animals_only()
    individuals, names = sheet.individuals, sheet.keypoint_names
    values = arrange(sheet, individuals, names, _COORDS, path)
    points, visible = values[..., :2], values[..., 2]
    has_column = {(individual, name) for individual, name, _ in sheet.columns}
    blank = np.isnan(values).all(axis=-1) & [[(each, name) in has_column for name in names] for each in individuals]

    for wrong, what in (
        (np.isnan(points[..., 0]) != np.isnan(points[..., 1]), "has only one of x and y"),
        (
            ~np.isnan(visible) & ~np.isin(visible, (_NOT_LABELLED, _HIDDEN, _VISIBLE)),
            "has a `visible` other than 0, 1 or 2",
        ),
    ):
        problems.errors += [f"{sheet.origins[row]}: {names[k]} {what}." for row, _, k in np.argwhere(wrong)]
        points[wrong] = np.nan
    points[visible < _VISIBLE] = np.nan
    hidden = visible == _HIDDEN

    # With one animal every row is an instance. With several, an animal without any label is not in the picture.
    present = (~np.isnan(points[..., 0]) | hidden).any(axis=-1) | (len(individuals) == 1)
    for row in (row for row, key in enumerate(sheet.keys) if "." not in key):
        problems.errors.append(f"{sheet.origins[row]}: the row names no image file.")
        present[row] = False
    locate = _locator(path, root)
    images = [ImageRef(locate(text)) for text in sheet.keys]
    instances = [
        Instance(images[row], sheet.origins[row], individuals[animal] or SOLE_INDIVIDUAL)
        for row, animal in np.argwhere(present).tolist()
    ]
    return Labels(names, instances, points[present], hidden[present]).noting_blanks("hidden", blank[present])


def project_folder(table: Path) -> Path:
    """Return the folder that holds a label `table`, or that holds the `labeled-data` which the table is in."""
    here = table.absolute().parent
    return next((folder.parent for folder in (here.parent, here) if folder.name == "labeled-data"), here)


def _locator(path: Path, root: Path | None) -> Callable[[str], Path]:
    """Return a function from an image's path, as any system wrote it in the table, to where the image is now."""
    here = path.absolute().parent
    inside, base = project_folder(path) != here, root.absolute() if root else project_folder(path)

    @cache
    def folder_of(text: str) -> Path:
        if not text and inside:
            return here
        is_absolute = re.match(r"/|[A-Za-z]:/", text)
        if is_absolute and "/labeled-data/" in text and not os.path.isdir(text):  # noqa: PTH112 (it never raises)
            # The project has moved.
            text = text[text.rindex("/labeled-data/") + 1 :]
        return base / text

    def locate(text: str) -> Path:
        folder, slash, name = from_text_cell(text).replace("\\", "/").rpartition("/")
        return folder_of(folder + slash) / name

    return locate
