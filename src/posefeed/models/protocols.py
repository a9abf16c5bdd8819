"""What training and prediction expect of a model and of a loss."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from torch import Tensor

from posefeed.data.loader import LabelledBatch


@dataclass(frozen=True)
class Prediction:
    """What a model returns for B frames of H by W pixels.

    Attributes:
        keypoints: (B, K, 2) x and y in the pixels of the frames given.
        confidence: (B, K), from 0 to 1.
        heatmaps: (B, K, H / stride, W / stride) logits, for the losses that need them.
        stride: The side of a heatmap's cell, in pixels of the frames.
        heads: The logits of each head, if `heatmaps` is made from several. These are then trained in its place.
        candidates: (B, K, C, 4) as `candidates_of` returns them, from a runtime that gives no heatmaps.
        offset: (B, 1, 2) pixels from a heatmap's peak to its keypoint, if those differ.
    """

    keypoints: Tensor
    confidence: Tensor
    heatmaps: Tensor | None = None
    stride: int = 1
    heads: tuple[Tensor, ...] = ()
    candidates: Tensor | None = None
    offset: Tensor | None = None


@dataclass(frozen=True)
class Lesson:
    """A prediction for augmented frames, with targets that the model predicted from the same frames unaugmented.

    Attributes:
        student: The prediction for the B augmented frames.
        targets: (B, K, 2) in the pixels of the augmented frames; NaN if out of the picture.
        confidence: (B, K), the model's confidence in the targets.
    """

    student: Prediction
    targets: Tensor
    confidence: Tensor


@dataclass(frozen=True)
class Track:
    """Predictions for T moments in V views, with the crop, the resize and the augmentation undone.

    Attributes:
        points: (T, V, K, 2) in source pixels; NaN for a blank box.
        confidence: (T, V, K), from 0 to 1.
        views: The V names of the cameras. The only view of a project is called "".
        session: The name of the session that the frames come from.
        lesson: Targets for self-training. They are there if some loss has a true `needs_lesson`.
    """

    points: Tensor
    confidence: Tensor
    views: tuple[str, ...] = ("",)
    session: str = ""
    lesson: Lesson | None = None


class PoseModel(Protocol):
    """A `torch.nn.Module`. Its constructor is given `num_keypoints`, `image_size` and `num_views` if it takes them."""

    def __call__(self, frames: Tensor) -> Prediction:
        """Predict the keypoints in (B, 3, H, W) `frames` of ImageNet-normalised float RGB."""


@runtime_checkable
class StagedModel(Protocol):
    """A model that looks beyond one frame. It encodes each frame once, and decodes from several.

    Attributes:
        margin: The number of frames that it sees on each side of the one predicted: 0 or 2.
        num_views: The number of consecutive images that show one moment.
    """

    margin: int
    num_views: int

    def encode(self, frames: Tensor) -> Tensor:
        """Return (N, ...) features of (N, 3, H, W) `frames`."""

    def decode(self, features: Tensor, to_source: Tensor | None) -> Prediction:
        """Return T * N predictions, ordered by time and then by image.

        Args:
            features: (T + 2 * margin, N, ...), from `encode`.
            to_source: (T * N, 2, 3) affines from each frame's pixels to source pixels; None for unrelated images.
        """


@runtime_checkable
class LearnsRig(Protocol):
    """A model that learns from the labels how the cameras' views relate to each other."""

    def learn_rig(self, points: np.ndarray) -> None:
        """Learn from the (moments, V, K, 2) `points` of the training labels, in source pixels, before training."""


class Loss(Protocol):
    """A loss on labelled frames.

    Its constructor is given the training `labels`, `image_size`, `priors`, `rig` and `network` if it takes them.
    """

    def __call__(self, prediction: Prediction, batch: LabelledBatch) -> Tensor:
        """Return a scalar for the `prediction` of a `batch`. It must be finite even if no point is labelled."""


@runtime_checkable
class VideoLoss(Protocol):
    """A loss on unlabelled video. Its constructor is given the same arguments as that of a `Loss`."""

    def on_video(self, track: Track) -> Tensor:
        """Return a finite scalar for the `track` that the model predicted in one window of video."""


class NotApplicable(Exception):
    """Raised by a loss's constructor, with the reason, where the project gives it nothing to work on."""
