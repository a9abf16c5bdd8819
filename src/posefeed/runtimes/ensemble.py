"""Several models run as one, so that each frame is decoded once for all of them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from posefeed.geometry.consensus import merge_candidates
from posefeed.models.candidates import candidates_of, prediction_of
from posefeed.models.protocols import Prediction, StagedModel
from posefeed.tracks import CANDIDATES

_RADIUS = 10  # In the frames' pixels. It is the reach of the window in which a heatmap's peak is read.


class Ensemble:
    """A `StagedModel` whose candidates are those on which its `members` agree, and whose spread is theirs."""

    def __init__(self, members: Sequence[StagedModel]) -> None:
        self.margin, self.num_views, self.members = members[0].margin, members[0].num_views, members
        self._shapes: list[torch.Size] = []

    def encode(self, frames: Tensor) -> Tensor:
        """Return the members' features of (N, 3, H, W) normalised `frames`, flat and side by side."""
        features = [member.encode(frames) for member in self.members]
        self._shapes = [each.shape[1:] for each in features]
        return torch.cat([each.flatten(1) for each in features], dim=1)

    def decode(self, features: Tensor, to_source: Tensor | None) -> Prediction:
        """Predict from (T + 2 margin, N, ...) `features` and (T * N, 2, 3) `to_source`, as `StagedModel` says."""
        parts = features.split([shape.numel() for shape in self._shapes], dim=-1)
        found = [
            candidates_of(member.decode(part.unflatten(-1, shape), to_source))
            for member, part, shape in zip(self.members, parts, self._shapes, strict=True)
        ]
        merged = merge_candidates(torch.stack(found, dim=2)[..., :3].numpy(force=True), _RADIUS, CANDIDATES)
        return prediction_of(torch.tensor(merged, dtype=torch.float32, device=features.device))
