"""What one view of a point says about another: each lies on a line that the other decides.

The lines are those of distant cameras, and are fitted to the tracks themselves, so no calibration is needed. Places
are complex numbers, x + iy, in pixels.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

_FEWEST_PAIRS = 30
_CONFIDENT = 0.5
_LEAST_SPREAD = 1.0
_CLEARER_BY = 3  # The points must scatter this many times further along the lines than across them.
_TOLERATED, _FALLOFF = 4, 2.5  # Beyond this many spreads from its line, a candidate's fit falls with this power.
_UNSURE_FIT = 0.25  # The fit of every candidate, as far as the other view is sure of nothing.
_DOUBT = 0.05  # What is left of a candidate's weight when the other view is sure that it is wrong.


@dataclass(frozen=True)
class ViewPair:
    """Two views, in which the places p and q of one point satisfy `normal` · (p, q) = `offset`.

    Attributes:
        columns: (2, P) the tracks that show each of P points in the two views.
        normal: (2,) the weights of p and q, as complex numbers. Together they have the length 1.
        offset: In pixels.
        spread: The standard deviation in pixels with which confident points miss the equation.
    """

    columns: np.ndarray
    normal: np.ndarray
    offset: float
    spread: float

    @classmethod
    def fit(cls, columns: np.ndarray, places: np.ndarray, confidence: np.ndarray) -> Self | None:
        """Fit the equation, or return None if the points do not show one.

        Args:
            columns: (2, P) the tracks that show each point in the two views.
            places: (T, N) sightings, NaN where there is none.
            confidence: (T, N), from 0 to 1.
        """
        pairs = places[:, columns.T][(confidence[:, columns.T] > _CONFIDENT).all(axis=-1)]
        if len(pairs) < _FEWEST_PAIRS:
            return None
        values, weights = np.ascontiguousarray(pairs, complex).view(float), np.ones(len(pairs))
        for _ in range(10):
            centre = np.average(values, axis=0, weights=weights)
            variances, axes = np.linalg.eigh(np.cov(values.T, aweights=weights))
            misses = np.abs((values - centre) @ axes[:, 0])
            spread = max(1.4826 * float(np.median(misses)), _LEAST_SPREAD)
            weights = 1 / (1 + (misses / (2 * spread)) ** 2) ** 2
        if variances[1] < (_CLEARER_BY * spread) ** 2:
            return None
        return cls(columns, axes[:, 0].copy().view(complex), float(centre @ axes[:, 0]), spread)

    def support(self, places: np.ndarray, confidence: np.ndarray) -> np.ndarray:
        """Return (T, 2, P, C) logarithms, at most 0, of how well each candidate suits those of the other view.

        Args:
            places: (T, N, C) candidates. They must be finite.
            confidence: (T, N, C), from 0 to 1. A view that is unsure has no say.
        """
        first, second = self._projected(places[:, self.columns]).swapaxes(0, 1)
        misses = (first[..., :, None] + second[..., None, :] - self.offset) / self.spread
        fits, weights = (1 + (misses / _TOLERATED) ** 2) ** -_FALLOFF, confidence[:, self.columns]
        agreed = np.stack([fits @ weights[:, 1, ..., None], fits.swapaxes(-1, -2) @ weights[:, 0, ..., None]], axis=1)
        others = weights[:, ::-1].sum(axis=-1, keepdims=True)
        return np.log(
            np.clip((agreed[..., 0] + np.maximum(1 - others, 0) * _UNSURE_FIT) / np.maximum(others, 1), _DOUBT, 1)
        )

    def reconcile(self, places: np.ndarray, variances: np.ndarray) -> None:
        """Move each pair of points towards their lines, in place. The less certain of the two moves further.

        Args:
            places: (T, N) estimates, NaN where there is none.
            variances: (T, N, 2) their variances along x and y in square pixels. They are lowered to match.
        """
        normal = np.stack([self.normal.real, self.normal.imag], axis=-1)[:, None]
        misses = self._projected(places[:, self.columns, None]).sum(axis=1)[..., 0] - self.offset
        shares = variances[:, self.columns] * normal
        total = (shares * normal).sum(axis=(1, 3)) + self.spread**2
        total += np.maximum(misses**2 - 9 * total, 0)  # A pair that is far apart has a wrong point, and says little.
        gains = np.nan_to_num(shares / total[:, None, :, None])
        places[:, self.columns] -= (gains[..., 0] + 1j * gains[..., 1]) * np.nan_to_num(misses)[:, None]
        variances[:, self.columns] -= gains * shares

    def _projected(self, places: np.ndarray) -> np.ndarray:
        """Return each view's term of the equation, for (T, 2, P, C) places."""
        return (places * self.normal.conj()[:, None, None]).real
