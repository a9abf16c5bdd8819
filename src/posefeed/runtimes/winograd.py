"""Wide 3x3 convolutions with a quarter of the multiplications, by Winograd's F(4x4, 3x3).

OpenVINO's direct float32 convolutions already run at a CPU's peak rate, so only less arithmetic is any faster. Each 6x6
tile is transformed, multiplied by the transformed kernel, and transformed back into 4x4 outputs.
"""

from collections import defaultdict
from copy import deepcopy

import torch
from torch import Tensor, nn

from posefeed.models.forward import staged

# The three transforms, for the interpolation points 0, 1, -1, 2, -2 and infinity.
_OF_INPUT = torch.tensor(
    [
        [4.0, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_OF_KERNEL = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_OF_OUTPUT = torch.tensor([[1.0, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])
_MOST_COST = 0.7  # Of the direct convolution's multiplications. The transforms also move memory.
_FEWEST_TILES = 9  # In a batch. With fewer, reading the larger kernel takes longer than the arithmetic saved.


class WinogradConv(nn.Module):
    """The convolution `conv`, for maps of one `height` and `width`. Each step is one matrix product."""

    def __init__(self, conv: nn.Conv2d, height: int, width: int) -> None:
        super().__init__()
        self.rows_in, self.rows_out = map(nn.Buffer, _transforms(height))
        self.columns_in, self.columns_out = map(nn.Buffer, _transforms(width))
        kernel = torch.einsum("ia,ocab,jb->ijco", _OF_KERNEL, conv.weight.detach(), _OF_KERNEL)
        self.kernel, self.bias = nn.Buffer(kernel.flatten(0, 1).contiguous()), conv.bias
        self._shape = height, width, conv.in_channels, conv.out_channels

    def forward(self, maps: Tensor) -> Tensor:
        """Convolve (N, C, height, width) `maps`."""
        height, width, inputs, outputs = self._shape
        down, across = -(-height // 4), -(-width // 4)
        x = self.rows_in @ maps.permute(0, 2, 3, 1).reshape(-1, height, width * inputs)
        x = self.columns_in @ x.reshape(-1, width, inputs)
        x = x.reshape(-1, 6, down, 6, across * inputs).permute(1, 3, 0, 2, 4).reshape(36, -1, inputs) @ self.kernel
        x = x.reshape(6, 6, -1, down, across * outputs).permute(2, 0, 3, 1, 4).reshape(-1, 6 * across, outputs)
        x = self.rows_out @ (self.columns_out @ x).reshape(-1, 6 * down, width * outputs)
        x = x.reshape(-1, height, width, outputs)
        return (x if self.bias is None else x + self.bias).permute(0, 3, 1, 2)


def with_winograd(model: nn.Module, frames: Tensor) -> nn.Module:
    """Return a copy of `model` for batches shaped as `frames`, with the convolutions replaced where that pays."""
    model, sizes = deepcopy(model), defaultdict(set)
    hooks = [
        layer.register_forward_pre_hook(lambda _, inputs, name=name: sizes[name].add(inputs[0].shape[-2:]))
        for name, layer in model.named_modules()
        if type(layer) is nn.Conv2d
    ]
    with torch.no_grad():
        staged(model).encode(frames)
    for hook in hooks:
        hook.remove()
    for name, (size, *others) in sizes.items():
        conv = model.get_submodule(name)
        if not others and isinstance(conv, nn.Conv2d) and _pays(conv, len(frames), *size):
            model.set_submodule(name, WinogradConv(conv, *size))
    return model


def _pays(conv: nn.Conv2d, batch: int, height: int, width: int) -> bool:
    is_plain = conv.stride == conv.padding == conv.dilation == (1, 1) and conv.padding_mode == "zeros"
    tiles, inputs, outputs = -(-height // 4) * -(-width // 4), conv.in_channels, conv.out_channels
    cost = 36 * tiles * inputs * outputs + tiles * (24 * height + 36 * width) * (inputs + outputs)
    direct = 9 * height * width * inputs * outputs
    is_cheaper = batch * tiles >= _FEWEST_TILES and cost < _MOST_COST * direct
    return is_plain and conv.kernel_size == (3, 3) and conv.groups == 1 and is_cheaper


def _transforms(length: int) -> tuple[Tensor, Tensor]:
    """Along one axis: (6 tiles, length) into the tiles' transforms, and (length, 6 tiles) back."""
    tiles = -(-length // 4)
    into, back = torch.zeros(6, tiles, 4 * tiles + 2), torch.zeros(4 * tiles, 6, tiles)
    for tile in range(tiles):
        into[:, tile, 4 * tile : 4 * tile + 6], back[4 * tile : 4 * tile + 4, :, tile] = _OF_INPUT, _OF_OUTPUT
    return into[..., 1 : length + 1].flatten(0, 1).contiguous(), back[:length].flatten(1).contiguous()
