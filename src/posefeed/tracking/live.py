"""Keeping a known number of animals apart without looking ahead."""

import numpy as np
import scipy

from posefeed.tracking.motion import common_shift, pose_distance

_NEW_VELOCITY = 0.6  # The weight of the latest step in an animal's velocity.
_AS_SURE = 0.7  # A pose beyond an animal's reach is taken for it only with this share of its last confidence.
_MOST_COASTED = 5  # Frames for which a lost animal is taken to keep moving.
_NOISE, _REACH = 1 / 40, 1 / 2  # In crops: a point's usual error, and the farthest that an animal goes in a frame.


class LiveIdentities:
    """Follows `count` animals, each of which fits a square of `side` pixels. Call it with each frame in turn."""

    def __init__(self, count: int, keypoints: int, side: float) -> None:
        self._poses, self._velocity = np.zeros((count, keypoints, 2)), np.zeros((count, 2))
        self._seen, self._confidence, self._side = np.full(count, -np.inf), np.zeros(count), side
        self._assign = scipy.optimize.linear_sum_assignment  # SciPy loads it now, and not while a frame waits.

    def __call__(self, frame: int, found: np.ndarray) -> np.ndarray:
        """Return (count, K, 3) x, y and confidence, NaN if not found, from a `frame`'s (D, K, 3) poses, best first."""
        found, waited = self._plausible(found), frame - self._seen
        expected = self._poses + (self._velocity * np.minimum(waited, _MOST_COASTED)[:, None])[:, None]
        distances = pose_distance(expected[:, None], found[None, ..., :2], _NOISE * self._side) / self._side
        # An animal that has not been seen yet takes the best pose that no other can explain.
        is_new, confidence = np.isinf(waited)[:, None], np.nan_to_num(found[..., 2]).mean(axis=1)
        costs = np.where(is_new, 1 + np.arange(len(found)) / 100, np.log(distances / _REACH) / np.sqrt(waited)[:, None])
        is_allowed = (distances <= _REACH * waited[:, None]) | (confidence >= _AS_SURE * self._confidence[:, None])
        animals, places = self._assign(np.where(is_allowed, costs, 1e3))
        animals, places = animals[is_allowed[animals, places]], places[is_allowed[animals, places]]

        self._confidence[animals] = confidence[places]
        poses = found[places, :, :2]
        steps = common_shift(poses - self._poses[animals]) / waited[animals, None]
        self._velocity[animals] += _NEW_VELOCITY * (steps - self._velocity[animals])
        self._poses[animals], self._seen[animals] = poses, frame
        ordered = np.full((len(self._poses), *found.shape[1:]), np.nan, found.dtype)
        ordered[animals] = found[places]
        return ordered

    def _plausible(self, found: np.ndarray) -> np.ndarray:
        """Where there are more poses than animals, those that are far less sure than the best ones are false."""
        found = found[np.isfinite(found[..., 0]).any(axis=1)]
        confidence = np.nan_to_num(found[..., 2]).mean(axis=1)
        return found[confidence >= _AS_SURE * np.sort(confidence)[-len(self._poses) :].min(initial=1)]
