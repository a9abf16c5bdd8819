"""A backbone, a light top-down decoder, and one heatmap per keypoint; with context and other views if asked for."""

from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import interpolate

from posefeed.errors import InputError
from posefeed.geometry.heatmaps import decode_heatmaps, heatmap_size
from posefeed.geometry.spaces import Size
from posefeed.models.fusion import ViewFusion
from posefeed.models.precision import keep_in_float32
from posefeed.models.protocols import Prediction
from posefeed.video.plan import CONTEXT

STRIDE = 4
_DROP_RATE = 0.3  # How often, in training, the head is not shown the frame that it predicts.
_PIXELS_PER_UNIT = 4  # An optimiser moves a weight by about one in a whole run, and the shift may be a few pixels.


class HeatmapModel(nn.Module):
    """Predicts one heatmap for each keypoint, and takes the keypoint from its peak.

    Args:
        num_keypoints: K, the number of keypoints.
        image_size: H and W, the height and width of the frames.
        num_views: The number of cameras in the project.
        backbone: The name of a network in timm.
        pretrained: Whether the backbone starts from timm's weights, or a file of weights to start from.
        max_stride: The stride of the coarsest backbone map that is used, in pixels of the frames.
        frozen_stride: Pretrained layers up to this stride are not trained.
        freeze_depthwise: Nor are pretrained depthwise convolutions.
        backbone_lr: The share of the optimiser's rate at which the backbone learns.
        blocks: Keep only the first so many blocks in each stage of a ResNet. None keeps them all.
        width: The share of the channels inside each of those blocks that is kept.
        channels: The width of the decoder.
        dilated_channels: The width of the dilated layers on the coarsest map. With 0 there are none.
        recurrent_channels: The width of a second head that sees two frames to each side. With 0 there is none.
        view_votes: The most that one view adds to a logit of another. With 0 the views are predicted apart.
        label_offset: Whether it also learns a shift that all the labels have against their images.
        first_blocks: Keep only the backbone's very first stages, such as three blocks of a ViT.
    """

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
        freeze_depthwise: bool = False,
        backbone_lr: NonNegativeFloat = 1,
        blocks: PositiveInt | None = None,
        width: Annotated[float, Field(gt=0, le=1)] = 1,
        channels: PositiveInt = 48,
        dilated_channels: NonNegativeInt = 96,
        recurrent_channels: NonNegativeInt = 0,
        view_votes: NonNegativeFloat = 0,
        label_offset: bool = False,
        first_blocks: bool = False,
    ) -> None:
        from posefeed.models.backbone import Backbone  # timm is slow to import, and a compiled model does without it.

        super().__init__()
        if view_votes and num_views < 2:
            raise InputError(
                "A multiview model needs a project with two views or more: one CollectedData_<view>.csv for each, "
                "with images in labeled-data/<session>_<view>/."
            )
        self.margin, self.num_views = CONTEXT if recurrent_channels else 0, num_views if view_votes else 1
        self.backbone = Backbone(
            backbone,
            image_size,
            pretrained=pretrained,
            max_stride=max_stride,
            frozen_stride=frozen_stride,
            freeze_depthwise=freeze_depthwise,
            lr_share=backbone_lr,
            blocks=blocks,
            width=width,
            first_blocks=first_blocks,
        )
        *fine, coarsest = self.backbone.channels
        self.dilated = dilated_layers(coarsest, dilated_channels) if dilated_channels else nn.Identity()
        size = heatmap_size(self.backbone.padded_size, STRIDE)
        self.decoder = TopDownDecoder([*fine, dilated_channels or coarsest], channels, size)
        self.head = nn.Conv2d(channels, num_keypoints, 1)
        keep_in_float32(self.head)
        self.recurrent = RecurrentHead(channels, recurrent_channels, num_keypoints) if recurrent_channels else None
        self.fusion = ViewFusion(num_views, num_keypoints, STRIDE, view_votes) if view_votes else None
        self.label_offset = LabelOffset() if label_offset else None
        self._heatmap_size = heatmap_size(image_size, STRIDE)

    def forward(self, frames: Tensor) -> Prediction:
        """Predict each of the (B, 3, H, W) ImageNet-normalised `frames` by itself, without neighbours or views."""
        features = self.encode(frames)
        return self.decode(features.expand(2 * self.margin + 1, *features.shape), None)

    def encode(self, frames: Tensor) -> Tensor:
        """Return (N, channels, h, w) features of (N, 3, H, W) `frames`, with one cell for each 4 by 4 pixels."""
        *fine, coarsest = self.backbone(frames)
        return self.decoder([*fine, self.dilated(coarsest)])

    def decode(self, features: Tensor, to_source: Tensor | None) -> Prediction:
        """Return T * N predictions, ordered by time and then by image.

        Args:
            features: (T + 2 * margin, N, channels, h, w), from `encode`.
            to_source: (T * N, 2, 3) affines from each frame's pixels to source pixels. With None, views do not vote.
        """
        height, width = self._heatmap_size
        outputs = [self.head(features[self.margin : features.shape[0] - self.margin].flatten(0, 1))]
        outputs += [self.recurrent(features)] if self.recurrent else []
        heads = tuple(output[..., :height, :width].float().contiguous() for output in outputs)
        logits = _more_confident(*heads) if self.recurrent else heads[0]
        if self.fusion and to_source is not None:
            logits = self.fusion(logits, to_source)
        points, confidence = decode_heatmaps(logits, stride=STRIDE)
        offset = self.label_offset(to_source) if self.label_offset and to_source is not None else None
        points = points if offset is None else points + offset
        return Prediction(points, confidence, heatmaps=logits, stride=STRIDE, heads=heads, offset=offset)

    def learn_rig(self, points: np.ndarray) -> None:
        """Fit the views' votes to the labelled (moments, V, K, 2) `points` in source pixels, if the model has votes."""
        if self.fusion:
            self.fusion.fit(points)


def _more_confident(first: Tensor, second: Tensor) -> Tensor:
    """Return, for each keypoint, the heatmap that has more of its probability at its peak."""
    a, b = (decode_heatmaps(logits.detach(), stride=STRIDE)[1] for logits in (first, second))
    return first.where((a > b)[..., None, None], second)


def dilated_layers(in_channels: int, channels: int) -> nn.Module:
    """Return dilated layers that turn a map of `in_channels` into one of `channels`.

    On the coarsest map they are a cheap way to see the whole animal, which tells one paw from another.
    """
    return nn.Sequential(_conv(in_channels, channels, 1), *(DilatedBlock(channels, dilation) for dilation in (2, 4)))


class DilatedBlock(nn.Module):
    """A residual 3x3 convolution over `channels` channels, whose taps are `dilation` cells apart."""

    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.conv = _conv(channels, channels, 3, dilation)

    def forward(self, features: Tensor) -> Tensor:
        """Return the (B, C, h, w) `features` with the convolution's output added."""
        return features + self.conv(features).relu()


class TopDownDecoder(nn.Module):
    """Merges feature maps from the coarsest to the finest, into one map.

    Args:
        in_channels: The number of channels in each map, finest first.
        channels: The number of channels in the result.
        size: The height and width of the result, in cells. None is that of the finest map.
    """

    def __init__(self, in_channels: list[int], channels: int, size: Size | None) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(_conv(width, channels, 1) for width in reversed(in_channels))
        self.mixers = nn.ModuleList(
            nn.Sequential(_conv(channels, channels, 3), nn.ReLU(inplace=True)) for _ in in_channels
        )
        self._size = size

    def forward(self, maps: list[Tensor]) -> Tensor:
        """Return one (B, channels, *size) map from the backbone's `maps`, which come finest first."""
        merged = None
        for features, lateral, mixer in zip(reversed(maps), self.laterals, self.mixers, strict=True):
            features = lateral(features)
            if self._size and mixer is self.mixers[-1]:  # A ViT has no map as fine as the heatmaps.
                features = _resized(features, self._size)
            merged = mixer(features if merged is None else features + _resized(merged, features.shape[-2:]))
        assert merged is not None
        return merged


def _conv(in_channels: int, out_channels: int, kernel: int, dilation: int = 1) -> nn.Module:
    conv = nn.Conv2d(in_channels, out_channels, kernel, padding=kernel // 2 * dilation, dilation=dilation, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels))


def _resized(features: Tensor, size: tuple[int, ...]) -> Tensor:
    return features if features.shape[-2:] == size else interpolate(features, size, mode="bilinear")


class RecurrentHead(nn.Module):
    """Predicts heatmaps with two gated convolutional recurrences, one from the past and one from the future.

    It takes features of `in_channels`, and each recurrence's state has `channels`.
    """

    def __init__(self, in_channels: int, channels: int, num_keypoints: int) -> None:
        super().__init__()
        self.inputs = nn.Conv2d(in_channels, 2 * channels, 1)
        self.steps = nn.ModuleList(nn.Conv2d(channels, 2 * channels, 3, padding=1, bias=False) for _ in range(2))
        self.output = nn.Sequential(
            nn.Conv2d(2 * channels, in_channels, 1, bias=False),
            nn.BatchNorm2d(in_channels),
            nn.ReLU(inplace=True),
            nn.Conv2d(in_channels, num_keypoints, 1),
        )
        keep_in_float32(self.output[-1])

    def forward(self, features: Tensor) -> Tensor:
        """Return (T * N, K, h, w) logits for the middle T frames of (T + 4, N, C, h, w) `features`."""
        count, images = features.shape[0] - 2 * CONTEXT, features.shape[1]
        inputs = self.inputs(features.flatten(0, 1).contiguous(memory_format=torch.channels_last))
        drives = [inputs.narrow(0, offset * images, count * images) for offset in range(2 * CONTEXT + 1)]
        if self.training:  # Hide some middle frames, or the head would learn them by heart and ignore the neighbours.
            drives[CONTEXT] = drives[CONTEXT] * (torch.rand(count * images, 1, 1, 1, device=inputs.device) > _DROP_RATE)
        past, future = drives[: CONTEXT + 1], drives[CONTEXT:][::-1]
        return self.output(torch.cat([_run(self.steps[0], past), _run(self.steps[1], future)], dim=1))


def _run(step: nn.Module, drives: list[Tensor]) -> Tensor:
    state = drives[0].chunk(2, dim=1)[1].relu()
    for drive in drives[1:]:
        gate, candidate = (drive + step(state)).chunk(2, dim=1)
        state = state.lerp(candidate.relu(), gate.sigmoid())
    return state


class LabelOffset(nn.Module):
    """Learns how far labels lie from what they mark, along the image's own axes.

    Labelling tools differ in where they count pixels from, and in where a cursor points. A network cannot learn such a
    shift from images that are turned every way, because the shift turns with them. It would only blur the heatmaps.
    """

    def __init__(self) -> None:
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(2))

    def forward(self, to_source: Tensor) -> Tensor:
        """Return the (B, 1, 2) shift in the pixels of B frames, whose affines to source pixels are `to_source`."""
        (a, b, c, d), (x, y) = to_source[:, :, :2].float().flatten(1).unbind(1), _PIXELS_PER_UNIT * self.shift
        shift = torch.stack([d * x - b * y, a * y - c * x], dim=1) / (a * d - b * c)[:, None]
        return shift.where(shift == shift, 0)[:, None]  # A blank box has no affine.
