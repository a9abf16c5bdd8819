"""The linear subspace that sets of P points lie near, fitted by PCA from examples with gaps."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

_MOST_EXAMPLES = 2000
_FOLDS = 5
_FILLING_ROUNDS = 15
_LEAST_WEIGHT = 0.01


@dataclass(frozen=True)
class Subspace:
    """Plain lists, so that it can be stored as JSON."""

    mean: list[float]  # 2P
    basis: list[list[float]]  # components, 2P
    tolerance: float  # Pixels. 95% of the points of examples that were left out of the fit lay within it.

    @classmethod
    def fit(cls, examples: np.ndarray, *, most: int, variance: float = 1, movable: bool = False) -> "Subspace | None":
        """From (N, P, 2) examples; None if there are too few.

        It has as many components as explain `variance`, and at `most` that many. `movable` adds every translation.
        """
        known = np.isfinite(examples).all(axis=-1)
        examples = examples[known.sum(axis=1) >= max(2, examples.shape[1] / 2)]
        examples = examples[:: max(1, -(-len(examples) // _MOST_EXAMPLES))]
        if len(examples) < 2 * _FOLDS or most < 1:
            return None
        most, folds = min(most, len(examples) // 2), np.arange(len(examples)) % _FOLDS

        def fitted(rows: np.ndarray, tolerance: float = 0) -> "Subspace":
            mean, basis = _principal_axes(rows, most, variance, movable)
            return cls(mean.tolist(), basis.tolist(), tolerance)

        held_out = [fitted(examples[folds != f]).distances(torch.tensor(examples[folds == f])) for f in range(_FOLDS)]
        return fitted(examples, max(1.0, float(np.nanquantile(torch.cat(held_out).numpy(), 0.95))))

    def distances(self, points: Tensor, confidence: Tensor | None = None) -> Tensor:
        """How far each of (..., P, 2) points lies from its place in the nearest member of the subspace.

        Confident points count for more in finding that member. A missing point counts for nothing, and gives NaN.
        """
        known = points.isfinite().all(dim=-1)
        weights = known * (1 if confidence is None else confidence.nan_to_num().clamp(min=_LEAST_WEIGHT))
        mean, basis = (torch.tensor(a, dtype=torch.float64, device=points.device) for a in (self.mean, self.basis))
        offsets = points.nan_to_num().flatten(-2) - mean
        with torch.no_grad():
            weighted = basis * weights.repeat_interleave(2, dim=-1)[..., None, :]
            normal = weighted @ basis.T + 1e-6 * torch.eye(len(basis), device=points.device)
            nearest = torch.linalg.solve(normal, weighted @ offsets[..., None])[..., 0] @ basis
        return (offsets - nearest).unflatten(-1, (-1, 2)).norm(dim=-1).masked_fill(~known, torch.nan).to(points.dtype)


def _principal_axes(examples: np.ndarray, most: int, variance: float, movable: bool) -> tuple[np.ndarray, np.ndarray]:
    """Gaps start at the mean, and are filled again and again from the fit."""
    count, size, _ = examples.shape
    moves = np.tile(np.eye(2), size)[: 2 * movable] / np.sqrt(size)
    given = (examples - np.nanmean(examples, axis=1, keepdims=True) * movable).reshape(count, -1)
    gaps = np.isnan(given)
    filled = np.where(gaps, np.nansum(given, axis=0) / np.maximum((~gaps).sum(axis=0), 1), given)
    for turn in range(_FILLING_ROUNDS if gaps.any() else 1):
        mean = filled.mean(axis=0)
        _, spreads, axes = np.linalg.svd((filled - mean) - (filled - mean) @ moves.T @ moves, full_matrices=False)
        energy = np.cumsum(spreads**2)
        kept = min(most, int(np.searchsorted(energy, variance * energy[-1])) + 1)
        # With all its components from the start, the fit would pass through whatever the gaps were first filled with.
        early = np.concatenate([moves, axes[: min(kept, turn + 1)]])
        filled = np.where(gaps, mean + (filled - mean) @ early.T @ early, given)
    return mean, np.concatenate([moves, axes[:kept]])
