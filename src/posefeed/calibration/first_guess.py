"""Each camera by itself, and then their places relative to each other: where bundle adjustment starts.

A pose is a (4, 4) matrix that takes points from the board's frame or the world's into another.
"""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree
from scipy.spatial.transform import Rotation

from posefeed.calibration.board import Board
from posefeed.errors import InputError
from posefeed.geometry.cameras import Camera
from posefeed.geometry.variety import most_varied

_MOST_VIEWS = 25  # OpenCV's time grows with their cube, and bundle adjustment then uses them all.
_ONE_LENS_TERM = (
    cv2.CALIB_FIX_ASPECT_RATIO
    | cv2.CALIB_FIX_PRINCIPAL_POINT
    | cv2.CALIB_ZERO_TANGENT_DIST
    | cv2.CALIB_FIX_K2
    | cv2.CALIB_FIX_K3
)


def fit_alone(name: str, size: tuple[int, int], corners: np.ndarray, board: Board) -> tuple[Camera, np.ndarray]:
    """Fit a simple lens to one camera's view of the `board`.

    Args:
        name: The camera's name.
        size: The width and height of its images.
        corners: (F, C, 2) pixels, NaN if not seen.
        board: What it saw.

    Returns:
        The camera, at the world's origin, and the board's (F, 4, 4) poses before it, NaN where it saw none.
    """
    is_seen = np.isfinite(corners[..., 0])
    frames = np.flatnonzero(is_seen.any(axis=1))
    on_board = [board.corners[seen].astype(np.float32) for seen in is_seen[frames]]
    in_image = [corners[frame, is_seen[frame]].astype(np.float32) for frame in frames]
    views = most_varied(np.array([[*each.mean(axis=0), *3 * each.std(axis=0)] for each in in_image]), _MOST_VIEWS)
    _, matrix, distortions, _, _ = cv2.calibrateCamera(
        [on_board[view] for view in views],
        [in_image[view] for view in views],
        size,
        np.eye(3),
        None,
        flags=_ONE_LENS_TERM,
    )
    poses = np.full((len(corners), 4, 4), np.nan)
    for frame, points, pixels in zip(frames, on_board, in_image, strict=True):
        _, rotation, translation = cv2.solvePnP(points, pixels, matrix, distortions)
        poses[frame] = as_matrix(np.append(rotation, translation))
    return Camera(name, size, matrix, distortions.ravel()[:5], np.zeros(3), np.zeros(3)), poses


def place_cameras(
    cameras: Sequence[Camera], poses: np.ndarray, corners: np.ndarray, board: Board
) -> tuple[list[Camera], np.ndarray, np.ndarray]:
    """Put the cameras into the frame of the first, through the pairs that saw the board together most often.

    Args:
        cameras: The V cameras, each at the origin.
        poses: (F, V, 4, 4), the board before each of them. Some camera saw it in every frame.
        corners: (F, V, C, 2) pixels, NaN if not seen.
        board: What they saw.

    Returns:
        The cameras, the board's (F, 4, 4) poses in the world, and the corners, which all cameras now number alike.
    """
    is_seen = np.isfinite(poses[..., 0, 0])
    order, _ = breadth_first_order(minimum_spanning_tree(-(is_seen.T @ (1.0 * is_seen))), 0, directed=False)
    if apart := [camera.name for number, camera in enumerate(cameras) if number not in order]:
        raise InputError(
            f"The board was never seen at the same moment by {' or '.join(apart)} and by "
            f"{' or '.join(cameras[number].name for number in order)}. Hold it where two of them see it together."
        )
    turns = np.array([_turn(board.corners, numbers) for numbers in board.turns])
    placed, corners, in_world = np.tile(np.eye(4), (len(cameras), 1, 1)), corners.copy(), poses[:, 0].copy()
    for view in order[1:]:
        shared = is_seen[:, view] & np.isfinite(in_world[:, 0, 0])
        options = poses[shared, view, None] @ turns @ np.linalg.inv(in_world[shared, None])
        placed[view], ways = _most_agreed(options)
        for frame, way in zip(np.flatnonzero(shared), ways, strict=True):
            corners[frame, view] = corners[frame, view, board.turns[way]]
        in_world[is_seen[:, view] & ~shared] = np.linalg.inv(placed[view]) @ poses[is_seen[:, view] & ~shared, view]
    vectors = map(as_vector, placed)
    return (
        [replace(c, rotation=v[:3], translation=v[3:]) for c, v in zip(cameras, vectors, strict=True)],
        in_world,
        corners,
    )


def as_matrix(vector: np.ndarray) -> np.ndarray:
    """Return the pose that has the (6,) Rodrigues rotation and translation in `vector`."""
    return np.block([[Rotation.from_rotvec(vector[:3]).as_matrix(), vector[3:, None]], [np.eye(4)[3]]])


def as_vector(pose: np.ndarray) -> np.ndarray:
    """Return the (6,) Rodrigues rotation and translation of a `pose`."""
    return np.append(Rotation.from_matrix(pose[:3, :3]).as_rotvec(), pose[:3, 3])


def _turn(corners: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Return the pose that moves each of a board's (C, 3) `corners` to the one whose number it gets in `numbers`."""
    centre = corners.mean(axis=0)
    rotation, _ = Rotation.align_vectors(corners[numbers] - centre, corners - centre)
    return as_matrix(np.append(rotation.as_rotvec(), centre - rotation.apply(centre)))


def _most_agreed(options: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of (N, S, 4, 4) poses, of which one in each row is right, return the most typical, and each row's nearest."""
    rotations = options[..., :3, :3].reshape(*options.shape[:2], 9)
    likeness = np.einsum("nsk,mtk->nsmt", rotations, rotations)  # It is 3 for equal rotations.
    best = np.unravel_index(np.sqrt(np.abs(3 - likeness.max(axis=3))).sum(axis=2).argmin(), options.shape[:2])
    return options[best], likeness[best].argmax(axis=1)
