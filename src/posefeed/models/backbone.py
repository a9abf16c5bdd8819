"""Any timm network as a source of feature maps."""

import difflib
from pathlib import Path
from typing import Any, Self

import timm
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from posefeed.errors import InputError, UnavailableError
from posefeed.files import existing_file
from posefeed.geometry.spaces import Size
from posefeed.pipelines.augment import MEAN, STD

_FINEST_STRIDE = 4


class Backbone(nn.Module):
    """Channels-first feature maps, finest first, at `strides` from 4 up to `max_stride`.

    The frames are padded below and to the right, to a size that the network takes. The layers up to the last map of
    `frozen_stride` or less keep their pretrained weights and statistics, which saves their backward pass.
    """

    def __init__(
        self, name: str, image_size: Size, *, pretrained: bool | Path, max_stride: int, frozen_stride: int
    ) -> None:
        super().__init__()
        all_strides, needs_size = _describe(name)
        stages = [i for i, stride in enumerate(all_strides) if _FINEST_STRIDE <= stride <= max_stride] or [0]
        self.strides = [all_strides[i] for i in stages]
        multiple = max(all_strides) if needs_size else self.strides[-1]
        self.padded_size = (-(-image_size[0] // multiple) * multiple, -(-image_size[1] // multiple) * multiple)
        self.network = _create(
            name, pretrained, out_indices=stages, **({"img_size": self.padded_size} if needs_size else {})
        )
        self.channels: list[int] = self.network.feature_info.channels()
        self._channels_last = str(getattr(self.network, "output_fmt", "")).endswith("NHWC")

        # Batches are normalised for ImageNet's statistics, and some networks were trained with others.
        trained_with = timm.get_pretrained_cfg(name)
        mean, std = (255 * torch.tensor(values)[:, None, None] for values in (trained_with.mean, trained_with.std))
        self.gain = nn.Buffer(torch.tensor(STD)[:, None, None] / std)
        self.offset = nn.Buffer((torch.tensor(MEAN)[:, None, None] - mean) / std)

        self._frozen = self._layers_up_to(frozen_stride) if pretrained else []
        for layer in self._frozen:
            layer.requires_grad_(False)

    def forward(self, frames: Tensor) -> list[Tensor]:
        height, width = self.padded_size
        frames = pad(frames * self.gain + self.offset, (0, width - frames.shape[-1], 0, height - frames.shape[-2]))
        maps = self.network(frames.contiguous(memory_format=torch.channels_last))
        return [features.permute(0, 3, 1, 2) for features in maps] if self._channels_last else list(maps)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self._frozen:
            layer.eval()
        return self

    def _layers_up_to(self, stride: int) -> list[nn.Module]:
        """Empty for networks with no map that fine, such as ViTs, and where timm does not lay the layers out flat."""
        outputs = [info["module"] for info in self.network.feature_info.info if info["reduction"] <= stride]
        layers = dict(self.network.named_children())
        last = outputs[-1].replace(".", "_") if outputs else None
        return list(layers.values())[: list(layers).index(last) + 1] if last in layers else []


def _describe(name: str) -> tuple[list[int], bool]:
    """The strides of the network's feature maps, and whether it is built for one size of image."""
    if not timm.is_model(name):
        similar = difflib.get_close_matches(name.partition(".")[0], timm.list_models())
        raise InputError(
            f"timm has no backbone {name!r}." + (f" Did you mean {' or '.join(similar)}?" if similar else "")
        )
    try:
        network = timm.create_model(name, features_only=True)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"The backbone {name!r} cannot give feature maps: {error}") from error
    return network.feature_info.reduction(), bool(timm.get_pretrained_cfg(name).fixed_input_size)


def _create(name: str, pretrained: bool | Path, **options: Any) -> Any:
    if isinstance(pretrained, Path):
        options["pretrained_cfg_overlay"] = {"file": str(existing_file(pretrained, "file of pretrained weights"))}
    try:
        return timm.create_model(name, pretrained=bool(pretrained), features_only=True, **options)
    except Exception as error:  # The hub's client has many errors, with no base in common.
        if not pretrained:
            raise
        raise UnavailableError(
            f"The pretrained weights of {name} could not be loaded: {str(error).strip().partition(chr(10))[0]}\n"
            "Give a file of weights with model.pretrained=FILE, or train from scratch with model.pretrained=false."
        ) from error
