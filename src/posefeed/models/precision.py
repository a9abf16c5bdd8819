"""Keeping the layers that half precision would harm in float32, while the rest of a model on a GPU has mixed precision.

Rounding the first convolution's filters moves points by pixels. Rounding a head's output makes neighbouring cells tie.
"""

from functools import partial

import torch
from torch import Tensor, nn


def keep_in_float32(*layers: nn.Module) -> None:
    """Make these `layers`, which each take one tensor, compute in float32 on a GPU. Their weights keep their names."""
    for layer in layers:
        layer.forward = partial(_in_float32, layer)


def first_convolution(network: nn.Module) -> list[nn.Conv2d]:
    """Return the convolution of `network` that sees the frames in a list, which is empty if it has none."""
    return [layer for layer in network.modules() if isinstance(layer, nn.Conv2d)][:1]


def _in_float32(layer: nn.Module, maps: Tensor) -> Tensor:
    if not maps.is_cuda:
        return type(layer).forward(layer, maps)
    with torch.autocast("cuda", enabled=False):
        return type(layer).forward(layer, maps.float())
