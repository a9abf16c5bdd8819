"""Losses on labelled frames."""

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn

from posefeed.data.loader import LabelledBatch
from posefeed.errors import InputError
from posefeed.geometry.heatmaps import gaussian_heatmaps
from posefeed.models.protocols import Prediction


class HeatmapLoss(nn.Module):
    """The cross-entropy of each heatmap's softmax against a Gaussian around the label.

    A hidden point's target is flat, which trains a low confidence. An unlabelled point adds nothing.

    Args:
        sigma: The Gaussian's standard deviation, in cells of the heatmap.
    """

    def __init__(self, sigma: PositiveFloat = 0.75) -> None:
        super().__init__()
        self.sigma = sigma

    def forward(self, prediction: Prediction, batch: LabelledBatch) -> Tensor:
        """Return the mean loss of the `prediction` over the `batch`'s labelled and hidden points."""
        total, count = heatmap_entropy(prediction, batch["keypoints"], batch["hidden"], self.sigma)
        return total / count.clamp(min=1)


def heatmap_entropy(prediction: Prediction, points: Tensor, hidden: Tensor, sigma: float) -> tuple[Tensor, Tensor]:
    """Return the cross-entropy summed over the points that are known or hidden, and the number of those points.

    Args:
        prediction: The heatmaps of B frames. With several heads, their mean loss counts.
        points: (B, K, 2) targets in the pixels of the frames, NaN if unknown.
        hidden: (B, K), true where the target is flat.
        sigma: The standard deviation of a target's Gaussian, in cells of the heatmap.
    """
    if prediction.heatmaps is None:
        raise InputError("This loss needs a model that returns heatmaps. Use losses=coordinates.")
    height, width = prediction.heatmaps.shape[-2:]
    peaks = points.nan_to_num() if prediction.offset is None else points.nan_to_num() - prediction.offset
    targets = gaussian_heatmaps(peaks, (height, width), stride=prediction.stride, sigma=sigma)
    targets = targets * points.isfinite().all(dim=-1)[..., None, None]
    targets = targets.flatten(-2) + hidden[..., None] / (height * width)
    heads = torch.stack(prediction.heads or (prediction.heatmaps,))
    return -(targets * heads.flatten(-2).log_softmax(-1)).sum() / len(heads), targets.sum()


class CoordinateLoss(nn.Module):
    """The mean absolute error of the labelled points' coordinates, in model pixels."""

    def forward(self, prediction: Prediction, batch: LabelledBatch) -> Tensor:
        """Return the mean error of the `prediction` over the `batch`'s labelled points."""
        labelled = batch["keypoints"].isfinite()
        errors = (prediction.keypoints - batch["keypoints"].nan_to_num()).abs()
        return (errors * labelled).sum() / labelled.sum().clamp(min=1)
