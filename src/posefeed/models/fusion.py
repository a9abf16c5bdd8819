"""Letting each view's heatmaps vote on where a keypoint is in the other views."""

from itertools import permutations

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from posefeed.geometry.heatmaps import cell_centres, decode_heatmaps
from posefeed.geometry.spaces import apply_affine, invert_2x2

_TERMS = 6  # 1, x, y, x², xy and y²
_RIDGE = 1e-3
_FEWEST_POINTS = 3  # The labelled points needed for each coefficient of a regression.


class ViewFusion(nn.Module):
    """Lets each view's heatmaps raise the other views' heatmaps where it expects the same keypoint.

    For each pair of views, a regression maps a keypoint's place in one to its place in the other. It is fitted to the
    labels in source pixels, so it needs no calibration and holds under any crop or augmentation. What it leaves
    unexplained is mostly depth, so its covariance is an ellipse along the epipolar line. A vote raises the logits
    inside that ellipse, and never lowers any.

    Args:
        num_views: V, the number of cameras.
        num_keypoints: K, the number of keypoints.
        stride: The side of a heatmap's cell, in pixels of the frames.
        strength: The most that one vote adds to a logit. A less confident view adds less.
    """

    def __init__(self, num_views: int, num_keypoints: int, stride: int, strength: float) -> None:
        super().__init__()
        self._stride, self._strength = stride, strength
        pairs = (num_views, num_views)  # The voter, and the view voted on.
        self.centres = nn.Buffer(torch.zeros(num_views, 1, 2))
        self.spreads = nn.Buffer(torch.ones(num_views, 1, 1))
        self.coefficients = nn.Buffer(torch.zeros(*pairs, _TERMS, 2))
        self.offsets = nn.Buffer(torch.zeros(*pairs, num_keypoints, 2))
        self.covariances = nn.Buffer(torch.eye(2).repeat(*pairs, 1, 1))
        self.fitted = nn.Buffer(torch.zeros(pairs))

    def fit(self, labelled: np.ndarray) -> None:
        """Fit the regressions to the (moments, V, K, 2) `labelled` points, in source pixels.

        Two views that share too few points do not vote on each other.
        """
        points = torch.tensor(labelled, dtype=torch.float32)
        views, keypoints = points.shape[1:3]
        self.centres[:] = points.nanmean(dim=(0, 2)).nan_to_num()[:, None]
        self.spreads[:] = (points - self.centres).square().nanmean(dim=(0, 2, 3)).sqrt().nan_to_num()[:, None, None] + 1
        design = torch.cat([self._terms(points), torch.eye(keypoints).expand(*points.shape[:2], -1, -1)], -1).double()
        known, unknowns = points.isfinite().all(dim=-1), design.shape[-1]
        for voter, view in permutations(range(views), 2):
            both = known[:, voter] & known[:, view]
            inputs, targets = design[:, voter][both], (points - self.centres)[:, view][both].double()
            if len(inputs) >= _FEWEST_POINTS * unknowns:
                solution = torch.linalg.solve(inputs.T @ inputs + _RIDGE * torch.eye(unknowns), inputs.T @ targets)
                residuals = targets - inputs @ solution
                self.coefficients[voter, view], self.offsets[voter, view] = solution[:_TERMS], solution[_TERMS:]
                self.covariances[voter, view] = residuals.T @ residuals / (len(inputs) - unknowns)
                self.fitted[voter, view] = 1

    def forward(self, logits: Tensor, to_source: Tensor) -> Tensor:
        """Return the logits with the other views' votes added.

        Args:
            logits: (B * V, K, h, w), with the views of each moment in consecutive rows.
            to_source: (B * V, 2, 3) affines from each frame's pixels to source pixels; NaN for a blank box.
        """
        with torch.no_grad(), torch.autocast(logits.device.type, enabled=False):
            votes = self._votes(
                logits.unflatten(0, (-1, len(self.fitted))), to_source.unflatten(0, (-1, len(self.fitted)))
            )
        return logits + votes.flatten(0, 1)

    def _votes(self, logits: Tensor, to_source: Tensor) -> Tensor:
        shown = ~to_source.sum(dim=(-2, -1)).isnan()
        to_source = torch.where(shown[..., None, None], to_source, torch.eye(2, 3, device=logits.device))
        points, confidence = decode_heatmaps(logits, stride=self._stride)
        terms = self._terms(apply_affine(to_source, points))
        back = invert_2x2(to_source[..., :2])
        x, y = (cell_centres(logits.shape[axis], self._stride, logits.device) for axis in (-1, -2))
        blur = self._stride**2 * torch.eye(2, device=logits.device)  # The voter is no more exact than a cell.

        votes = torch.zeros_like(logits)
        for voter in range(len(self.fitted)):
            expected = terms[:, voter, None] @ self.coefficients[voter] + self.offsets[voter] + self.centres
            centre = (expected - to_source[..., None, :, 2]) @ back.transpose(-2, -1)
            precision = invert_2x2(back @ self.covariances[voter] @ back.transpose(-2, -1) + blur)[
                :, :, None, None, None
            ]
            dx, dy = (x - centre[..., :1])[..., None, :], (y - centre[..., 1:])[..., :, None]
            squared = precision[..., 0, 0] * dx**2 + 2 * precision[..., 0, 1] * dx * dy + precision[..., 1, 1] * dy**2
            peak = self._strength + 2 * confidence[:, voter, None, :, None, None].log()
            votes = (
                votes
                + softplus(peak - squared / 2) * (shown[:, voter, None] * self.fitted[voter])[..., None, None, None]
            )
        return votes

    def _terms(self, points: Tensor) -> Tensor:
        """Return the regression's inputs. The quadratic ones are clamped far from where the labels were."""
        standard = (points - self.centres) / self.spreads
        x, y = standard.clamp(-4, 4).unbind(-1)
        return torch.stack([torch.ones_like(x), *standard.unbind(-1), x * x, x * y, y * y], dim=-1)
