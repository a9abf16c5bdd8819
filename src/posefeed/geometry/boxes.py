"""Boxes, as (..., 4) arrays of x, y, h, w in source pixels. A blank box is all NaN."""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True, kw_only=True)
class BoxRule:
    """How a box is made around an animal's points.

    Attributes:
        size: A fixed height and width in source pixels. If it is given, the other attributes are not used.
        ratio: The box's size as a multiple of the points' extent.
        square: Use the longer extent for both sides.
        minimum: The least length of a side, in source pixels.
    """

    size: tuple[float, float] | None = None
    ratio: float = 1.5
    square: bool = True
    minimum: float = 32

    @classmethod
    def like(cls, boxes: np.ndarray, points: np.ndarray) -> Self:
        """Return the rule that comes closest to making these (N, 4) `boxes` around their (N, K, 2) `points`."""
        sizes = boxes[:, 2:]
        if np.ptp(sizes, axis=0).max() <= 1:
            return cls(size=(float(sizes[0, 0]), float(sizes[0, 1])))
        square = bool(np.ptp(sizes, axis=1).max() <= 1)
        extents = cls(ratio=1, square=square, minimum=1).around(points)[:, 2:]
        return cls(ratio=float(np.nanmedian(sizes / extents)), square=square, minimum=float(sizes.min()))

    def around(self, points: np.ndarray) -> np.ndarray:
        """Return (..., 4) boxes around (..., K, 2) `points` in source pixels. Missing points are ignored."""
        low, high = np.fmin.reduce(points, axis=-2), np.fmax.reduce(points, axis=-2)
        extents = (high - low)[..., ::-1]
        sizes = extents.max(axis=-1, keepdims=True).repeat(2, axis=-1) if self.square else extents
        sizes = np.maximum(self.ratio * sizes, self.minimum) if self.size is None else self.size + 0 * sizes
        return np.concatenate([(low + high - sizes[..., ::-1] + 1) / 2, sizes], axis=-1)


def whole_pixels(boxes: np.ndarray) -> np.ndarray:
    """Return the regions that are cut for (..., 4) `boxes`: each number rounded, and at least one pixel each way."""
    regions = np.floor(boxes + 0.5)
    regions[..., 2:] = np.maximum(regions[..., 2:], 1)
    return regions


def boxes_around(points: np.ndarray, *, margin: float = 0.25, minimum: float = 0) -> np.ndarray:
    """Return (..., 4) squares around (..., K, 2) `points` in source pixels. Missing points are ignored.

    A square is larger than the points' extent by the fraction `margin`, and its side is at least `minimum` pixels.
    """
    return BoxRule(ratio=1 + margin, minimum=minimum).around(points)


def resized(boxes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return (..., 4) boxes with the centres of `boxes`, and the (..., 2) heights and widths in `sizes`."""
    return np.concatenate([boxes[..., :2] + (boxes[..., 2:] - sizes)[..., ::-1] / 2, sizes], axis=-1)


def jittered(boxes: np.ndarray, amount: float, random: np.random.Generator) -> np.ndarray:
    """Return the (N, 4) `boxes`, each scaled and shifted by up to `amount` of its size, as drawn from `random`."""
    scales, shifts = np.hsplit(random.uniform(-amount, amount, (len(boxes), 3)), [1])
    moved = resized(boxes, boxes[:, 2:] * (1 + scales))
    moved[:, :2] += shifts * boxes[:, [3, 2]]
    return moved


def jitter_reach(boxes: np.ndarray, amount: float) -> np.ndarray:
    """Return boxes that hold whatever `jittered` makes of these (..., 4) `boxes` with this `amount`, after rounding."""
    return resized(boxes, boxes[:, 2:] * (1 + 3 * amount) + 6)
