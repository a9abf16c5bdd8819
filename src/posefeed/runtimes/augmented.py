"""Showing a model each frame turned, scaled or shifted, and undoing that in its answer."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from posefeed.geometry.spaces import apply_affine, invert_affine
from posefeed.models.candidates import candidates_of, prediction_of
from posefeed.models.protocols import Prediction, StagedModel
from posefeed.pipelines.portable_graph import normalise, warp


class Augmented:
    """A `StagedModel` that gives `stages` every frame through one (2, 3) `affine`, in the frames' pixels."""

    def __init__(self, stages: StagedModel, affine: np.ndarray) -> None:
        self.margin, self.num_views, self._stages = stages.margin, stages.num_views, stages
        self._affine, self._inverse = affine, torch.tensor(invert_affine(affine), dtype=torch.float32)

    def encode(self, frames: Tensor) -> Tensor:
        """Return the features of (N, 3, H, W) normalised `frames`. What is uncovered is black, as in training."""
        black = normalise(frames.new_zeros(3, 1, 1))
        with torch.autocast(frames.device.type, enabled=False):
            warped = warp(frames - black, np.tile(self._affine, (len(frames), 1, 1))) + black
        return self._stages.encode(warped)

    def decode(self, features: Tensor, to_source: Tensor | None) -> Prediction:
        """Predict from (T + 2 margin, N, ...) `features` and (T * N, 2, 3) `to_source`, as `StagedModel` says."""
        inverse = self._inverse.to(features.device)
        with torch.autocast(features.device.type, enabled=False):  # Half precision cannot hold a pixel's place.
            to_source = None if to_source is None else to_source[..., :2] @ inverse + pad(to_source[..., 2:], (2, 0))
        candidates = candidates_of(self._stages.decode(features, to_source)).clone()
        with torch.autocast(features.device.type, enabled=False):
            candidates[..., :2] = apply_affine(inverse, candidates[..., :2])
        return prediction_of(candidates)
