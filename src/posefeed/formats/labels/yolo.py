"""YOLO pose datasets: `images/` and `labels/` side by side, paired by name, and described by a YAML file."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from posefeed.core.files import visible
from posefeed.errors import InputError, MissingFileError, Problems, some_of
from posefeed.formats.images import IMAGE_SUFFIXES, ImageRef, image_size
from posefeed.formats.labels.model import SOLE_CLASS, Instance, Labels, individual_names, visible_only
from posefeed.formats.text import check_keypoint_count, read_text, read_yaml

_LARGEST_FRACTION = 2  # Coordinates are fractions of the image; beyond this they must be pixels.
_LEAST_CONFIDENCE = 0.5  # Ultralytics itself neither draws nor keeps a predicted point below this.


class _Yaml(BaseModel):
    kpt_shape: tuple[int, int]
    nc: Annotated[int, Field(ge=1, le=100_000)] = 1
    names: dict[int, str] | list[str] | None = None
    kpt_names: dict[str, list[str]] | list[str] | None = None
    flip_idx: list[int] = []


@dataclass(frozen=True)
class _Layout:
    keypoint_names: list[str]
    dimensions: int
    classes: dict[int, str]
    flips: list[int]


class _Line(NamedTuple):
    """One animal. Its box (centre, width, height) and its (K, 2) points are fractions of the image."""

    category: str
    box: np.ndarray
    points: np.ndarray
    is_predicted: bool
    track: int | None


def find_description(folder: Path) -> Path | None:
    """Return the YAML file with a `kpt_shape` in `folder`, or above a folder such as `labels/train`, or else None."""
    folder = folder.absolute()
    is_part = {"images", "labels"} & set(folder.parts[-2:]) or (folder / "labels").is_dir()
    folders = [folder, *folder.parents[:2]] if is_part else [folder]
    for path in (path for place in folders for path in sorted(place.glob("[!.]*.y*ml"))):
        with suppress(InputError):
            if "kpt_shape" in read_yaml(path, "dataset description"):
                return path
    return None


def read_yolo(path: Path, problems: Problems) -> Labels:
    """Read a YOLO pose dataset.

    Args:
        path: The YAML file or its folder, for all images; or a folder below that, such as `labels/train`.
        problems: Gets the bad lines, and the images and label files that have no partner.
    """
    path = path.absolute()
    folder = path if path.is_dir() else path.parent
    description = find_description(path) if path.is_dir() else path
    if description is None:
        raise MissingFileError(f"{path} has no YAML file with `kpt_shape`, which a YOLO pose dataset needs.")
    layout, root = _read_layout(description), description.parent
    part = tuple(name for name in folder.relative_to(root).parts if name not in ("images", "labels"))
    images = _files_by_name(root, "images", IMAGE_SUFFIXES, part, problems)
    tables = _files_by_name(root, "labels", frozenset({".txt"}), part, problems)
    if not tables:
        raise MissingFileError(f"{folder} has no .txt file in a folder called `labels`.")

    problems.unpaired += [f"{image}: no label file has its name." for key, image in images.items() if key not in tables]
    problems.unpaired += [f"{table}: no image has its name." for key, table in tables.items() if key not in images]
    found: list[tuple[Instance, _Line]] = []
    for key, table in tables.items():
        if key in images and table.stat().st_size:
            with problems.caught():
                found += _read_instances(table, ImageRef(images[key], upright=True), layout, problems)
    if predicted := [instance.origin for instance, line in found if line.is_predicted]:
        problems.warnings.append(
            f"{some_of(predicted, 1)}: the third value of each point is a model's confidence, as `save_txt` writes it. "
            f"Points at 0, 0 or with a confidence below {_LEAST_CONFIDENCE} count as not labelled. Check the others."
        )
    names = layout.keypoint_names
    labels = visible_only(names, [instance for instance, _ in found], [line.points for _, line in found])
    labels = labels.noting_blanks("unknown")
    return replace(labels, flip_pairs=[(names[a], names[b]) for a, b in enumerate(layout.flips) if a < b])


def _read_layout(path: Path) -> _Layout:
    try:
        settings = read_yaml(path, "dataset description")
        given = _Yaml.model_validate({key: value for key, value in settings.items() if value != ""})
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{path} does not describe a YOLO pose dataset: {first['loc'][0]}: {first['msg']}.") from None
    count, dimensions = given.kpt_shape
    check_keypoint_count(count, path)
    if isinstance(given.kpt_names, dict) and len(set(map(tuple, given.kpt_names.values()))) > 1:
        raise InputError(f"{path}: its classes have different kpt_names, and one model needs one list of keypoints.")
    names = next(iter(given.kpt_names.values()), None) if isinstance(given.kpt_names, dict) else given.kpt_names
    names = names or [f"keypoint_{number}" for number in range(count)]
    if count < 1 or dimensions not in (2, 3):
        raise InputError(f"{path}: kpt_shape is {[count, dimensions]}, but must be [keypoints, 2] or [keypoints, 3].")
    if len(names) != count or len(set(names)) != count:
        raise InputError(f"{path}: kpt_names must give {count} different names, as kpt_shape has {count} keypoints.")
    if given.flip_idx and sorted(given.flip_idx) != list(range(count)):
        raise InputError(f"{path}: flip_idx must hold each number from 0 to {count - 1} once.")
    # Without names, Ultralytics numbers the classes in this way.
    classes = given.names or ([f"class_{number}" for number in range(given.nc)] if given.nc > 1 else [SOLE_CLASS])
    return _Layout(
        names, dimensions, classes if isinstance(classes, dict) else dict(enumerate(classes)), given.flip_idx
    )


def _files_by_name(
    root: Path, kind: str, suffixes: frozenset[str], part: tuple[str, ...], problems: Problems
) -> dict[tuple[str, ...], Path]:
    """Return the files in `kind/split/` or `split/kind/`, by their path without `kind` and without the suffix."""
    files: dict[tuple[str, ...], Path] = {}
    for folder in [root / kind, *visible(root, f"*/{kind}")]:
        for path in visible(folder, "**/*"):
            key = (*folder.parent.relative_to(root).parts, *path.relative_to(folder).parent.parts, path.stem)
            if path.suffix.lower() in suffixes and key[: len(part)] == part and path.name != "classes.txt":
                if key in files:
                    problems.errors.append(f"{path}: {files[key].name} has the same name, so they cannot be paired.")
                files[key] = path
    return files


def _read_instances(table: Path, image: ImageRef, layout: _Layout, problems: Problems) -> list[tuple[Instance, _Line]]:
    """Return the animals of one label file, each with its line, whose points are now in pixels."""
    size = np.array(image_size(image)[::-1])
    lines = {}
    for number, text in enumerate(read_text(table, "label file").split("\n"), 1):
        if text.strip():
            with problems.caught(origin := f"{table}, line {number}"):
                lines[origin] = _parse(text, layout)
    names = individual_names([(image, None if line.track is None else str(line.track)) for line in lines.values()])
    found = []
    for (origin, line), name in zip(lines.items(), names, strict=True):
        (x, y), (width, height) = (line.box[:2] - line.box[2:] / 2) * size, line.box[2:] * size
        region = (x, y, height, width) if width > 0 and height > 0 else None
        found.append((Instance(image, origin, name, line.category, region), line._replace(points=line.points * size)))
    return found


def _parse(text: str, layout: _Layout) -> _Line:
    expected = 5 + len(layout.keypoint_names) * layout.dimensions
    try:
        numbers = np.array(text.split(), dtype=float)
    except ValueError as error:
        raise InputError(f"{error}.") from None
    # In a label, a point's third value is 0, 1 or 2. In a prediction it is a confidence, and the line may end with the
    # box's confidence, the animal's track, or both.
    thirds = numbers[7:expected:3] if layout.dimensions == 3 else numbers[:0]
    is_predicted = bool(((thirds > 0) & (thirds < 1)).any() and (thirds <= 1).all())
    if not expected <= len(numbers) <= expected + 2 * is_predicted:
        raise InputError(f"{len(numbers)} numbers, but the class, the box and kpt_shape make {expected}.")
    if numbers[0] not in layout.classes:
        raise InputError(f"class {numbers[0]:g} is not among the dataset's `names`, or below its `nc`.")
    points = numbers[5:expected].reshape(-1, layout.dimensions)[:, :2]
    is_placed = np.abs(points).max(axis=1) > 0
    if is_predicted:
        labelled = (thirds >= _LEAST_CONFIDENCE) & is_placed
    else:
        labelled = thirds > 0 if layout.dimensions == 3 else is_placed & (points.min(axis=1) >= 0)
    points = np.where((labelled & ~np.isnan(points).any(axis=1))[:, None], points, np.nan)
    if (np.abs([*numbers[1:5], *points.ravel()]) > _LARGEST_FRACTION).any():
        raise InputError("the coordinates look like pixels, but must be fractions of the image's width and height.")
    track = int(numbers[-1]) if len(numbers) > expected and numbers[-1].is_integer() else None
    return _Line(layout.classes[int(numbers[0])], numbers[1:5], points, is_predicted, track)
