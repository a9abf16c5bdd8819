"""The losses of a run, each with its weight over time."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from posefeed.models.protocols import VideoLoss


@dataclass(frozen=True)
class WeightedLoss:
    """The weight rises in a line from 0, between the two fractions of the steps in `ramp`."""

    loss: Any  # A `Loss`, a `VideoLoss`, or both.
    weight: float
    ramp: tuple[float, float] = (0, 0)

    @property
    def needs_video(self) -> bool:
        return isinstance(self.loss, VideoLoss) and not callable(self.loss)

    def first_step(self, total_steps: int) -> int:
        return math.floor(self.ramp[0] * total_steps)

    def weight_at(self, step: int, total_steps: int) -> float:
        first = self.first_step(total_steps)
        return self.weight * min(1, max(0, step + 1 - first) / max(1, self.ramp[1] * total_steps - first))


def first_video_step(terms: Iterable[WeightedLoss], total_steps: int) -> int:
    """Before it, no loss would count a window, so none is read."""
    return min((term.first_step(total_steps) for term in terms if term.needs_video), default=total_steps)
