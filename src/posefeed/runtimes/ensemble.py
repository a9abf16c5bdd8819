"""Several models, or several passes of one, run as one model, so that each frame is decoded once for all of them."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from posefeed.errors import InputError
from posefeed.geometry.consensus import merge_candidates
from posefeed.geometry.spaces import Size, apply_affine, invert_affine
from posefeed.models.forward import candidates_of, prediction_of
from posefeed.models.protocols import Prediction, StagedModel
from posefeed.pipelines.augment import Augmentation, affines_of
from posefeed.pipelines.portable_graph import normalise, warp
from posefeed.runs.ensembles import EnsembleFiles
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
