"""Judging the points that a model is unsure of.

Such a point may be on something else, such as a corner of the arena, and lie as still there as a right one would. Its
own track cannot tell, so it is held against those points of its animal that the model is sure of.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np

SURE = 0.5  # With less confidence, a point is likelier to be wrong than right.
_LONG = 10  # Rows.
_OFF_THE_BODY = 1.5  # Times the point's usual span.


def stays_below(confidence: np.ndarray, least: float) -> np.ndarray:
    """Return where the (T, N) `confidence` is below the `least`, but for dips that last for ten rows or fewer."""
    is_low = confidence < least
    return is_low & (count_nearby(is_low, _LONG) > _LONG)


def count_nearby(flags: np.ndarray, rows: int) -> np.ndarray:
    """Return how many of the (T, N) `flags` are set within so many `rows`, at most 127. The ends are mirrored."""
    padded = np.pad(flags.astype(np.uint8), [(rows, rows), (0, 0)], mode="reflect")
    return reduce(np.add, (padded[shift : shift + len(flags)] for shift in range(2 * rows + 1)))


@dataclass(frozen=True)
class Bodies:
    """How far N tracks lie from the rest of their animals. Places are complex numbers, x + iy, in pixels.

    Attributes:
        animals: The (K,) tracks of each animal, in each view.
        spans: (N,) the usual distance from a sure point to the far corner of its body's box, or NaN if it is unknown.
        haunts: (2, N) the least and the greatest corner of the box around all the places that the animal was seen in.
    """

    animals: Sequence[np.ndarray]
    spans: np.ndarray
    haunts: np.ndarray

    @classmethod
    def fit(cls, animals: Sequence[np.ndarray], places: np.ndarray, confidence: np.ndarray) -> Self:
        """Measure the `animals` on (T, N) `places`, NaN where there is no sighting, and their `confidence`."""
        is_sure = confidence >= SURE
        spans = np.where(is_sure, _to_far_corner(places, _boxes(animals, places, is_sure)), 0)
        usual = [np.quantile(each[each > 0], 0.9) if (each > 0).any() else np.nan for each in spans.T]
        corners = _boxes(animals, places, np.isfinite(places)).reshape(-1, places.shape[1])
        return cls(animals, np.array(usual), _box(corners, axis=0))

    def are_astray(self, places: np.ndarray, confidence: np.ndarray) -> np.ndarray:
        """Return which of the (T, N) `places` lie well away from all the sure points of their animal."""
        least, most = _boxes(self.animals, places, confidence >= SURE)
        nearest = places.real.clip(least.real, most.real) + 1j * places.imag.clip(least.imag, most.imag)
        return np.abs(places - nearest) > _OFF_THE_BODY * self.spans

    def doubt(self, places: np.ndarray, confidence: np.ndarray) -> np.ndarray:
        """Return the (T, N) variance along one axis that `places` gain where their `confidence` is low for long.

        If such a point is wrong, the right place may be anywhere on the body, or wherever the animal goes if none of
        its points is sure.
        """
        bodies = _boxes(self.animals, places, confidence >= SURE)
        span = _to_far_corner(places, np.where(np.isnan(bodies), self.haunts[:, None], bodies))
        span = np.fmax(span, np.nan_to_num(self.spans))
        return np.where(stays_below(confidence, SURE), (1 - confidence) * span**2 / 2, 0)


def _boxes(animals: Sequence[np.ndarray], places: np.ndarray, is_used: np.ndarray) -> np.ndarray:
    """Return the (2, T, N) corners of the box around the used `places` of each track's animal, NaN if it has none."""
    used, boxes = np.where(is_used, places, complex(np.nan, np.nan)), np.empty((2, *places.shape), complex)
    for tracks in animals:
        boxes[..., tracks] = _box(used[:, tracks], axis=1)[..., None]
    return boxes


def _box(places: np.ndarray, axis: int) -> np.ndarray:
    return np.array([end.reduce(places.real, axis) + 1j * end.reduce(places.imag, axis) for end in (np.fmin, np.fmax)])


def _to_far_corner(places: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    offsets = boxes - places
    return np.hypot(np.abs(offsets.real).max(axis=0), np.abs(offsets.imag).max(axis=0))
