"""Several models, or several passes of one, run as one model, so that each frame is decoded once for all of them."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from posefeed.errors import InputError
from posefeed.geometry.consensus import merge_candidates
from posefeed.geometry.spaces import Size
from posefeed.models.candidates import candidates_of, prediction_of
from posefeed.models.protocols import Prediction, StagedModel
from posefeed.pipelines.augment import Augmentation, affines_of
from posefeed.runs.ensembles import EnsembleFiles
from posefeed.runtimes.augmented import Augmented
from posefeed.runtimes.protocols import LoadedModel
from posefeed.tracks import CANDIDATES

log = logging.getLogger(__name__)

_SLIGHT = Augmentation(rotation=6, scale=0.08, shift=0.02)  # Within what every recipe trains on.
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


def ensemble_of(files: EnsembleFiles, members: Sequence[LoadedModel]) -> LoadedModel:
    """Return the loaded `members` of these `files` as one model."""
    first = members[0]
    for file, member in zip(files.members, members, strict=True):
        if (member.stages.margin, member.stages.num_views) != (first.stages.margin, first.stages.num_views):
            raise InputError(
                f"{files.members[0].path} and {file.path} cannot be one ensemble: only one of them sees neighbouring "
                "frames, or other views."
            )
    log.info("The ensemble has %d members.", len(members))
    return replace(first, stages=Ensemble([member.stages for member in members]))


def in_passes(model: LoadedModel, passes: int, size: Size) -> LoadedModel:
    """Return a `model` that predicts each frame of this `size` (H, W) in so many `passes`, each augmented slightly.

    An ensemble's members take turns, and each has at least one.
    """
    members = model.stages.members if isinstance(model.stages, Ensemble) else [model.stages]
    count = max(passes, len(members))
    affines = affines_of(_SLIGHT.draw(np.random.default_rng(0), size, count), count)
    affines[0] = np.eye(2, 3)
    return replace(
        model, stages=Ensemble([Augmented(members[n % len(members)], each) for n, each in enumerate(affines)])
    )
