"""What labels say about finding the animals: the anchor, the crop, the detector's scale, and its tiles."""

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
_LONE_MARGIN, _LONE_CROPS_ACROSS = 1.25, 8
_LONE_CROP_SEEN, _LEAST_SEEN = (
    80,
    64,
)  # The detector sees a lone animal's crop, and the frame's shorter side, this large.
_CHEAP_CROP = 192  # Source pixels.
_CROPS_FOR_EACH_EMPTY = 3  # At least.
_CLEAR = 0.75  # An empty crop's middle is this many of its sides from every point.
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


def with_points(labels: Labels) -> Labels:
    """Return those of the `labels` that have a point."""
    return labels.take(np.flatnonzero(np.isfinite(labels.keypoints).any(axis=(1, 2))))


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


def lone_crop_side(labels: Labels, anchor: str | None, frame: Size) -> int:
    """Return `crop_side` for `labels` of one animal in each `frame` (H, W), with room for a detector's error.

    Keypoints often span only a part of what shows where they are, so a small crop, which costs little, is widened.
    """
    holding = 2 * _LONE_MARGIN * np.percentile(_radii(labels, anchor), 90)
    return round(max(holding, min(1.5 * holding, _CHEAP_CROP), max(frame) / _LONE_CROPS_ACROSS, _LEAST_CROP))


def lone_detector_scale(side: int, frame: Size) -> float:
    """Return `detector_scale` for one animal, whose crop has this `side` in source pixels of such a `frame` (H, W)."""
    return round(min(1, max(_LONE_CROP_SEEN / side, _LEAST_SEEN / min(frame))), 3)


def with_crops(labels: Labels, detection: Detection, sizes: Mapping[ImageRef, Size]) -> Labels:
    """Return the `labels` with each box set to the crop of `detection`. `sizes` has each image's height and width."""
    frames = np.array([sizes[each.image] for each in labels.instances]).reshape(-1, 2)
    boxes = detection.crops(anchors_of(labels, detection.anchor), frames).astype(float).tolist()
    boxed = [replace(each, box=tuple(box)) for each, box in zip(labels.instances, boxes, strict=True)]
    return replace(labels, instances=boxed)


def empty_crops(labels: Labels, size: Size, sizes: Mapping[ImageRef, Size]) -> Labels:
    """Return crops of this `size` (H, W) that show every part of the rig once without the `labels`' one animal.

    All their points are hidden. A model that has seen only the animal finds it in anything else that it is shown.
    `sizes` has each image's height and width.
    """
    random, frame, sides = np.random.default_rng(0), sizes[labels.instances[0].image], np.array(size[::-1])
    is_known = np.isfinite(labels.keypoints).any(axis=(1, 2)) | labels.hidden.all(axis=1)
    rows = np.flatnonzero(is_known & [sizes[each.image] == frame and not each.unposed for each in labels.instances])
    axes = (np.linspace(0, whole - side, -(-whole // side)) for whole, side in zip(frame[::-1], sides, strict=True))
    instances = []
    for corner in random.permutation(list(product(*axes))).round()[: len(labels) // _CROPS_FOR_EACH_EMPTY]:
        is_near = (abs(labels.keypoints[rows] - corner - sides / 2) < _CLEAR * sides).all(axis=2).any(axis=1)
        if len(clear := np.compress(~is_near, rows)):
            instances.append(replace(labels.instances[random.choice(clear)], box=(*corner.tolist(), *size)))
    shape = (len(instances), len(labels.keypoint_names))
    return Labels(labels.keypoint_names, instances, np.full((*shape, 2), np.nan), np.ones(shape, bool))


def _radii(labels: Labels, anchor: str | None) -> np.ndarray:
    return np.nanmax(np.linalg.norm(labels.keypoints - anchors_of(labels, anchor)[:, None], axis=-1), axis=1)


def tile_labels(labels: Labels, detection: Detection, sizes: Mapping[ImageRef, Size], tile: Size) -> Labels:
    """Return an instance for each tile. Its box is the tile, and its keypoints are the anchors, then the unique parts.

    Each animal and each unique part in the `labels` gets a tile, whose height and width in source pixels are `tile`.
    As many again lie anywhere in the frame, so that the detector sees the empty arena too, and a frame without an
    animal gets one. `sizes` has each image's height and width. A tile that may show an animal without points is left
    out.
    """
    unique = labels.take(np.flatnonzero(np.array(labels.individuals) == UNIQUE)).with_keypoints(detection.unique_parts)
    animals = with_points(labels.with_keypoints([n for n in labels.keypoint_names if n not in detection.unique_parts]))
    by_image, unique_rows, anchors = (
        rows_by_image(animals),
        rows_by_image(unique),
        anchors_of(animals, detection.anchor),
    )
    most, random = max(map(len, by_image.values())), np.random.default_rng(0)
    names = [f"anchor {number}" for number in range(most)] + detection.unique_parts
    is_bare = np.asarray(labels.hidden.all(axis=1))
    firsts = {
        each.image: each for each, bare in zip(labels.instances, is_bare, strict=True) if bare or each.image in by_image
    }
    instances, keypoints, hidden = [], [], []
    for image, first in firsts.items():
        points, is_absent, rows = np.full((len(names), 2), np.nan), np.zeros(len(names), bool), by_image.get(image, [])
        points[: len(rows)] = anchors[rows]
        for row in unique_rows.get(image, []):
            points[most:], is_absent[most:] = unique.keypoints[row], unique.hidden[row]
        for corner in _corners(points[np.isfinite(points[:, 0])], sizes[image], tile, random):
            if any(_overlap(box, corner, tile) for box in first.unposed):
                continue
            is_outside = ((points < corner) | (points > np.add(corner, tile[::-1]))).any(axis=1)
            instances.append(Instance(image, first.origin, box=(*corner, *tile)))
            keypoints.append(points)
            hidden.append(is_absent | is_outside)
    if not instances:
        raise InputError(
            "Every labelled image has an animal without points close by, so the detector would learn to overlook "
            f"animals: {some_of(by_image, 3)}. Label all the animals in some of the images."
        )
    return Labels(names, instances, np.array(keypoints), np.array(hidden))


def _overlap(box: tuple[float, ...] | None, corner: tuple[int, ...], tile: Size) -> bool:
    """Return whether an animal in this `box` (x, y, h, w), or anywhere without one, may show in a tile."""
    if box is None:
        return True
    (x, y, h, w), (left, top) = box, corner
    return left - w < x < left + tile[1] and top - h < y < top + tile[0]


def _corners(points: np.ndarray, size: Size, tile: Size, random: np.random.Generator) -> list[tuple[int, ...]]:
    """Return the x and y of tiles near the (N, 2) `points`, and of N others. A small frame has only one or a few."""
    sides = np.array(tile[::-1])
    rooms, steps = size[::-1] - sides, sides // 4
    axes = (
        np.linspace(0, room, room // step + 1) if room >= step else [room / 2]
        for room, step in zip(rooms, steps, strict=True)
    )
    grid = np.array(list(product(*axes)))
    wanted = points - sides / 2 + random.uniform(-steps, steps, points.shape)
    near = np.linalg.norm(wanted[:, None] - grid, axis=-1).argmin(axis=1)
    chosen = np.unique([*near, *random.integers(len(grid), size=max(1, len(points)))])
    return list(map(tuple, grid[chosen].round().astype(int).tolist()))
