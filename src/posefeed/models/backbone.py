"""Any timm network as a source of feature maps."""

import difflib
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import try_to_load_from_cache
from timm.models import FeatureListNet
from timm.models.efficientnet import EfficientNetFeatures
from timm.models.mobilenetv3 import MobileNetV3Features
from timm.models.resnet import BasicBlock
from torch import Tensor, nn
from torch.nn.functional import pad

from posefeed.core.files import existing_file
from posefeed.errors import InputError, UnavailableError
from posefeed.geometry.spaces import Size
from posefeed.models.precision import first_convolution, keep_in_float32
from posefeed.pipelines.augment import MEAN, STD

_FINEST_STRIDE = 4
_CUT_ONLY_BY_GETTER = (EfficientNetFeatures, MobileNetV3Features)
_CHANNEL_STEP = 16  # A CPU's vector units work on this many channels at once.


class Backbone(nn.Module):
    """A timm network that returns its feature maps.

    Frames are padded below and to the right, to a size that the network takes.

    Args:
        name: The network's name in timm.
        image_size: The height and width of the frames.
        pretrained: Whether to start from timm's weights, or a file of weights to start from.
        max_stride: The stride of the coarsest map, in pixels of the frames. The finest has a stride of 4 or more.
        frozen_stride: Pretrained weights that lead to a map of this stride or less are not trained, which saves their
            backward pass. Their batch statistics still adapt.
        freeze_depthwise: Nor are pretrained depthwise convolutions trained. They have few weights, whose gradients take
            a third of a ConvNeXt's step on a CPU.
        lr_share: The share of the optimiser's rate at which the other weights learn.
        blocks: Keep only the first so many blocks in each stage of a ResNet. None keeps them all.
        width: The share of the channels inside each of those blocks that is kept.
        first_blocks: Keep only the network's very first stages, such as three blocks of a ViT.

    Attributes:
        channels: The number of channels in each map, finest first.
        padded_size: The height and width of the frames after padding.
    """

    def __init__(
        self,
        name: str,
        image_size: Size,
        *,
        pretrained: bool | Path,
        max_stride: int,
        frozen_stride: int,
        freeze_depthwise: bool = False,
        lr_share: float = 1,
        blocks: int | None = None,
        width: float = 1,
        first_blocks: bool = False,
    ) -> None:
        super().__init__()
        whole, trained_with = _untrained(name), timm.get_pretrained_cfg(name)
        all_strides = whole.feature_info.reduction()
        stages = [i for i, stride in enumerate(all_strides) if _FINEST_STRIDE <= stride <= max_stride]
        if first_blocks:
            indices = stages = stages or [0]
        else:
            stages = stages or [i for i, stride in enumerate(all_strides) if stride == all_strides[0]]
            # timm offers only some of a network's stages, such as a ViT's last three blocks, but counts them all.
            indices = [whole.feature_info.out_indices[stage] for stage in stages]
        options: dict[str, Any] = {"out_indices": indices}
        if isinstance(whole, _CUT_ONLY_BY_GETTER):
            options["feature_cls"] = "getter"
        # Other networks, such as HRNet, run their coarse stages whatever is asked for.
        is_cut = isinstance(whole, (FeatureListNet, *_CUT_ONLY_BY_GETTER)) and not trained_with.fixed_input_size
        multiple = all_strides[stages[-1]] if is_cut else max(all_strides)
        self.padded_size = (-(-image_size[0] // multiple) * multiple, -(-image_size[1] // multiple) * multiple)
        if trained_with.fixed_input_size:
            options["img_size"] = self.padded_size
        self.network = _create(name, pretrained, **options)
        if blocks or width < 1:
            shrink(self.network, name, blocks, width)
        keep_in_float32(*first_convolution(self.network))
        self.channels: list[int] = self.network.feature_info.channels()
        self._gives_nhwc = str(getattr(self.network, "output_fmt", "")).endswith("NHWC")
        self._memory_format = _fastest_memory_format(self.network)
        self.network.to(memory_format=self._memory_format)

        # Batches are normalised for ImageNet's statistics, and some networks were trained with others.
        mean, std = (255 * torch.tensor(values)[:, None, None] for values in (trained_with.mean, trained_with.std))
        self.gain = nn.Buffer(torch.tensor(STD)[:, None, None] / std)
        self.offset = nn.Buffer((torch.tensor(MEAN)[:, None, None] - mean) / std)

        self._frozen_maps = sum(all_strides[stage] <= frozen_stride for stage in stages)
        self._freeze_depthwise, self.lr_share = freeze_depthwise, lr_share
        if pretrained:
            self.freeze()

    def forward(self, frames: Tensor) -> list[Tensor]:
        """Return (B, C, h, w) maps, finest first, for (B, 3, H, W) ImageNet-normalised `frames`."""
        height, width = self.padded_size
        frames = pad(frames * self.gain + self.offset, (0, width - frames.shape[-1], 0, height - frames.shape[-2]))
        maps = self.network(frames.contiguous(memory_format=self._memory_format))
        return [features.permute(0, 3, 1, 2) for features in maps] if self._gives_nhwc else list(maps)

    def freeze(self) -> None:
        """Freeze the weights that are not to be trained. A backward pass finds those up to `frozen_stride`."""
        for layer in self.modules():
            if self._freeze_depthwise and isinstance(layer, nn.Conv2d) and 1 < layer.groups == layer.in_channels:
                layer.requires_grad_(False)
        if not self._frozen_maps:
            return
        self.eval()(torch.zeros(1, 3, *self.padded_size))[self._frozen_maps - 1].sum().backward()
        for weights in self.parameters():
            if weights.grad is not None:
                weights.requires_grad_(False)
        self.train().zero_grad()


def _fastest_memory_format(network: nn.Module) -> torch.memory_format:
    """Return channels-last unless the network has a strided 1x1 convolution with few inputs, which crashes on a CPU."""
    convolutions = (layer for layer in network.modules() if isinstance(layer, nn.Conv2d))
    risky = any(c.kernel_size == (1, 1) != c.stride and c.weight.shape[1] % 8 for c in convolutions)
    return torch.contiguous_format if risky else torch.channels_last


def _untrained(name: str) -> Any:
    if not timm.is_model(name):
        similar = difflib.get_close_matches(name.partition(".")[0], timm.list_models())
        hint = f" Did you mean {' or '.join(similar)}?" if similar else ""
        raise InputError(f"timm has no backbone {name!r}.{hint}")
    try:
        return timm.create_model(name, features_only=True)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"The backbone {name!r} cannot give feature maps: {error}") from error


def _create(name: str, pretrained: bool | Path, **options: Any) -> Any:
    if isinstance(pretrained, Path):
        options["pretrained_cfg_overlay"] = {"file": str(existing_file(pretrained, "file of pretrained weights"))}
    elif pretrained and (fetched := _fetched_weights(name)):
        options["pretrained_cfg_overlay"] = {"file": fetched}
    try:
        return timm.create_model(name, pretrained=bool(pretrained), features_only=True, **options)
    except Exception as error:  # The hub's client has many errors, with no base in common.
        if not pretrained:
            raise
        raise UnavailableError(
            f"The pretrained weights of {name} could not be loaded: {str(error).strip().partition(chr(10))[0]}\n"
            "Run `posefeed fetch` with the same model where there is a network, give a file of weights with "
            "model.pretrained=FILE, or train from scratch with model.pretrained=false."
        ) from error


def _fetched_weights(name: str) -> str | None:
    """Return the file of weights that were downloaded earlier, if there is one.

    The hub's client would first ask the server for a newer file, and on an offline node wait long for an answer.
    """
    repository = timm.get_pretrained_cfg(name).hf_hub_id
    found = repository and try_to_load_from_cache(repository, "model.safetensors")
    return found if isinstance(found, str) else None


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
