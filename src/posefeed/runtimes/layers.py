"""Forms of timm's layers that compute the same, and that OpenVINO runs faster."""

from copy import deepcopy

from timm.layers import LayerNorm2d
from torch import Tensor, nn


class ChannelNorm(nn.Module):
    """The layer `norm`, without moving the channels last and back. That would take a third of a ConvNeXt's time."""

    def __init__(self, norm: LayerNorm2d) -> None:
        super().__init__()
        self.norm = norm

    def forward(self, maps: Tensor) -> Tensor:
        """Normalise each cell of the (N, C, h, w) `maps` over its channels."""
        maps = maps - maps.mean(1, keepdim=True)
        variance = (maps * maps).sum(1, keepdim=True) / maps.shape[1]
        return (
            maps * (variance + self.norm.eps).rsqrt() * self.norm.weight[:, None, None] + self.norm.bias[:, None, None]
        )


def with_faster_layers(model: nn.Module) -> nn.Module:
    """Return a copy of `model` in which those forms take the place of timm's."""
    model = deepcopy(model)
    for name, layer in list(model.named_modules()):
        if type(layer) is LayerNorm2d and layer.elementwise_affine:
            model.set_submodule(name, ChannelNorm(layer))
    return model
