"""The detector's training samples: square parts of the labelled frames, each with all the anchors in it."""

from collections.abc import Mapping
from itertools import product

import numpy as np

from posefeed.data.animals import anchors_of, rows_by_image
from posefeed.formats.images import ImageRef
from posefeed.formats.labels import Instance, Labels
from posefeed.geometry.spaces import Size


def tile_labels(animals: Labels, anchor: str, unique: Labels, sizes: Mapping[ImageRef, Size], side: int) -> Labels:
    """Return an instance for each tile. Its box is the tile, and its keypoints are the anchors, then the unique parts.

    Each animal and each unique part gets a tile. As many again lie anywhere in the frame, so that the detector sees the
    empty arena too.

    Args:
        animals: The labelled animals.
        anchor: The keypoint that is looked for.
        unique: An instance for each image whose unique body parts are labelled, with only those keypoints.
        sizes: The height and width of each image.
        side: The side of a tile, in source pixels.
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
            is_outside = ((points < corner) | (points > np.add(corner, side))).any(axis=1)
            instances.append(Instance(image, animals.instances[rows[0]].origin, box=(*corner, side, side)))
            keypoints.append(points)
            hidden.append(is_absent | is_outside)
    return Labels(names, instances, np.array(keypoints), np.array(hidden))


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
