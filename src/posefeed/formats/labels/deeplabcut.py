"""Label tables of DeepLabCut and Lightning Pose, as CSV or H5."""

import re
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from posefeed.errors import InputError
from posefeed.formats.images import ImageRef
from posefeed.formats.labels.model import SOLE_INDIVIDUAL, Instance, Labels
from posefeed.formats.labels.pandas_h5 import read_pandas_h5
from posefeed.formats.limits import check_keypoint_count
from posefeed.formats.problems import Problems
from posefeed.formats.table import Table, from_text_cell

_HEADER_ROWS = ("scorer", "individuals", "bodyparts", "coords")
_COORDS = ("x", "y", "visible")
_NOT_LABELLED, _HIDDEN, _VISIBLE = 0, 1, 2


@dataclass(frozen=True)
class _Sheet:
    columns: list[tuple[str | None, str, str]]  # individual, keypoint, coordinate
    images: list[str]
    origins: list[str]
    values: np.ndarray  # rows, columns


def read_deeplabcut(path: Path, root: Path | None, problems: Problems) -> Labels:
    """Image paths are relative to `root`; by default, to the folder that holds the file or its `labeled-data`."""
    sheet = _read_h5(path) if path.suffix.lower() in (".h5", ".hdf5") else _read_csv(path, problems)
    individuals = list(dict.fromkeys(individual for individual, _, _ in sheet.columns))
    names = list(dict.fromkeys(name for _, name, _ in sheet.columns))
    check_keypoint_count(len(names), path)
    values = _arrange(sheet, individuals, names, path)
    points, visible = values[..., :2], values[..., 2]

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
    locate = _locator(path, root)
    images = [ImageRef(locate(text)) for text in sheet.images]
    instances = [
        Instance(images[row], sheet.origins[row], individuals[animal] or SOLE_INDIVIDUAL)
        for row, animal in np.argwhere(present).tolist()
    ]
    return Labels(names, instances, points[present], hidden[present])


def _arrange(sheet: _Sheet, individuals: list[str | None], names: list[str], path: Path) -> np.ndarray:
    """The sheet's values as (rows, individuals, keypoints, 3): x, y and visible."""
    values = np.full((len(sheet.images), len(individuals), len(names), len(_COORDS)), np.nan)
    seen = set()
    for column, (individual, name, coord) in enumerate(sheet.columns):
        if (individual, name, coord) in seen:
            raise InputError(f"{path} has two {coord} columns for {name!r}. Give each keypoint a name of its own.")
        seen.add((individual, name, coord))
        if coord in _COORDS:
            values[:, individuals.index(individual), names.index(name), _COORDS.index(coord)] = sheet.values[:, column]
        elif coord != "likelihood":
            raise InputError(f"{path} has a column {coord!r} for {name!r}; expected x, y and perhaps visible.")
    for individual, name, _ in sheet.columns:
        if not {(individual, name, "x"), (individual, name, "y")} <= seen:
            raise InputError(f"{path} needs both an x and a y column for {name!r}.")
    return values


def _read_csv(path: Path, problems: Problems) -> _Sheet:
    expected = "expected rows that begin with scorer, bodyparts and coords"
    table = Table(path, "label file", lambda cells: len(cells) > 2 and _first_word(cells) in _HEADER_ROWS, expected)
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
            if "." not in "".join(cells[start : columns[0]]):
                raise InputError("the row names no image file.")
        except InputError as error:
            problems.errors.append(f"{origin}: {error}")
            continue
        images.append("/".join(filter(None, cells[start : columns[0]])))
        origins.append(origin)
        values.extend(numbers)
    keys = list(zip(animals, names, (coords[column].lower() for column in columns), strict=True))
    return _Sheet(keys, images, origins, np.array(values).reshape(-1, len(columns)))


def _first_word(cells: list[str]) -> str:
    return next(filter(None, cells), "")


def _spread(cells: list[str], columns: Sequence[int], path: Path) -> list[str]:
    """A header row's name for each column. An empty cell continues the name before it, as merged cells are saved."""
    if len(cells) <= columns[-1] or not cells[columns[0]]:
        raise InputError(f"The {_first_word(cells)} row of {path} does not name every column of the coords row.")
    names: list[str] = []
    for column in columns:
        names.append(from_text_cell(cells[column]) or names[-1])
    return names


def _read_h5(path: Path) -> _Sheet:
    index, columns, values = read_pandas_h5(path)
    if not columns or len(columns[0]) not in (3, 4):
        raise InputError(f"The columns of {path} are not DeepLabCut's scorer, (individuals,) bodyparts and coords.")
    keys = [(levels[1] if len(levels) == 4 else None, levels[-2], levels[-1].lower()) for levels in columns]
    origins = [f"{path}, row {row}" for row in range(len(index))]
    return _Sheet(keys, ["/".join(parts) for parts in index], origins, np.where(np.isinf(values), np.nan, values))


def _locator(path: Path, root: Path | None) -> Callable[[str], Path]:
    """From the text of an image's path, as any system wrote it, to where the image is now."""
    here = path.absolute().parent
    inside = next((folder for folder in (here.parent, here) if folder.name == "labeled-data"), None)
    base = root.absolute() if root else inside.parent if inside else here

    @cache
    def folder_of(text: str) -> Path:
        if not text and inside:
            return here
        is_absolute = re.match(r"/|[A-Za-z]:/", text)
        if is_absolute and "/labeled-data/" in text and not Path(text).is_dir():  # The project has moved.
            text = text[text.rindex("/labeled-data/") + 1 :]
        return base / text

    def locate(text: str) -> Path:
        folder, slash, name = from_text_cell(text).replace("\\", "/").rpartition("/")
        return folder_of(folder + slash) / name

    return locate
