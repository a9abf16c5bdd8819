"""Boxes, as (..., 4) arrays of x, y, h, w in source pixels. A blank box is all NaN."""

import numpy as np


def whole_pixels(boxes: np.ndarray) -> np.ndarray:
    """The regions that are cut for these boxes: each number rounded, and at least one pixel each way."""
    regions = np.floor(boxes + 0.5)
    regions[..., 2:] = np.maximum(regions[..., 2:], 1)
    return regions


def boxes_around(points: np.ndarray, *, margin: float = 0.25, minimum: float = 0) -> np.ndarray:
    """Squares around (..., K, 2) points, larger than their extent by `margin`. Missing points are passed over."""
    low, high = np.fmin.reduce(points, axis=-2), np.fmax.reduce(points, axis=-2)
    side = np.maximum((high - low).max(axis=-1, keepdims=True) * (1 + margin), minimum)
    return np.concatenate([(low + high - side + 1) / 2, side, side], axis=-1)
