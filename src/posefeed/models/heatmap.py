"""A backbone, a light top-down decoder, and one heatmap per keypoint; with context and other views if asked for."""

from pathlib import Path

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import interpolate

from posefeed.errors import InputError
from posefeed.geometry.heatmaps import decode_heatmaps, heatmap_size
from posefeed.geometry.spaces import Size
from posefeed.models.backbone import Backbone
from posefeed.models.fusion import ViewFusion
from posefeed.models.protocols import Prediction
from posefeed.models.recurrent import RecurrentHead
from posefeed.video.plan import CONTEXT

STRIDE = 4


class HeatmapModel(nn.Module):
    """`recurrent_channels` adds a head that sees five frames, and `view_votes` lets views vote on each other."""

    def __init__(
        self,
        num_keypoints: int,
        image_size: Size,
        num_views: int = 1,
        *,
        backbone: str = "resnet18.a1_in1k",
        pretrained: bool | Path = True,
        max_stride: PositiveInt = 16,
        frozen_stride: NonNegativeInt = 4,
        channels: PositiveInt = 48,
        dilated_channels: NonNegativeInt = 96,
        recurrent_channels: NonNegativeInt = 0,
        view_votes: NonNegativeFloat = 0,
    ) -> None:
        super().__init__()
        if view_votes and num_views < 2:
            raise InputError(
                "A multiview model needs a project with two views or more: one CollectedData_<view>.csv for each, "
                "with images in labeled-data/<session>_<view>/."
            )
        self.margin, self.num_views = CONTEXT if recurrent_channels else 0, num_views if view_votes else 1
        self.backbone = Backbone(
            backbone, image_size, pretrained=pretrained, max_stride=max_stride, frozen_stride=frozen_stride
        )
        *fine, coarsest = self.backbone.channels
        self.dilated = dilated_layers(coarsest, dilated_channels) if dilated_channels else nn.Identity()
        size = heatmap_size(self.backbone.padded_size, STRIDE)
        self.decoder = TopDownDecoder([*fine, dilated_channels or coarsest], channels, size)
        self.head = nn.Conv2d(channels, num_keypoints, 1)
        self.recurrent = RecurrentHead(channels, recurrent_channels, num_keypoints) if recurrent_channels else None
        self.fusion = ViewFusion(num_views, num_keypoints, STRIDE, view_votes) if view_votes else None
        self._heatmap_size = heatmap_size(image_size, STRIDE)

    def forward(self, frames: Tensor) -> Prediction:
        """Each frame by itself."""
        features = self.encode(frames)
        return self.decode(features.expand(2 * self.margin + 1, *features.shape), None)

    def encode(self, frames: Tensor) -> Tensor:
        *fine, coarsest = self.backbone(frames)
        return self.decoder([*fine, self.dilated(coarsest)])

    def decode(self, features: Tensor, to_source: Tensor | None) -> Prediction:
        height, width = self._heatmap_size
        outputs = [self.head(features[self.margin : features.shape[0] - self.margin].flatten(0, 1))]
        outputs += [self.recurrent(features)] if self.recurrent else []
        heads = tuple(output[..., :height, :width].float().contiguous() for output in outputs)
        logits = _more_confident(*heads) if self.recurrent else heads[0]
        if self.fusion and to_source is not None:
            logits = self.fusion(logits, to_source)
        return Prediction(*decode_heatmaps(logits, stride=STRIDE), heatmaps=logits, stride=STRIDE, heads=heads)

    def learn_rig(self, points: np.ndarray) -> None:
        if self.fusion:
            self.fusion.fit(points)


def _more_confident(first: Tensor, second: Tensor) -> Tensor:
    """For each keypoint, the heatmap that has more of its probability at its peak."""
    a, b = (decode_heatmaps(logits.detach(), stride=STRIDE)[1] for logits in (first, second))
    return first.where((a > b)[..., None, None], second)


def dilated_layers(in_channels: int, channels: int) -> nn.Module:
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
