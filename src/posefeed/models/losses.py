"""Losses on labelled frames."""

from pydantic import PositiveFloat
from torch import Tensor, nn

from posefeed.data.loader import LabelledBatch
from posefeed.errors import InputError
from posefeed.geometry.heatmaps import gaussian_heatmaps
from posefeed.models.protocols import Prediction


class HeatmapLoss(nn.Module):
    """Cross-entropy of each heatmap's softmax against a Gaussian of `sigma` cells around the label.

    A hidden point's target is flat, which trains a low confidence. An unlabelled point adds nothing.
    """

    def __init__(self, sigma: PositiveFloat = 0.75) -> None:
        super().__init__()
        self.sigma = sigma

    def forward(self, prediction: Prediction, batch: LabelledBatch) -> Tensor:
        if prediction.heatmaps is None:
            raise InputError("The heatmap loss needs a model that returns heatmaps. Use losses=coordinates.")
        height, width = prediction.heatmaps.shape[-2:]
        targets = gaussian_heatmaps(batch["keypoints"], (height, width), stride=prediction.stride, sigma=self.sigma)
        targets = targets.flatten(-2) + batch["hidden"][..., None] / (height * width)
        heads = prediction.heads or (prediction.heatmaps,)
        total = sum((targets * logits.flatten(-2).log_softmax(-1)).sum() for logits in heads)
        return -total / (len(heads) * targets.sum().clamp(min=1))


class CoordinateLoss(nn.Module):
    """The mean absolute error of the labelled points' coordinates, in model pixels."""

    def forward(self, prediction: Prediction, batch: LabelledBatch) -> Tensor:
        labelled = batch["keypoints"].isfinite()
        errors = (prediction.keypoints - batch["keypoints"].nan_to_num()).abs()
        return (errors * labelled).sum() / labelled.sum().clamp(min=1)
