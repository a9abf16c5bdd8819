"""What training and prediction expect of a model and of a loss."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from torch import Tensor

from posefeed.data.loader import LabelledBatch


@dataclass(frozen=True)
class Prediction:
    keypoints: Tensor  # (B, K, 2) in the pixels of the frames given
    confidence: Tensor  # (B, K) from 0 to 1
    heatmaps: Tensor | None = None  # (B, K, H / stride, W / stride) logits, for the losses that need them
    stride: int = 1
    heads: tuple[Tensor, ...] = ()  # Where `heatmaps` is made from several, these are trained in its place.


@dataclass(frozen=True)
class Lesson:
    """A prediction for augmented frames, and what the model made of the same frames without augmentation."""

    student: Prediction
    targets: Tensor  # (B, K, 2) in the pixels of the augmented frames; NaN if out of the picture
    confidence: Tensor  # (B, K), of the targets


@dataclass(frozen=True)
class Track:
    """Predictions for T moments in V views, with the crop, the resize and the augmentation undone."""

    points: Tensor  # (T, V, K, 2) in source pixels; NaN for a blank box
    confidence: Tensor  # (T, V, K)
    views: tuple[str, ...] = ("",)
    session: str = ""
    lesson: Lesson | None = None  # In training, if some loss has `needs_lesson`.


class PoseModel(Protocol):
    """A `torch.nn.Module`. Its constructor is given `num_keypoints`, `image_size` and `num_views` if it takes them."""

    def __call__(self, frames: Tensor) -> Prediction:
        """`frames` is (B, 3, H, W) float RGB, ImageNet-normalised."""


@runtime_checkable
class StagedModel(Protocol):
    """A model that looks beyond one frame. It encodes each frame once, and decodes from several."""

    margin: int  # Frames seen on each side of the one predicted: 0 or 2.
    num_views: int  # Above 1, each run of this many images is one moment.

    def encode(self, frames: Tensor) -> Tensor:
        """(N, ...) features of (N, 3, H, W) frames."""

    def decode(self, features: Tensor, to_source: Tensor | None) -> Prediction:
        """From (T + 2 margin, N, ...) features, T * N predictions, by time and then by image.

        `to_source` is (T * N, 2, 3), from each frame's pixels to source pixels; None if the images are unrelated.
        """


@runtime_checkable
class LearnsRig(Protocol):
    def learn_rig(self, points: np.ndarray) -> None:
        """Called before training with the (moments, V, K, 2) training labels."""


class Loss(Protocol):
    """Its constructor is given the training `labels`, `image_size`, `priors` and `rig` if it takes them."""

    def __call__(self, prediction: Prediction, batch: LabelledBatch) -> Tensor:
        """A scalar that is finite even when the batch has no labelled point."""


@runtime_checkable
class VideoLoss(Protocol):
    def on_video(self, track: Track) -> Tensor:
        """A finite scalar for a window of unlabelled video."""


class NotApplicable(Exception):
    """Raised by a loss's constructor, with the reason, where the project gives it nothing to work on."""
