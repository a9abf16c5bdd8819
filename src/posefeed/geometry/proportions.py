"""A body's size and proportions, and how far a point lies from where those allow it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

_PARTNERS, _FEWEST_POSES = 3, 8
_SLACK = 0.1  # Of the body's size, beyond the usual range of a distance.
_MOST_RESCALED = 1.4


def extents(poses: np.ndarray) -> np.ndarray:
    """Return the (N,) diagonals of the boxes around (N, K, 2 or 3) `poses`, NaN for one without points."""
    return np.linalg.norm(np.fmax.reduce(poses, axis=1) - np.fmin.reduce(poses, axis=1), axis=-1)


def median_of(values: np.ndarray) -> float:
    """Return the median of the finite `values`, or 0 if there are none."""
    return float(np.median(values[np.isfinite(values)])) if np.isfinite(values).any() else 0


@dataclass(frozen=True)
class Proportions:
    """The distances from each of K keypoints to the few others from which it keeps the steadiest ones.

    It holds plain lists, so that it can be stored as JSON.

    Attributes:
        size: The usual extent of a pose, in the points' unit.
        partners: (K, P) the numbers of those others. A keypoint that has too few is its own partner.
        ranges: (K, P, 3) the least, the median and the greatest distance that is usual.
    """

    size: float
    partners: list[list[int]]
    ranges: list[list[list[float]]]

    @classmethod
    def fit(cls, poses: np.ndarray, outliers: float) -> Self:
        """Measure (N, K, 2 or 3) `poses`. This share of `outliers` is left out at each end of a range."""
        count, sample = poses.shape[1], poses[:: len(poses) * poses.shape[1] ** 2 // 10**6 + 1]
        distances = pd.DataFrame(np.linalg.norm(sample[:, :, None] - sample[:, None], axis=-1).reshape(-1, count**2))
        distances.loc[:, distances.count() < _FEWEST_POSES] = np.nan
        ranges = distances.quantile([outliers, 0.5, 1 - outliers]).to_numpy().T.reshape(count, count, 3)
        widths, own = ranges[..., 2] - ranges[..., 0] + np.diag([np.nan] * count), np.arange(count)[:, None]
        partners = np.argsort(widths, axis=1)[:, :_PARTNERS]
        partners = np.where(np.isnan(widths[own, partners]), own, partners)
        return cls(median_of(extents(poses)), partners.tolist(), np.nan_to_num(ranges[own, partners]).round(4).tolist())

    def like(self, poses: np.ndarray) -> Self:
        """Return it scaled a little towards (N, K, 2) `poses`, since animals and cameras differ."""
        with np.errstate(invalid="ignore", divide="ignore"):
            ratio = median_of(self._distances(poses) / np.array(self.ranges)[..., 1]) or 1
        scale = float(np.clip(ratio, 1 / _MOST_RESCALED, _MOST_RESCALED))
        return type(self)(scale * self.size, self.partners, (scale * np.array(self.ranges)).tolist())

    def excess(self, poses: np.ndarray) -> np.ndarray:
        """Return (N, K) how far each point of `poses` is outside most of its ranges, or NaN if it has no partner."""
        distances, (least, _, most) = self._distances(poses), np.moveaxis(np.array(self.ranges), -1, 0)
        beyond = np.sort(np.maximum(distances - most, least - distances) - _SLACK * self.size, axis=-1)
        middle = (np.isfinite(beyond).sum(axis=-1, keepdims=True) - 1).clip(0) // 2
        return np.take_along_axis(beyond, middle, axis=-1)[..., 0].clip(0)

    def _distances(self, poses: np.ndarray) -> np.ndarray:
        is_own = np.equal(self.partners, np.arange(poses.shape[1])[:, None])
        return np.where(is_own, np.nan, np.linalg.norm(poses[:, :, None] - poses[:, self.partners], axis=-1))
