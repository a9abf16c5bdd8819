"""A filter that steadies poses without looking ahead."""

from dataclasses import dataclass, field

import numpy as np

from posefeed.errors import InputError

_SPEED_CUTOFF = 0.1  # Cycles per frame.


@dataclass
class OneEuroFilter:
    """The 1€ filter of Casiez, Roussel and Vogel (2012). It smooths a point at rest much, and a fast one hardly at all.

    Attributes:
        min_cutoff: The cutoff frequency at rest, in cycles per frame. A lower one leaves less jitter.
        beta: How much the cutoff rises for each pixel per frame of speed. A higher one leaves less lag.
    """

    min_cutoff: float = 0.03
    beta: float = 0.05
    _last: tuple[int, np.ndarray, np.ndarray] | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        if not (self.min_cutoff > 0 and self.beta >= 0):
            raise InputError(f"A filter needs a min_cutoff above 0 and a beta of at least 0, but is {self}.")

    def __call__(self, frame: int, points: np.ndarray) -> np.ndarray:
        """Return the steadied form of the (..., 2) `points` of the next `frame`. A missing point starts afresh."""
        steady, velocity = points.copy(), np.zeros_like(points)
        if self._last and frame > self._last[0]:
            steps, before, old = frame - self._last[0], *self._last[1:]
            added = [(0, len(points) - len(before))] + [(0, 0)] * (points.ndim - 1)  # The rows of new animals.
            before, old = np.pad(before, added, constant_values=np.nan), np.pad(old, added)
            before = np.where(np.isnan(before), points, before)
            velocity = np.nan_to_num(old + _share(_SPEED_CUTOFF, steps) * ((points - before) / steps - old))
            cutoff = self.min_cutoff + self.beta * np.linalg.norm(velocity, axis=-1, keepdims=True)
            steady = before + _share(cutoff, steps) * (points - before)
        self._last = frame, steady.copy(), velocity
        return steady


def _share(cutoff: float | np.ndarray, steps: int) -> float | np.ndarray:
    """Return the weight of a new value in a low-pass filter with this `cutoff`, after so many `steps`."""
    return 1 / (1 + 1 / (2 * np.pi * cutoff * steps))
