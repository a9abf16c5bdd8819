"""Making a ResNet cheaper, while keeping those of its pretrained weights that matter most."""

import torch
from timm.models.resnet import BasicBlock
from torch import nn

from posefeed.errors import InputError

_CHANNEL_STEP = 16  # A CPU's vector units work on this many channels at once.


def shrink(network: nn.Module, name: str, blocks: int | None, width: float) -> None:
    """Shorten and narrow a timm `network` in place. Its feature maps keep their shapes.

    Args:
        network: A ResNet-18 or ResNet-34.
        name: Its name, for the error if it is neither.
        blocks: Keep only the first so many blocks of each stage. None keeps them all.
        width: The share of the channels between each block's two convolutions that is kept.
    """
    stages = [
        each for each in network.children() if isinstance(each, nn.Sequential) and isinstance(each[0], BasicBlock)
    ]
    if not stages:
        raise InputError(
            f"model.blocks and model.width shrink a ResNet-18 or -34, and {name} is neither. Add model.blocks=null "
            "model.width=1."
        )
    for stage in stages:
        del stage[blocks or len(stage) :]
        for block in stage if width < 1 else ():
            _narrow(block, width)


@torch.no_grad()
def _narrow(block: BasicBlock, width: float) -> None:
    first, norm, second = block.conv1, block.bn1, block.conv2
    count = min(first.out_channels, _CHANNEL_STEP * max(1, round(width * first.out_channels / _CHANNEL_STEP)))
    influence = (norm.weight.abs() + norm.bias).relu() * second.weight.square().sum(dim=(0, 2, 3)).sqrt()
    kept = influence.topk(count).indices
    first.weight, second.weight = nn.Parameter(first.weight[kept]), nn.Parameter(second.weight[:, kept])
    norm.weight, norm.bias = nn.Parameter(norm.weight[kept]), nn.Parameter(norm.bias[kept])
    norm.running_mean, norm.running_var = norm.running_mean[kept], norm.running_var[kept]
    first.out_channels = norm.num_features = second.in_channels = count
