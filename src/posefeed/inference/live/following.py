"""Keeping a crop on one animal, from its pose in the frame before."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from posefeed.geometry.boxes import BoxRule, whole_pixels
from posefeed.inference.poses import Poses
from posefeed.tracking.motion import common_shift

_SURE = 0.3  # A point with this confidence steers the crop, ...
_LEAST_SHARE = 0.25  # ... and with a smaller share of such points, the animal is lost.
_SEARCH_SCALES = 1, 1 / 2, 1 / 4  # Of the frame's shorter side.


class Follower:
    """Gives the region to show a model of crops in each frame, and is then told the pose that was found there.

    Args:
        rule: How the model's training boxes were made.
        predict: Returns the model's (N, K, 2) poses in N regions of an image.
        detect: Returns a model of whole frames' (1, K, 2) poses in a list of one image. Without it, a lost animal is
            searched for in windows all over the frame, which takes many times as long as one frame otherwise does.
        first: The first frame's box as x, y, h, w, if it is known.
    """

    def __init__(
        self,
        rule: BoxRule,
        predict: Callable[[np.ndarray, np.ndarray], Poses],
        detect: Callable[[list[np.ndarray]], Poses] | None,
        first: Sequence[float] | None,
    ) -> None:
        self._rule, self._predict, self._detect = rule, predict, detect
        self._box = None if first is None else np.array(first, float)
        self._pose: np.ndarray | None = None
        self._size = rule.size

    def region(self, image: np.ndarray) -> np.ndarray:
        """Return the x, y, h and w in whole pixels of the next (H, W, 3) `image` that should hold the animal."""
        return whole_pixels(self._find(image) if self._box is None else self._box)

    def update(self, pose: Poses) -> None:
        """Move the crop to a (K, 2) `pose`. A point that is unsure keeps its place on the body."""
        is_sure = pose.confidence >= _SURE
        if is_sure.mean() < _LEAST_SHARE:
            self._box = self._pose = None
            return
        points = np.where(is_sure[:, None], pose.keypoints, np.nan)
        if self._pose is not None:
            points = np.where(is_sure[:, None], points, self._pose + common_shift((points - self._pose)[None]))
        self._pose, self._box = points, self._rule.around(points)
        self._size = self._box[2], self._box[3]

    def _find(self, image: np.ndarray) -> np.ndarray:
        if self._detect:
            return self._around(self._detect([image])[0])
        sizes = [self._size] if self._size else [(scale * min(image.shape[:2]),) * 2 for scale in _SEARCH_SCALES]
        windows = np.array([[x, y, h, w] for h, w in sizes for y, x in product(*map(_starts, image.shape, (h, w)))])
        poses = self._predict(image, whole_pixels(windows))
        box = self._around(poses[poses.confidence.mean(axis=1).argmax()])
        return self._around(self._predict(image, whole_pixels(box[None]))[0])  # A window may have cut the animal.

    def _around(self, pose: Poses) -> np.ndarray:
        return self._rule.around(pose.keypoints[pose.confidence >= min(_SURE, np.median(pose.confidence))])


def _starts(length: int, window: float) -> np.ndarray:
    """Return where windows begin that overlap by half or more, and cover this `length`."""
    return np.linspace(0, max(length - window, 0), max(1, int(np.ceil(2 * length / window)) - 1))
