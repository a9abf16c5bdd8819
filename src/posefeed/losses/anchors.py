"""The loss of a multi-animal model's detector."""

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, pad

from posefeed.data.loader import LabelledBatch
from posefeed.models.detector import DETECTOR, STRIDE
from posefeed.models.protocols import NotApplicable, Prediction


class AnchorLoss:
    """Runs the detector on a batch's tiles. Each point raises its own cell, and says where it lies from those nearby.

    Args:
        network: The model that holds the detector.
        sigma: Cells within about this many of a point are hardly blamed for a high score.
    """

    def __init__(self, network: nn.Module, sigma: PositiveFloat = 1.0) -> None:
        if not hasattr(network, DETECTOR):
            raise NotApplicable("the model has no detector")
        self._detector, self.sigma = getattr(network, DETECTOR), sigma

    def __call__(self, prediction: Prediction, batch: LabelledBatch) -> Tensor:
        """Return the detector's loss on the tiles of the `batch`. The `prediction` of its crops plays no part."""
        tiles = batch["tiles"]
        logits, offsets = self._detector.maps(tiles["frames"])
        (_, kinds, height, width), points = logits.shape, (tiles["keypoints"] + 0.5) / STRIDE - 0.5
        animals = points.shape[1] - (kinds - 1)
        unique = pad(points[:, animals:, None], (0, 0, 0, animals - 1), value=torch.nan)
        points = torch.cat([points[:, None, :animals], unique], dim=1)  # (B, kinds, animals, 2)

        axes = (torch.arange(length, device=points.device) for length in (width, height))
        ways = (points[..., None, None] - torch.stack(torch.meshgrid(*axes, indexing="xy"))).nan_to_num(1e4)
        squared, nearest = ways.square().sum(dim=3).min(dim=2)
        way = ways.gather(2, nearest[:, :, None, None].expand(-1, -1, 1, 2, -1, -1))[:, :, 0]
        closeness, is_own = (-squared / (2 * self.sigma**2)).exp(), (way.abs().amax(dim=2) <= 0.5).float()

        # The focal weight keeps the many easy cells of the background from drowning the few that matter.
        weight = (is_own - logits.sigmoid()).square() * torch.maximum(is_own, (1 - closeness) ** 4)
        # A unique part that is not labelled in a frame may still be in it.
        is_known = pad(tiles["hidden"][:, animals:] | unique[:, :, 0, 0].isfinite(), (1, 0), value=True)
        scores = weight * binary_cross_entropy_with_logits(logits, is_own, reduction="none") * is_known[..., None, None]
        places = (closeness * (offsets - way).abs().sum(dim=2)).sum() / closeness.sum().clamp(min=1)
        return scores.sum() / is_own.sum().clamp(min=1) + places
