"""Signs of trouble in tracks that have no labels: points that are unsure, and points that jump."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from posefeed.geometry.variety import worst_apart
from posefeed.tracks import PoseTracks

_OF_THE_ANIMAL, _OF_A_STEP, _LEAST_JUMP = 0.15, 10, 5
_SAMPLE = 2000  # Frames.


@dataclass(frozen=True)
class Quality:
    """Where the tracks of A animals with K keypoints, in T frames, may be wrong.

    Attributes:
        confidence: (T,) the mean of each frame, with 0 for an absent point.
        is_unsure: (T, A, K), true where a point is absent or has little confidence.
        is_jump: (T, A, K), true where a point has jumped since the frame before.
        max_jump: The step in pixels beyond which that is so.
    """

    confidence: np.ndarray
    is_unsure: np.ndarray
    is_jump: np.ndarray
    max_jump: float

    @classmethod
    def of(cls, tracks: PoseTracks, min_confidence: float, max_jump: float | None) -> Self:
        """Measure some tracks.

        Args:
            tracks: They are in memory.
            min_confidence: A point with less is unsure. A step between two such points is no jump: it may be hidden.
            max_jump: In pixels. None is 15% of the animal's size, or ten times its usual step if that is more.
        """
        confidence = np.nan_to_num(tracks.confidence)
        is_sure = confidence >= min_confidence
        steps = np.linalg.norm(np.diff(tracks.keypoints, axis=0, prepend=np.nan), axis=-1)
        if max_jump is None:
            sample = slice(None, None, -(-len(tracks) // _SAMPLE))
            points = np.where(is_sure[sample, ..., None], tracks.keypoints[sample], np.nan)
            sizes = (np.fmax.reduce(points, axis=2) - np.fmin.reduce(points, axis=2)).max(axis=-1)
            usual = steps[sample][is_sure[sample]]
            max_jump = max(_OF_THE_ANIMAL * _median(sizes), _OF_A_STEP * _median(usual), _LEAST_JUMP)
        # The animals of a tracker come and go, and one that is not there is not unsure.
        is_there = np.isfinite(tracks.keypoints).any(axis=(2, 3))
        is_there |= ~is_there.any(axis=1, keepdims=True) | (is_there.mean(axis=0) > 0.5)
        means = confidence.mean(axis=2).sum(axis=1) / is_there.sum(axis=1)
        is_jump = (steps > max_jump) & (is_sure | np.roll(is_sure, 1, axis=0))
        return cls(means, ~is_sure & is_there[..., None], is_jump, max_jump)

    @property
    def trouble(self) -> float:
        """The share of the points that are unsure, plus ten times the share that jump. Videos are ranked by it."""
        return float(self.is_unsure.mean() + 10 * self.is_jump.mean())

    def worst_rows(self, count: int) -> list[int]:
        """Return the rows of up to `count` poor moments that lie far apart, worst first."""
        return worst_apart(1 - self.confidence + 2 * self.is_jump.mean(axis=(1, 2)), count)


def _median(values: np.ndarray) -> float:
    return float(np.median(values[np.isfinite(values)])) if np.isfinite(values).any() else 0
