"""Bundle adjustment: moving all lenses, cameras and boards together, until the corners fall where they were seen."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from posefeed.calibration.first_guess import as_matrix, as_vector
from posefeed.geometry.cameras import Camera

_PER_CAMERA = 15  # Rotation, translation, fx, fy, cx, cy, and the five distortions, in the order of OpenCV's Jacobian.
_OUTLIER = 1.0  # Pixels. Cauchy's loss gives a corner that is this far off half its weight.
_MOST_STEPS, _ENOUGH_GAIN = 100, 1e-6
# Where the board says little, these standard deviations keep a lens near its first guess. They are shares of the focal
# length for fx, fy, cx and cy, and count as much as an error of one pixel in one corner.
_LENS_PRIOR = np.array([0.2, 0.2, 0.1, 0.1, 1, 1, 0.02, 0.02, 1])


def adjust(
    cameras: Sequence[Camera], poses: np.ndarray, corners: np.ndarray, on_board: np.ndarray, distortions: int
) -> tuple[list[Camera], np.ndarray, np.ndarray]:
    """Refine a calibration by the method of Levenberg and Marquardt, with a robust loss. The first camera stays put.

    SciPy's `least_squares` has no sparse exact solver, and its iterative one needs many times as long here.

    Args:
        cameras: A first guess at the V cameras.
        poses: (F, 4, 4), a first guess at the board's poses in the world.
        corners: (F, V, C, 2) pixels, NaN if not seen.
        on_board: (C, 3), the corners' places on the board.
        distortions: How many of k1, k2, p1, p2 and k3 are fitted.

    Returns:
        The cameras, the poses, and the (F, V, C) distances in pixels from each corner to where they put it.
    """
    of_cameras = np.array([_values_of(camera) for camera in cameras])
    values = start = np.append(of_cameras, [as_vector(pose) for pose in poses])
    is_free, precision = np.ones(len(values), bool), np.zeros(len(values))
    is_free[:6] = False
    for view, own in enumerate(of_cameras):
        lens = slice(view * _PER_CAMERA + 6, (view + 1) * _PER_CAMERA)
        precision[lens] = (_LENS_PRIOR * np.append([own[6]] * 4, [1] * 5)) ** -2
        is_free[lens][4 + distortions :] = False

    def linearised(values: np.ndarray) -> tuple[float, np.ndarray, sparse.csr_array]:
        misses, jacobian = _misses(values, corners, on_board)
        loss = _OUTLIER**2 * np.log1p((misses**2).sum(axis=1) / _OUTLIER**2).sum()
        return loss + precision @ (values - start) ** 2, misses, jacobian

    damping, (loss, misses, jacobian) = 1e-3, linearised(values)
    for _ in range(_MOST_STEPS):
        weights = 1 / (1 + (misses**2).sum(axis=1) / _OUTLIER**2)
        weighted = jacobian.T * weights.repeat(2)
        curvature = (weighted @ jacobian + sparse.diags_array(precision)).tocsc()[is_free][:, is_free]
        slope, tried = weighted @ misses.ravel() + precision * (values - start), values.copy()
        tried[is_free] -= spsolve(curvature + damping * sparse.diags_array(curvature.diagonal()), slope[is_free])
        result = linearised(tried)
        if not (gain := 1 - result[0] / loss) > -_ENOUGH_GAIN:
            damping *= 10
            continue
        values, damping, (loss, misses, jacobian) = tried, damping / 10, result
        if gain < _ENOUGH_GAIN:
            break

    errors = np.full(corners.shape[:3], np.nan)
    errors[np.isfinite(corners[..., 0])] = np.linalg.norm(misses, axis=1)
    fitted = values[: of_cameras.size].reshape(of_cameras.shape)
    poses = np.array([as_matrix(each) for each in values[of_cameras.size :].reshape(-1, 6)])
    return [_with_values(camera, own) for camera, own in zip(cameras, fitted, strict=True)], poses, errors


def _misses(values: np.ndarray, corners: np.ndarray, on_board: np.ndarray) -> tuple[np.ndarray, sparse.csr_array]:
    """Return the (N, 2) pixels from each corner that was seen to its projection, and their derivatives by `values`."""
    misses, blocks, columns = [], [], []
    is_seen = np.isfinite(corners[..., 0])
    for frame, view in np.argwhere(is_seen.any(axis=2)):
        of_camera = view * _PER_CAMERA + np.arange(_PER_CAMERA)
        of_board = corners.shape[1] * _PER_CAMERA + frame * 6 + np.arange(6)
        camera, board, seen = values[of_camera], values[of_board], is_seen[frame, view]
        rotation, translation, *parts = cv2.composeRT(board[:3], board[3:], camera[:3], camera[3:6])
        pixels, by = cv2.projectPoints(on_board[seen], rotation, translation, _matrix(camera), camera[10:])
        by_poses = by[:, :3] @ np.hstack(parts[:4]) + by[:, 3:6] @ np.hstack(
            parts[4:]
        )  # The board's, then the camera's.
        misses.append(pixels.reshape(-1, 2) - corners[frame, view, seen])
        blocks.append(np.hstack([by_poses[:, 6:], by[:, 6:], by_poses[:, :6]]))
        columns.append(np.tile(np.append(of_camera, of_board), len(by)))
    entries = np.concatenate(blocks)
    rows = np.arange(0, entries.size + 1, entries.shape[1])
    return np.concatenate(misses), sparse.csr_array(
        (entries.ravel(), np.concatenate(columns), rows), (len(entries), len(values))
    )


def _values_of(camera: Camera) -> np.ndarray:
    return np.concatenate(
        [camera.rotation, camera.translation, camera.matrix[[0, 1, 0, 1], [0, 1, 2, 2]], camera.distortions]
    )


def _matrix(values: np.ndarray) -> np.ndarray:
    fx, fy, cx, cy = values[6:10]
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])


def _with_values(camera: Camera, values: np.ndarray) -> Camera:
    return replace(
        camera, rotation=values[:3], translation=values[3:6], matrix=_matrix(values), distortions=values[10:]
    )
