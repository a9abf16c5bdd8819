"""From N moments of K points in V calibrated views to points in the world."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from posefeed.geometry.cameras import Camera

_MOMENTS_AT_ONCE = 2000
_GOOD_RIG = 0.005  # A good rig's reprojection error, as a fraction of the images' longer side.


@dataclass(frozen=True)
class Triangulation:
    """Points in the world, and how well they agree with each view.

    Attributes:
        world: (N, K, 3) in the calibration's units, with NaN where fewer than two views saw the point.
        reprojected: (N, V, K, 2), the world points in each view's source pixels.
        view_errors: (N, V, K) distances in pixels from the given points, with NaN for a view that was not used.
        is_behind: (N, K), whether a point lies behind a camera that was used, and so cannot be what that saw.
    """

    world: np.ndarray
    reprojected: np.ndarray
    view_errors: np.ndarray
    is_behind: np.ndarray

    @property
    def errors(self) -> np.ndarray:
        """The (N, K) mean error in pixels over the views used, which is Anipose's reprojection error."""
        return np.ma.masked_invalid(self.view_errors).mean(axis=1).filled(np.nan)

    def within(self, max_error: float) -> Self:
        """Return it without the points that lie behind a camera, or over `max_error` pixels from a view's."""
        blank = np.where(self.is_behind | (self.view_errors > max_error).any(axis=1), np.nan, 0)
        return replace(
            self,
            world=self.world + blank[..., None],
            reprojected=self.reprojected + blank[:, None, :, None],
            view_errors=self.view_errors + blank[:, None],
        )


def triangulate(
    cameras: Sequence[Camera], points: np.ndarray, weights: np.ndarray | None = None, *, max_error: float = np.inf
) -> Triangulation:
    """Find points in the world by weighted linear triangulation.

    Args:
        cameras: The V cameras, in the order of the views.
        points: (N, V, K, 2) in source pixels. A missing point is NaN, and is not used.
        weights: (N, V, K) from 0 to 1, such as confidences. A point with weight 0 is not used.
        max_error: A distance in pixels. While a point is further than this from a reprojection and has three views or
            more, the view without which the others agree best is dropped.
    """
    count, views, keypoints, _ = points.shape
    seen = np.isfinite(points).all(axis=-1) * (1.0 if weights is None else np.nan_to_num(weights))
    flat_points, flat_weights = points.swapaxes(1, 2).reshape(-1, views, 2), seen.swapaxes(1, 2).reshape(-1, views)
    step = _MOMENTS_AT_ONCE * keypoints
    parts = [
        _without_outliers(cameras, flat_points[at : at + step], flat_weights[at : at + step], max_error)
        for at in range(0, len(flat_points), step)
    ]
    world, reprojected, errors = (
        np.concatenate(arrays).reshape(count, keypoints, *arrays[0].shape[1:]) for arrays in zip(*parts, strict=True)
    )
    depths = np.stack([camera.depth(world) for camera in cameras], axis=-1)
    is_behind = (np.isfinite(errors) & (depths <= 0)).any(axis=-1)
    return Triangulation(world, reprojected.swapaxes(1, 2), errors.swapaxes(1, 2), is_behind)


def median_error(errors: np.ndarray) -> float | None:
    """Return the median of the finite `errors`, which may have any shape, or None if there are none."""
    known = errors[np.isfinite(errors)]
    return float(np.median(known)) if len(known) else None


def overall_error(cameras: Sequence[Camera], points: np.ndarray) -> float | None:
    """Return the median reprojection error in pixels, with no view dropped, or None if no point has two views.

    Args:
        cameras: The V cameras, in the order of the views.
        points: (N, V, K, 2) in source pixels. At most 2,000 evenly spaced moments are used.
    """
    return median_error(triangulate(cameras, points[:: -(-len(points) // _MOMENTS_AT_ONCE)]).view_errors)


def good_error(cameras: Sequence[Camera]) -> float:
    """Return the median reprojection error in pixels that these `cameras` stay under if they are well calibrated."""
    return max(2, _GOOD_RIG * max(max(camera.size) for camera in cameras))


def _without_outliers(
    cameras: Sequence[Camera], points: np.ndarray, weights: np.ndarray, max_error: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    world, reprojected, errors = _solve(cameras, points, weights)
    for _ in range(len(cameras) - 2):
        rows = np.flatnonzero((errors > max_error).any(axis=1) & ((weights > 0).sum(axis=1) > 2))
        if not len(rows):
            break
        omissions = 1 - np.eye(len(cameras))
        left = np.stack(
            [np.nansum(_solve(cameras, points[rows], weights[rows] * kept)[2], axis=1) for kept in omissions], 1
        )
        # Confidence, which is at most 1, decides only between choices that are within a pixel of each other.
        costs = np.where(weights[rows] > 0, left + weights[rows], np.inf)
        weights[rows] *= omissions[costs.argmin(axis=1)]
        world[rows], reprojected[rows], errors[rows] = _solve(cameras, points[rows], weights[rows])
    return world, reprojected, errors


def _solve(
    cameras: Sequence[Camera], points: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return world points (P, 3), reprojections (P, V, 2) and errors (P, V), for (P, V, 2) points, (P, V) weights."""
    used = weights > 0
    known = np.where(used[..., None], points, [camera.matrix[:2, 2] for camera in cameras])
    rays = np.stack([camera.rays(known[:, v]) for v, camera in enumerate(cameras)], axis=1)
    poses = np.stack([camera.extrinsics for camera in cameras])
    equations = (np.nan_to_num(rays)[..., None] * poses[:, 2:] - poses[:, :2]) * weights[..., None, None]
    homogeneous = np.linalg.svd(equations.reshape(len(points), -1, 4), full_matrices=False)[2][:, -1]
    solved = (used.sum(axis=1) >= 2) & (homogeneous[:, 3] != 0)
    world = homogeneous[:, :3] / np.where(solved, homogeneous[:, 3], np.nan)[:, None]
    reprojected = np.stack([camera.project(world) for camera in cameras], axis=1)
    return world, reprojected, np.where(used, np.linalg.norm(reprojected - points, axis=-1), np.nan)
