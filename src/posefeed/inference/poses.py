"""Predictions on the host, in source pixels."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from posefeed.geometry.spaces import Size, to_source
from posefeed.models.protocols import Prediction


@dataclass(frozen=True)
class Poses:
    keypoints: np.ndarray  # (N, K, 2) in source pixels; NaN for a frame with a blank box
    confidence: np.ndarray  # (N, K) from 0 to 1

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.keypoints[rows], self.confidence[rows])

    def table(self) -> np.ndarray:
        """(N, K, 3): x, y and likelihood, as prediction files hold them."""
        return np.concatenate([self.keypoints, self.confidence[..., None]], axis=-1)

    def view(self, number: int) -> Self:
        """One view of poses that have a second axis of views."""
        return self[:, number]

    @classmethod
    def of(cls, prediction: Prediction, regions: Tensor, size: Size) -> Self:
        """From a prediction for unaugmented frames that show these (..., 4) regions, with their leading shape."""
        shape = regions.shape[:-1] or (-1,)
        points = to_source(prediction.keypoints.float().unflatten(0, shape), regions, size)
        confidence = prediction.confidence.float().unflatten(0, shape).masked_fill(points[..., 0].isnan(), torch.nan)
        return cls(points.numpy(force=True), confidence.numpy(force=True))

    @classmethod
    def concatenate(cls, parts: Iterable[Self]) -> Self:
        keypoints, confidence = zip(*((part.keypoints, part.confidence) for part in parts), strict=True)
        return cls(np.concatenate(keypoints), np.concatenate(confidence))
