"""The arena's own axes, from a board that lies on its floor."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import least_squares

from posefeed.calibration.adjustment import as_matrix, as_vector, board_poses
from posefeed.calibration.board import Board
from posefeed.errors import InputError
from posefeed.geometry.cameras import Camera

log = logging.getLogger(__name__)


def on_the_floor(cameras: Sequence[Camera], corners: np.ndarray, board: Board, limit: float) -> list[Camera]:
    """Return the `cameras` in axes whose origin is the middle of the `board`, with x across it and z up from its face.

    Args:
        cameras: The V calibrated cameras.
        corners: (V, C, 2) pixels of the board on the floor, NaN if not seen. One camera is enough.
        board: What they saw.
        limit: The median error in pixels above which a camera is taken to have moved.
    """
    views = np.flatnonzero(np.isfinite(corners).any(axis=(1, 2))).tolist()
    if not views:
        raise InputError("No camera sees the board in the frame or the videos that floor names.")
    poses = [np.vstack([camera.extrinsics, [0, 0, 0, 1]]) for camera in cameras]

    def misses(values: np.ndarray, view: int) -> np.ndarray:
        pixels = cameras[view].project(board.corners @ as_matrix(values)[:3, :3].T + values[3:])
        options = (corners[view, numbers] - pixels for numbers in board.turns)  # A chessboard has no top.
        return min((each[np.isfinite(each[:, 0])] for each in options), key=lambda each: np.abs(each).mean())

    alone = (np.linalg.inv(poses[v]) @ board_poses(cameras[v], corners[[v]], board)[0][0] for v in views)
    fits = (
        least_squares(
            lambda values: np.concatenate([misses(values, v) for v in views]).ravel(), as_vector(start), loss="soft_l1"
        )
        for start in alone
    )
    found = min(fits, key=lambda fit: fit.cost).x
    errors = {cameras[view].name: np.median(np.linalg.norm(misses(found, view), axis=1)) for view in views}
    if max(errors.values()) > limit:
        raise InputError(
            f"The cameras disagree by {max(errors.values()):.1f} px on where the board on the floor is. It must lie "
            "still, and no camera may have moved since the calibration's videos."
        )
    log.info("The origin is the middle of the board on the floor, as %s saw it, and z is up.", " and ".join(errors))
    # OpenCV's z runs into the board's face, and its y down the board.
    floor = as_matrix(found) @ as_matrix(np.append([np.pi, 0, 0], board.corners.mean(axis=0)))
    if (poses[views[0]] @ floor)[:3, 2] @ (poses[views[0]] @ floor)[:3, 3] > 0:  # A chessboard may be seen mirrored.
        floor = floor @ as_matrix(np.array([np.pi, 0, 0, 0, 0, 0]))
    vectors = (as_vector(pose @ floor) for pose in poses)
    return [replace(each, rotation=own[:3], translation=own[3:]) for each, own in zip(cameras, vectors, strict=True)]
