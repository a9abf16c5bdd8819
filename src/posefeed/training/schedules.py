"""Learning-rate schedules, stepped with the optimiser, and how many steps there are by default."""

import math
from typing import Annotated

from pydantic import Field
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

Fraction = Annotated[float, Field(ge=0, le=1)]

_FEWEST_FRAMES = 36  # Fewer frames than this need no fewer steps: the decoder still starts from nothing.


def default_steps(labelled_frames: int, scale: float) -> int:
    """Return `scale` times the square root of `labelled_frames`. More frames need more steps, but fewer epochs."""
    return max(1, round(scale * math.sqrt(max(labelled_frames, _FEWEST_FRAMES))))


def one_cycle(optimizer: Optimizer, total_steps: int, warmup: Fraction = 0.1) -> LambdaLR:
    """Raise the rate of `optimizer` in a line over the `warmup` share of `total_steps`, then lower it by a cosine."""
    rising = math.ceil(warmup * total_steps)

    def factor(step: int) -> float:
        if step < rising:
            return (step + 1) / rising
        return 0.5 * (1 + math.cos(math.pi * (step - rising) / max(total_steps - rising, 1)))

    return LambdaLR(optimizer, factor)


def multi_step(optimizer: Optimizer, total_steps: int, milestones: list[Fraction], gamma: float) -> LambdaLR:
    """Multiply the rate of `optimizer` by `gamma` at each of the `milestones`, which are shares of `total_steps`."""
    return LambdaLR(optimizer, lambda step: gamma ** sum(step >= milestone * total_steps for milestone in milestones))


def constant(optimizer: Optimizer) -> LambdaLR:
    """Leave the rate of `optimizer` as it is."""
    return LambdaLR(optimizer, lambda _: 1.0)
