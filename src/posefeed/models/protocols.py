"""What training and prediction expect of a model and of a loss."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from posefeed.data.loader import LabelledBatch


@dataclass(frozen=True)
class Prediction:
    keypoints: Tensor  # (B, K, 2) in the pixels of the frames given
    confidence: Tensor  # (B, K) from 0 to 1
    heatmaps: Tensor | None = None  # (B, K, H / stride, W / stride) logits, for the losses that need them
    stride: int = 1


class PoseModel(Protocol):
    """A `torch.nn.Module`. Its constructor is given `num_keypoints` and `image_size` if it takes them."""

    def __call__(self, frames: Tensor) -> Prediction:
        """`frames` is (B, 3, H, W) float RGB, ImageNet-normalised."""


class Loss(Protocol):
    """Its constructor is given the training `labels` and `image_size` if it takes them."""

    def __call__(self, prediction: Prediction, batch: LabelledBatch) -> Tensor:
        """A scalar that is finite even when the batch has no labelled point."""
