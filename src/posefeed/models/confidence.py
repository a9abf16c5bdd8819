"""Calibrating a model's confidence, so that it is the chance that a point is in sight and in the right place."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from posefeed.models.forward import candidates_of
from posefeed.models.protocols import Prediction, StagedModel
from posefeed.tracks import RADIUS_95

_FEWEST_POINTS = 8
_SHARE_WITHIN_TOLERANCE = 0.8
_EPSILON = 1e-4
# The validation frames may show nothing that is hidden, so this many wrong points with a flat heatmap are added.
_FLAT_POINTS, _FLAT_CONFIDENCE = 10, 0.005
_PRIOR_PRECISION = np.array([1.0, 0.1])  # How firmly the slope and the intercept are held to no change.
_LEAST_SLOPE = 0.1


@dataclass(frozen=True)
class ConfidenceCurve:
    """Platt's scaling: a straight line from the logit of the model's own confidence to that of the calibrated one.

    Attributes:
        slope: The line's slope. It is positive, so points keep their order.
        intercept: Its value where the model's own confidence is a half.
        tolerance: The distance in source pixels from its label within which a point is in the right place.
        error: The standard deviation in source pixels, along x and along y, of a point whose confidence is 1. That of
            any other is this over the square root of its confidence.
    """

    slope: float
    intercept: float
    tolerance: float
    error: float

    @classmethod
    def fit(cls, confidence: np.ndarray, errors: np.ndarray, hidden: np.ndarray, least_tolerance: float) -> Self | None:
        """Fit the curve to points that the model was not trained on, or return None if there are too few.

        The tolerance holds four fifths of the labelled points, so the curve tells good points from bad for any model.

        Args:
            confidence: (N, K), the model's own.
            errors: (N, K) distances from the labels in source pixels, NaN where there is no label.
            hidden: (N, K), true where a point is labelled as out of sight.
            least_tolerance: The smallest tolerance, in source pixels.
        """
        labelled = np.isfinite(errors)
        if labelled.sum() < _FEWEST_POINTS:
            return None
        tolerance = max(least_tolerance, float(np.quantile(errors[labelled], _SHARE_WITHIN_TOLERANCE)))
        known = (labelled | hidden) & np.isfinite(confidence)
        scores = torch.tensor([*confidence[known], *[_FLAT_CONFIDENCE] * _FLAT_POINTS], dtype=torch.float64)
        is_right = np.pad(errors[known] <= tolerance, (0, _FLAT_POINTS))
        curve = cls(*_logistic_fit(scores.logit(_EPSILON).numpy(), is_right), tolerance, 0)
        scaled = errors[labelled] * curve(torch.tensor(confidence[labelled])).sqrt().numpy()
        # With this method, a new point lies below the quantile as often as it says, even if the sample is small.
        return replace(curve, error=float(np.quantile(scaled, 0.95, method="weibull") / RADIUS_95))

    def __call__(self, confidence: Tensor) -> Tensor:
        """Return the calibrated form of a model's own `confidence`, in the same shape."""
        return (self.slope * confidence.float().logit(_EPSILON) + self.intercept).sigmoid()


def _logistic_fit(logits: np.ndarray, is_right: np.ndarray) -> tuple[float, float]:
    """Return the likeliest slope and intercept. Each step uses a bound on the curvature, so none can overshoot."""
    inputs, unchanged = np.stack([logits, np.ones_like(logits)], axis=1), np.array([1.0, 0.0])
    step, line = np.linalg.inv(inputs.T @ inputs / 4 + np.diag(_PRIOR_PRECISION)), unchanged
    for _ in range(500):
        chances = 1 / (1 + np.exp(-inputs @ line))
        line = line + step @ (inputs.T @ (is_right - chances) + _PRIOR_PRECISION * (unchanged - line))
    return max(float(line[0]), _LEAST_SLOPE), float(line[1])


class Calibrated:
    """A `StagedModel` that gives the predictions of `stages`, with their confidences put through `curve`."""

    def __init__(self, stages: StagedModel, curve: ConfidenceCurve) -> None:
        self.margin, self.num_views, self._stages, self._curve = stages.margin, stages.num_views, stages, curve

    def encode(self, frames: Tensor) -> Tensor:
        """Return the (N, ...) features of (N, 3, H, W) normalised `frames`."""
        return self._stages.encode(frames)

    def decode(self, features: Tensor, to_source: Tensor | None) -> Prediction:
        """Predict from (T + 2 margin, N, ...) `features` and (T * N, 2, 3) `to_source`, as `StagedModel` says."""
        found = self._stages.decode(features, to_source)
        candidates = candidates_of(found).clone()
        candidates[..., 2] = self._curve(candidates[..., 2])
        return replace(found, confidence=self._curve(found.confidence), candidates=candidates)


def calibrated(stages: StagedModel, curve: ConfidenceCurve | None) -> StagedModel:
    """Return `stages` with its confidences put through `curve`, or as it is if there is none."""
    return Calibrated(stages, curve) if curve else stages
