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
    """A fitted subspace. It holds plain lists, so that it can be stored as JSON.

    Attributes:
        columns: The indices of the Q points that were labelled often enough to be part of it.
        mean: (2Q,), the mean of their x and y in pixels.
        basis: (components, 2Q), its axes.
        tolerance: The distance in pixels within which 95% of the points lay, in examples left out of the fit.
    """

    columns: list[int]
    mean: list[float]
    basis: list[list[float]]
    tolerance: float

    @classmethod
    def fit(cls, examples: np.ndarray, *, most: int, variance: float = 1, movable: bool = False) -> "Subspace | None":
        """Fit a subspace, or return None if there are too few examples.

        Args:
            examples: (N, P, 2) in pixels, with NaN for missing points.
            most: The largest number of principal components to keep.
            variance: Keep no more components than are needed to explain this fraction of the variance.
            movable: Add two axes for translation, so that a pose fits equally well anywhere in the image.
        """
        known = np.isfinite(examples).all(axis=-1)
        columns = np.flatnonzero(known.sum(axis=0) >= _FOLDS).tolist()
        examples = examples[known[:, columns].sum(axis=1) >= max(2, len(columns) / 2)]
        if movable:  # Use at most half of the dimensions, translation included. More could fit any one wrong point.
            most = min(most, len(columns) - 2)
        examples = examples[:: max(1, -(-len(examples) // _MOST_EXAMPLES))]
        if len(examples) < 2 * _FOLDS or most < 1:
            return None
        most, folds = min(most, len(examples) // 2), np.arange(len(examples)) % _FOLDS

        def fitted(rows: np.ndarray, tolerance: float = 0) -> "Subspace":
            mean, basis = _principal_axes(rows[:, columns], most, variance, movable)
            return cls(columns, mean.tolist(), basis.tolist(), tolerance)

        held_out = [fitted(examples[folds != f]).distances(torch.tensor(examples[folds == f])) for f in range(_FOLDS)]
        return fitted(examples, max(1.0, float(np.nanquantile(torch.cat(held_out).numpy(), 0.95))))

    def distances(self, points: Tensor, confidence: Tensor | None = None) -> Tensor:
        """Return how far each point lies from its place in the nearest member of the subspace, as (..., P) in pixels.

        A point that is missing, or is not part of the subspace, is ignored and gives NaN.

        Args:
            points: (..., P, 2) in pixels.
            confidence: (..., P) from 0 to 1. Confident points count for more in finding the nearest member.
        """
        distances = torch.full_like(points[..., 0], torch.nan)
        weights = torch.ones_like(distances) if confidence is None else confidence.nan_to_num().clamp(min=_LEAST_WEIGHT)
        distances[..., self.columns] = self._distances(points[..., self.columns, :], weights[..., self.columns])
        return distances

    def _distances(self, points: Tensor, weights: Tensor) -> Tensor:
        if points.device.type == "mps":  # Solve on the host, because Apple's GPUs have no float64.
            return self._distances(points.cpu(), weights.cpu()).to(points.device)
        known = points.isfinite().all(dim=-1)
        mean, basis = (torch.tensor(a, dtype=torch.float64, device=points.device) for a in (self.mean, self.basis))
        offsets = points.nan_to_num().flatten(-2) - mean
        with torch.no_grad():
            weighted = basis * (known * weights).repeat_interleave(2, dim=-1)[..., None, :]
            normal = weighted @ basis.T + 1e-6 * torch.eye(len(basis), device=points.device)
            nearest = torch.linalg.solve(normal, weighted @ offsets[..., None])[..., 0] @ basis
        return (offsets - nearest).unflatten(-1, (-1, 2)).norm(dim=-1).masked_fill(~known, torch.nan).to(points.dtype)


def _principal_axes(examples: np.ndarray, most: int, variance: float, movable: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the axes. Gaps are first filled with the mean, and then repeatedly from the fit."""
    count, size, _ = examples.shape
    moves = np.tile(np.eye(2), size) / np.sqrt(size) if movable else np.empty((0, 2 * size))
    given = (examples - np.nanmean(examples, axis=1, keepdims=True) if movable else examples).reshape(count, -1)
    gaps = np.isnan(given)
    filled = np.where(gaps, np.nansum(given, axis=0) / np.maximum((~gaps).sum(axis=0), 1), given)
    for turn in range(_FILLING_ROUNDS if gaps.any() else 1):
        mean = filled.mean(axis=0)
        _, spreads, axes = np.linalg.svd((filled - mean) - (filled - mean) @ moves.T @ moves, full_matrices=False)
        energy = np.cumsum(spreads**2)
        kept = min(most, int(np.searchsorted(energy, variance * energy[-1])) + 1)
        # Add one component in each round. With all from the start, the fit would keep the gaps' first values.
        early = np.concatenate([moves, axes[: min(kept, turn + 1)]])
        filled = np.where(gaps, mean + (filled - mean) @ early.T @ early, given)
    return mean, np.concatenate([moves, axes[:kept]])
