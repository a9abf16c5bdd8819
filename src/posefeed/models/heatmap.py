"""The single-frame model: a backbone, a light top-down decoder, and one heatmap per keypoint."""

from pathlib import Path

from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import interpolate

from posefeed.geometry.heatmaps import decode_heatmaps, heatmap_size
from posefeed.geometry.spaces import Size
from posefeed.models.backbone import Backbone
from posefeed.models.protocols import Prediction

STRIDE = 4


class HeatmapModel(nn.Module):
    def __init__(
        self,
        num_keypoints: int,
        image_size: Size,
        *,
        backbone: str = "resnet18.a1_in1k",
        pretrained: bool | Path = True,
        max_stride: PositiveInt = 16,
        frozen_stride: NonNegativeInt = 4,
        channels: PositiveInt = 48,
        context_channels: NonNegativeInt = 96,
    ) -> None:
        super().__init__()
        self.backbone = Backbone(
            backbone, image_size, pretrained=pretrained, max_stride=max_stride, frozen_stride=frozen_stride
        )
        *fine, coarsest = self.backbone.channels
        self.context = wide_context(coarsest, context_channels) if context_channels else nn.Identity()
        size = heatmap_size(self.backbone.padded_size, STRIDE)
        self.decoder = TopDownDecoder([*fine, context_channels or coarsest], channels, size)
        self.head = nn.Conv2d(channels, num_keypoints, 1)
        self._heatmap_size = heatmap_size(image_size, STRIDE)

    def forward(self, frames: Tensor) -> Prediction:
        height, width = self._heatmap_size
        *fine, coarsest = self.backbone(frames)
        logits = self.head(self.decoder([*fine, self.context(coarsest)]))[..., :height, :width].float().contiguous()
        return Prediction(*decode_heatmaps(logits, stride=STRIDE), heatmaps=logits, stride=STRIDE)


def wide_context(in_channels: int, channels: int) -> nn.Module:
    """Dilated layers on the coarsest map: a cheap look at the whole animal, which tells one paw from another."""
    return nn.Sequential(_conv(in_channels, channels, 1), *(DilatedBlock(channels, dilation) for dilation in (2, 4)))


class DilatedBlock(nn.Module):
    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.conv = _conv(channels, channels, 3, dilation)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.conv(features).relu()


class TopDownDecoder(nn.Module):
    """Carries what the coarse maps know down to the fine ones, and ends at `size`."""

    def __init__(self, in_channels: list[int], channels: int, size: Size) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(_conv(width, channels, 1) for width in reversed(in_channels))
        self.mixers = nn.ModuleList(
            nn.Sequential(_conv(channels, channels, 3), nn.ReLU(inplace=True)) for _ in in_channels
        )
        self._size = size

    def forward(self, maps: list[Tensor]) -> Tensor:
        merged = None
        for features, lateral, mixer in zip(reversed(maps), self.laterals, self.mixers, strict=True):
            features = lateral(features)
            if mixer is self.mixers[-1]:  # A ViT has no map as fine as the heatmaps.
                features = _resized(features, self._size)
            merged = mixer(features if merged is None else features + _resized(merged, features.shape[-2:]))
        assert merged is not None
        return merged


def _conv(in_channels: int, out_channels: int, kernel: int, dilation: int = 1) -> nn.Module:
    conv = nn.Conv2d(in_channels, out_channels, kernel, padding=kernel // 2 * dilation, dilation=dilation, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels))


def _resized(features: Tensor, size: tuple[int, ...]) -> Tensor:
    return features if features.shape[-2:] == size else interpolate(features, size, mode="bilinear")
