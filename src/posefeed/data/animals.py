"""What labels of several animals say about finding them: the anchor, the crop, and the detector's scale."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import product

import numpy as np

from posefeed.errors import InputError, some_of
from posefeed.formats.images import ImageRef
from posefeed.formats.labels import Instance, Labels
from posefeed.geometry.detection import Detection
from posefeed.geometry.spaces import Size
from posefeed.tracks import UNIQUE

_CROP_MARGIN = 1.12
_LEAST_CROP = 32  # Source pixels.
_ANIMAL_LENGTH, _ANIMALS_APART = 28, 10  # The least that the detector needs, in its own pixels.
_ANIMALS_ACROSS = 30  # How many animals span a frame, if their one keypoint says nothing of their size.


def without_unique_parts(labels: Labels) -> tuple[Labels, list[str]]:
    """Return the animals among the `labels`, and the names of the keypoints that belong to no animal."""
    is_unique = np.array(labels.individuals) == UNIQUE
    is_labelled = np.isfinite(labels.keypoints[..., 0])
    of_unique, of_animals = is_labelled[is_unique].any(axis=0), is_labelled[~is_unique].any(axis=0)
    names = np.array(labels.keypoint_names)
    if (of_unique & of_animals).any() or not of_animals.any():  # Then `single` is just an animal's name.
        return labels, []
    return labels.take(np.flatnonzero(~is_unique)).with_keypoints(names[~of_unique].tolist()), names[of_unique].tolist()


def rows_by_image(labels: Labels) -> dict[ImageRef, list[int]]:
    """Return the rows of the `labels` that each image has."""
    rows = defaultdict(list)
    for row, instance in enumerate(labels.instances):
        rows[instance.image].append(row)
    return dict(rows)


def central_keypoint(labels: Labels) -> str:
    """Return the keypoint that needs the smallest crop, among those that the `labels` have most often."""
    shares = np.isfinite(labels.keypoints[..., 0]).mean(axis=0)
    usual = [name for name, share in zip(labels.keypoint_names, shares, strict=True) if share >= 0.9 * shares.max()]
    return min(usual, key=lambda name: _radii(labels, name).mean())


def anchors_of(labels: Labels, anchor: str | None) -> np.ndarray:
    """Return the (N, 2) source pixels of the `anchor` of a `Detection`, for each instance of the `labels`."""
    if anchor is None:
        return (np.nanmin(labels.keypoints, axis=1) + np.nanmax(labels.keypoints, axis=1)) / 2
    points = labels.keypoints[:, labels.keypoint_names.index(anchor)]
    return np.where(np.isnan(points), np.nanmean(labels.keypoints, axis=1), points)


def animal_length(labels: Labels, frame_side: float) -> float:
    """Return the usual length in source pixels of the animals in `labels`, whose frames have this `frame_side`."""
    spans = np.linalg.norm(labels.keypoints[:, :, None] - labels.keypoints[:, None], axis=-1)
    lengths = np.nanmax(spans, axis=(1, 2))
    lengths = np.nan_to_num(np.where(lengths > 0, lengths, labels.boxes[:, 2:].max(axis=1)))
    return float(np.median(lengths)) or frame_side / _ANIMALS_ACROSS


def crop_side(labels: Labels, anchor: str | None, length: float) -> int:
    """Return the side in source pixels of a square around the `anchor` that holds the `labels`, and this `length`."""
    return round(max(2 * _CROP_MARGIN * np.percentile(_radii(labels, anchor), 98), length, _LEAST_CROP))


def detector_scale(labels: Labels, anchor: str | None, length: float) -> float:
    """Return the smallest scale at which animals of this `length` show, and the `anchor`s of `labels` stay apart."""
    points, gaps = anchors_of(labels, anchor), []
    for rows in rows_by_image(labels).values():
        distances = np.linalg.norm(points[rows, None] - points[rows], axis=-1)
        gaps += np.sort(distances, axis=1)[:, 1:2].ravel().tolist()
    close = max(float(np.percentile(gaps, 5)), length / 5) if gaps else np.inf
    return min(1, max(_ANIMAL_LENGTH / length, _ANIMALS_APART / close))


def with_crops(labels: Labels, detection: Detection, sizes: Mapping[ImageRef, Size]) -> Labels:
    """Return the `labels` with each box set to the crop of `detection`. `sizes` has each image's height and width."""
    frames = np.array([sizes[each.image] for each in labels.instances]).reshape(-1, 2)
    boxes = detection.crops(anchors_of(labels, detection.anchor), frames).astype(float).tolist()
    boxed = [replace(each, box=tuple(box)) for each, box in zip(labels.instances, boxes, strict=True)]
    return replace(labels, instances=boxed)


def _radii(labels: Labels, anchor: str | None) -> np.ndarray:
    return np.nanmax(np.linalg.norm(labels.keypoints - anchors_of(labels, anchor)[:, None], axis=-1), axis=1)


def tile_labels(
    animals: Labels, anchor: str | None, unique: Labels, sizes: Mapping[ImageRef, Size], side: int
) -> Labels:
    """Return an instance for each tile. Its box is the tile, and its keypoints are the anchors, then the unique parts.

    Each animal and each unique part gets a tile of `side` source pixels. As many again lie anywhere in the frame, so
    that the detector sees the empty arena too. `unique` has an instance for each image whose unique body parts are
    labelled, with only those keypoints, and `sizes` each image's height and width. A tile that may show an animal
    without points is left out.
    """
    by_image, anchors, random = rows_by_image(animals), anchors_of(animals, anchor), np.random.default_rng(0)
    most, unique_rows = max(map(len, by_image.values())), rows_by_image(unique)
    names = [f"anchor {number}" for number in range(most)] + unique.keypoint_names
    instances, keypoints, hidden = [], [], []
    for image, rows in by_image.items():
        points, is_absent = np.full((len(names), 2), np.nan), np.zeros(len(names), bool)
        points[: len(rows)] = anchors[rows]
        for row in unique_rows.get(image, []):
            points[most:], is_absent[most:] = unique.keypoints[row], unique.hidden[row]
        for corner in _corners(points[np.isfinite(points[:, 0])], sizes[image], side, random):
            if any(_overlap(box, corner, side) for box in animals.instances[rows[0]].unposed):
                continue
            is_outside = ((points < corner) | (points > np.add(corner, side))).any(axis=1)
            instances.append(Instance(image, animals.instances[rows[0]].origin, box=(*corner, side, side)))
            keypoints.append(points)
            hidden.append(is_absent | is_outside)
    if not instances:
        raise InputError(
            "Every labelled image has an animal without points close by, so the detector would learn to overlook "
            f"animals: {some_of(by_image, 3)}. Label all the animals in some of the images."
        )
    return Labels(names, instances, np.array(keypoints), np.array(hidden))


def _overlap(box: tuple[float, ...] | None, corner: tuple[int, ...], side: int) -> bool:
    """Return whether an animal in this `box` (x, y, h, w), or anywhere without one, may show in a tile."""
    if box is None:
        return True
    (x, y, h, w), (left, top) = box, corner
    return left - w < x < left + side and top - h < y < top + side


def _corners(points: np.ndarray, size: Size, side: int, random: np.random.Generator) -> list[tuple[int, ...]]:
    """Return the x and y of tiles near the (N, 2) `points`, and of N others. A small frame has only one or a few."""
    room = np.array(size[::-1]) - side
    step = side // 4
    grid = np.array(
        list(product(*(np.linspace(0, each, each // step + 1) if each >= step else [each / 2] for each in room)))
    )
    wanted = points - side / 2 + random.uniform(-step, step, points.shape)
    near = np.linalg.norm(wanted[:, None] - grid, axis=-1).argmin(axis=1)
    chosen = np.unique([*near, *random.integers(len(grid), size=len(points))])
    return list(map(tuple, grid[chosen].round().astype(int).tolist()))
