"""COCO keypoint files."""

import os
import re
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from urllib.parse import unquote

import numpy as np
from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, Field, FiniteFloat, StrictStr, ValidationError

from posefeed.errors import InputError, PosefeedError, Problems
from posefeed.formats.images import ImageRef, image_file_size, is_turned
from posefeed.formats.labels.model import Instance, Labels, Pairs, individual_names
from posefeed.formats.text import check_keypoint_count, read_json

# Where tools put an animal's identity. CVAT's is among the annotation's attributes.
_TRACK_KEYS = AliasChoices("track_id", AliasPath("attributes", "track_id"), AliasPath("attributes", "object_id"))
_NO_TRACK = (None, -1, "-1")


class _Record(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class _Image(_Record):
    id: str
    file_name: str
    height: FiniteFloat | None = None
    width: FiniteFloat | None = None


class _Category(_Record):
    id: str
    name: str
    keypoints: list[str] = []
    skeleton: list[tuple[int, int]] = []


class _Annotation(_Record):
    id: str | None = None
    image_id: str
    category_id: str
    keypoints: list[float | None] = []
    bbox: list[float] | None = None
    iscrowd: bool = False
    track: StrictStr | int | None = Field(None, validation_alias=_TRACK_KEYS)


class _File(_Record):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def read_coco(path: Path, root: Path | None, problems: Problems) -> Labels:
    """Read a COCO keypoint file.

    Args:
        path: The JSON file.
        root: A folder to look for the images in, before the usual places around the file.
        problems: Gets the bad annotations, and the images and annotations that have no partner.
    """
    try:
        file = _File.model_validate(read_json(path, "COCO file"))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{path} is not a COCO file: {'.'.join(map(str, first['loc']))}: {first['msg']}.") from None
    used = {annotation.category_id for annotation in file.annotations}
    categories = {category.id: category for category in file.categories if category.id in used}
    names = list(dict.fromkeys(name for category in categories.values() for name in category.keypoints))
    if not names:
        raise InputError(f"{path} has no annotation whose category lists keypoints.")
    check_keypoint_count(len(names), path)
    columns = {key: [names.index(name) for name in category.keypoints] for key, category in categories.items()}

    paths = _image_paths(path, root, [image.file_name for image in file.images], problems)
    sizes = {
        image.id: (round(image.height), round(image.width)) for image in file.images if image.height and image.width
    }
    images = {image.id: _oriented(paths[image.file_name], sizes.get(image.id), problems) for image in file.images}
    repeated = [key for key, count in Counter(image.id for image in file.images).items() if count > 1]
    problems.errors += [f"{path}: more than one image has the id {key}." for key in repeated]

    keypoints = np.full((len(file.annotations), len(names), 2), np.nan)
    instances, animals, kept, unposed = [], [], [], []
    blank = np.zeros(keypoints.shape[:2], bool)
    for row, annotation in enumerate(file.annotations):
        origin = f"{path}, annotation {annotation.id or row}"
        category = categories.get(annotation.category_id)
        if annotation.image_id not in images:
            problems.unpaired.append(f"{origin}: no image has the id {annotation.image_id}.")
        elif category is None:
            problems.errors.append(f"{origin}: no category has the id {annotation.category_id}.")
        elif annotation.keypoints and len(annotation.keypoints) != 3 * len(category.keypoints):
            problems.errors.append(
                f"{origin}: {len(annotation.keypoints)} numbers, but {len(category.keypoints)} keypoints need 3 each."
            )
        elif annotation.keypoints and not annotation.iscrowd:
            triples = np.array(annotation.keypoints, dtype=float).reshape(-1, 3)
            usable = (triples[:, 2] > 0) & np.isfinite(triples).all(axis=1)  # An occluded point still has a place.
            keypoints[row, columns[category.id]] = np.where(usable[:, None], triples[:, :2], np.nan)
            image, size = images[annotation.image_id], sizes.get(annotation.image_id)
            instances.append(Instance(image, origin, category=category.name, box=_box(annotation), stated_size=size))
            animals.append((image, None if annotation.track in _NO_TRACK else str(annotation.track)))
            blank[row, columns[category.id]] = ~usable
            kept.append(row)
        elif category.keypoints:
            unposed.append(Instance(images[annotation.image_id], origin, box=_box(annotation)))
            if not annotation.iscrowd:
                problems.warnings.append(
                    f"{origin}: the animal in {unposed[-1].image.path.name} has no keypoints, so nothing is learnt of "
                    "it. CVAT writes a tracked skeleton so; export those as shapes."
                )
    instances = [replace(i, individual=name) for i, name in zip(instances, individual_names(animals), strict=True)]
    annotated = {annotation.image_id for annotation in file.annotations}
    problems.unpaired += [f"{path}: image {images[key]} has no annotation." for key in images if key not in annotated]
    skeleton = list(dict.fromkeys(pair for category in categories.values() for pair in _skeleton(category)))
    labels = Labels(names, instances, keypoints[kept], np.zeros((len(kept), len(names)), bool), skeleton)
    return labels.noting_blanks("unknown", blank[kept]).noting_unposed(unposed)


def _oriented(path: Path, stated_size: tuple[int, int] | None, problems: Problems) -> ImageRef:
    """Return an image as labelling tools show it, unless its stated size is that of its unturned pixels."""
    with suppress(PosefeedError, OSError):  # An image that cannot be read is reported when the dataset is checked.
        if is_turned(path):
            stored, shown = (image_file_size(path, upright=upright) for upright in (False, True))
            if stored != shown and stated_size in (stored, shown):
                return ImageRef(path, upright=stated_size == shown)
            problems.warnings.append(
                f"{path} has an EXIF rotation, and its labels are taken to refer to the picture as viewers show it. "
                "If `posefeed preview` shows them elsewhere, remove the tag."
            )
    return ImageRef(path, upright=True)


def _box(annotation: _Annotation) -> tuple[float, ...] | None:
    match annotation.bbox:
        case [x, y, width, height] if width > 0 and height > 0:
            return x, y, height, width
    return None


def _skeleton(category: _Category) -> Pairs:
    """Return a category's edges by name. COCO counts keypoints from 1, but some files count from 0."""
    first = 0 if any(0 in edge for edge in category.skeleton) else 1
    names = dict(enumerate(category.keypoints, first))
    return [(names[a], names[b]) for a, b in category.skeleton if a in names and b in names]


def _image_paths(path: Path, root: Path | None, names: list[str], problems: Problems) -> dict[str, Path]:
    """Return where each image is that the COCO file at `path` has among its `names`.

    Label Studio and others name a place in their own storage, or an address. Such an image is found by the longest
    end of its name that leads to a file.
    """
    here = path.absolute().parent
    bases = [root.absolute()] if root else []
    split = path.stem.rpartition("_")[2]  # person_keypoints_val2017.json describes val2017/.
    folders = [
        base / sub for base in [*bases, here, here.parent] for sub in ("", "images", "data", split, f"images/{split}")
    ]
    texts = {name: name.replace("\\", "/") for name in names}
    samples = list(texts.values())[:20]
    usual = max(folders, key=lambda folder: sum(os.path.isfile(folder / text) for text in samples))  # noqa: PTH113
    folders = [folder for folder in dict.fromkeys([usual, *folders]) if folder.is_dir()]

    def find(text: str) -> Path:
        parts = re.split(r"/+|\?d=", unquote(text))
        tails = ("/".join(parts[start:]) for start in range(len(parts)) if parts[start] not in ("", ".."))
        places = chain([usual / text], (folder / tail for tail in tails for folder in folders))
        return next(filter(os.path.isfile, places), usual / text)

    found, named = {name: find(text) for name, text in texts.items()}, defaultdict(set)
    for name, image in found.items():
        named[image].add(os.path.normpath(texts[name]))
    problems.errors += [
        f"{path}: {' and '.join(sorted(each))} are two images, but only {image} has their name. Put each in its folder."
        for image, each in named.items()
        if len(each) > 1
    ]
    return found
