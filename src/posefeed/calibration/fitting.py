"""From a board's corners in several cameras to their calibration, with the checks that say whether to trust it."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from posefeed.calibration.adjustment import adjust
from posefeed.calibration.board import Board
from posefeed.calibration.first_guess import fit_alone, place_cameras
from posefeed.errors import InputError
from posefeed.geometry.cameras import Camera
from posefeed.geometry.triangulation import median_error, triangulate

log = logging.getLogger(__name__)

_FEWEST_POSES, _ENOUGH_POSES = 3, 8
_STILL = 2  # Pixels. A board that has moved less since the last pose says nothing new.
_TIMES_WORSE = 3


@dataclass(frozen=True)
class Calibration:
    """V cameras that were fitted to F poses of a board with C corners.

    Attributes:
        cameras: In the frame of the first, and in the board's unit.
        corners: (F, V, C, 2) pixels, NaN if not seen.
        errors: (F, V, C) distances in pixels from each corner to where the cameras put it.
        square_length: The median distance between neighbouring corners after triangulating, or None with one camera.
    """

    cameras: list[Camera]
    corners: np.ndarray
    errors: np.ndarray
    square_length: float | None


def fit_cameras(
    corners: np.ndarray,
    sizes: Mapping[str, tuple[int, int]],
    board: Board,
    *,
    distortions: int = 2,
    max_error: float = 1,
) -> Calibration:
    """Calibrate cameras, or raise an `InputError` that names the one at fault.

    Args:
        corners: (F, V, C, 2) pixels of the board's corners at F moments, NaN if not seen.
        sizes: The width and height of each camera's images, by its name.
        board: What they saw.
        distortions: How many of k1, k2, p1, p2 and k3 are fitted.
        max_error: A camera is out of step if its error in pixels is above this, and far above what it has by itself.
    """
    corners = _where_it_moved(corners)
    _check_enough({name: len(_where_it_moved(corners[:, [view]])) for view, name in enumerate(sizes)})
    alone = [fit_alone(*camera, corners[:, view], board) for view, camera in enumerate(sizes.items())]
    cameras, poses = [camera for camera, _ in alone], np.stack([own for _, own in alone], axis=1)
    placed, in_world, numbered = place_cameras(cameras, poses, corners, board)
    placed, errors = adjust(placed, in_world, numbered, board.corners, distortions)

    faults = {}
    for view, camera in enumerate(cameras):
        if (together := _poor_error(errors[:, view])) > max_error:
            seen = np.isfinite(poses[:, view, 0, 0])
            _, own = adjust([camera], poses[seen, view], corners[seen, view, None], board.corners, distortions)
            if together > _TIMES_WORSE * _poor_error(own[:, 0]):
                faults[camera.name] = together
            else:
                log.warning(
                    "Even by itself, %s fits the board poorly. Is the board flat and sharp in its video? A wide lens "
                    "may need distortions=5.",
                    camera.name,
                )
    if faults:
        worst = max(faults.values())
        names = list(sizes) if len(sizes) == 2 else [name for name, error in faults.items() if error > worst / 2]
        raise InputError(
            f"The video of {' or '.join(names)} is out of step with the rest: by itself it fits the board, but "
            f"with them it is {worst:.1f} px off. Frame N must show the same moment in every video, and no camera may "
            "move. Trim the videos, or raise max_error to accept this."
        )
    return Calibration(placed, numbered, errors, _square_length(placed, numbered, board) if len(placed) > 1 else None)


def _where_it_moved(corners: np.ndarray) -> np.ndarray:
    """Return the frames of the (F, V, C, 2) `corners` in which the board is seen, and is not where it was last."""
    kept: list[int] = []
    for frame in np.flatnonzero(np.isfinite(corners).any(axis=(1, 2, 3))).tolist():
        steps = np.ma.masked_invalid(np.linalg.norm(corners[frame] - corners[kept[-1]], axis=-1)) if kept else None
        is_seen = np.isfinite(corners[frame, ..., 0]).any(axis=1)
        if steps is None or (np.ma.filled(np.ma.median(steps, axis=1), np.inf)[is_seen] > _STILL).any():
            kept.append(frame)
    return corners[kept]


def _check_enough(poses: Mapping[str, int]) -> None:
    advice = "Show each camera the board in twenty places or more, at several tilts, and out to the picture's edges."
    if too_few := [f"{name} saw it in {count}" for name, count in poses.items() if count < _FEWEST_POSES]:
        raise InputError(
            f"A camera must see the board in {_FEWEST_POSES} poses, but {', and '.join(too_few)}. {advice}"
        )
    for name, count in poses.items():
        if count < _ENOUGH_POSES:
            log.warning("%s saw the board in only %d poses, so its lens is uncertain. %s", name, count, advice)


def _poor_error(errors: np.ndarray) -> float:
    """Return the median error of a poor frame among (F, C) `errors`. A board that rests is in step in any case."""
    return float(np.percentile([median_error(frame) for frame in errors if np.isfinite(frame).any()], 75))


def _square_length(cameras: list[Camera], corners: np.ndarray, board: Board) -> float | None:
    world = triangulate(cameras, corners).world.reshape(len(corners), *board.grid, 3)
    return median_error(np.concatenate([np.linalg.norm(np.diff(world, axis=axis), axis=-1).ravel() for axis in (1, 2)]))
