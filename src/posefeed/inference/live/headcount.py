"""Following animals live when nobody has said how many there are."""

from collections import deque
from collections.abc import Callable

import numpy as np

from posefeed.tracking.tracker import Identify

_LASTING = 5  # Frames. A pose that is gone sooner is taken for a false one, ...
_AS_SURE = 0.25  # ... and so is one with under this share of the best pose's confidence.


class Headcount:
    """An `Identify` that adds a row for each further animal that appears. The others keep their rows.

    Args:
        follow: Returns what follows a given number of animals.
        count: The number of rows to begin with.
    """

    def __init__(self, follow: Callable[[int], Identify], count: int) -> None:
        self._follow, self._count, self._identify = follow, count, follow(count)
        self._recent: deque[int] = deque(maxlen=_LASTING)
        self._last_seen: dict[int, np.ndarray] = {}  # The latest pose in each row.

    def __call__(self, frame: int, found: np.ndarray) -> np.ndarray:
        """Return (A, K, 3) x, y and confidence, from a `frame`'s (D, K, 3) poses, best first and NaN after the last."""
        confidence = np.nan_to_num(found[..., 2]).mean(axis=1)
        self._recent.append(int((confidence > _AS_SURE * confidence.max(initial=0)).sum()))
        if (lasting := min(self._recent)) > self._count:
            self._count, self._identify = lasting, self._follow(lasting)
            if self._last_seen:  # The new tracker meets the known animals first, in the order of their rows.
                self._identify(frame - 1, np.stack([self._last_seen[row] for row in sorted(self._last_seen)]))
        poses = self._identify(frame, found)
        self._last_seen |= {row: pose.copy() for row, pose in enumerate(poses) if np.isfinite(pose).any()}
        return poses
