"""The places where a keypoint may be in one frame, for a later step that chooses among them over time."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from posefeed.geometry.heatmaps import highest_peaks
from posefeed.models.protocols import Prediction
from posefeed.tracks import CANDIDATES


def candidates_of(prediction: Prediction) -> Tensor:
    """Return the (B, K, 5, 4) candidates of a `prediction`: x, y, confidence and spread, in the frames' pixels.

    The first is the model's own point, and the others are its heatmap's next highest peaks. One model has no spread.
    Without heatmaps, the others have no confidence.
    """
    if prediction.candidates is not None:
        return prediction.candidates
    own = torch.cat([prediction.keypoints.float(), prediction.confidence.float()[..., None]], dim=-1)[..., None, :]
    if prediction.heatmaps is None:
        return pad(own, (0, 1, 0, CANDIDATES - 1))
    others = highest_peaks(prediction.heatmaps, CANDIDATES, stride=prediction.stride)[..., 1:, :]
    if prediction.offset is not None:
        others = others + pad(prediction.offset, (0, 1))[..., None, :]
    return pad(torch.cat([own, others], dim=-2), (0, 1))


def prediction_of(candidates: Tensor) -> Prediction:
    """Return the prediction whose points are the first of these (B, K, C, 4) `candidates`."""
    return Prediction(candidates[..., 0, :2], candidates[..., 0, 2], candidates=candidates)
