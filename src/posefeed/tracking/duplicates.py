"""Noticing a second pose on an animal that already has one."""

import numpy as np

from posefeed.tracking.chains import Poses

_ON_THE_BODY = 1 / 16  # Of an animal's size.
_SHARE = 0.8  # Of its points.
_PAIRS_AT_ONCE = 256


def are_duplicates(poses: Poses, size: float) -> np.ndarray:
    """Return (P,) whether each of the `poses` lies on a more confident one, for animals of this `size` in pixels.

    It does if most of its points are near some point of the other, so it may also be back to front.
    """
    points, found = poses.points.view(complex)[..., 0], np.zeros(len(poses.frames), bool)
    is_known = np.isfinite(points)
    centres = np.where(is_known, points, 0).sum(axis=1) / is_known.sum(axis=1)
    for shift in range(1, np.unique(poses.frames, return_counts=True)[1].max(initial=0)):
        is_near = (poses.frames[shift:] == poses.frames[:-shift]) & (abs(centres[shift:] - centres[:-shift]) < size / 2)
        near = np.flatnonzero(is_near)
        for first in np.split(near, range(_PAIRS_AT_ONCE, len(near), _PAIRS_AT_ONCE)):
            is_weaker = poses.confidence[first] < poses.confidence[first + shift]
            weaker, stronger = first + shift * ~is_weaker, first + shift * is_weaker
            lies_on = (abs(points[weaker, :, None] - points[stronger, None]) < _ON_THE_BODY * size).any(axis=2)
            found[weaker[lies_on.sum(axis=1) >= _SHARE * is_known[weaker].sum(axis=1)]] = True
    return found
