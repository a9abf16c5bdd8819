"""The losses of a run, each with its weight over time."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from torch import nn

from posefeed.models.forward import staged
from posefeed.models.protocols import VideoLoss


@dataclass(frozen=True)
class WeightedLoss:
    """A loss with its weight over time.

    Attributes:
        loss: A `Loss`, a `VideoLoss`, or both.
        weight: Its full weight.
        ramp: Two fractions of the run's steps, between which the weight rises in a line from 0.
    """

    loss: Any
    weight: float
    ramp: tuple[float, float] = (0, 0)

    @property
    def uses_labels(self) -> bool:
        """Whether it is called on labelled frames. Every `nn.Module` is callable, even one without a `forward`."""
        return (
            type(self.loss).forward is not nn.Module.forward
            if isinstance(self.loss, nn.Module)
            else callable(self.loss)
        )

    @property
    def needs_video(self) -> bool:
        """Whether windows of unlabelled video are read for it. A loss that can do without sets `needs_video` false."""
        return isinstance(self.loss, VideoLoss) and getattr(self.loss, "needs_video", True)

    def first_step(self, total_steps: int) -> int:
        """Return the first step, out of `total_steps`, at which its weight is above 0."""
        return math.floor(self.ramp[0] * total_steps)

    def weight_at(self, step: int, total_steps: int) -> float:
        """Return its weight at `step`, counted from 0, out of `total_steps`."""
        first = self.first_step(total_steps)
        return self.weight * min(1, max(0, step + 1 - first) / max(1, self.ramp[1] * total_steps - first))


def needs_views(model: nn.Module, losses: Iterable[WeightedLoss]) -> bool:
    """Return whether the `model` or one of the `losses` compares views, so that batches must hold whole moments."""
    return staged(model).num_views > 1 or any(getattr(each.loss, "needs_views", False) for each in losses)


def first_video_step(terms: Iterable[WeightedLoss], total_steps: int) -> int:
    """Return the first step, out of `total_steps`, at which one of the losses in `terms` needs video."""
    return min((term.first_step(total_steps) for term in terms if term.needs_video), default=total_steps)
