"""From a board's corners in several cameras to their calibration, with the checks that say whether to trust it."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from posefeed.calibration.adjustment import adjust, fit_alone, place_cameras
from posefeed.calibration.board import Board
from posefeed.core.files import atomic_path
from posefeed.errors import InputError
from posefeed.geometry.cameras import Camera
from posefeed.geometry.triangulation import median_error, triangulate

log = logging.getLogger(__name__)

_FEWEST_POSES, _ENOUGH_POSES = 3, 8
_STILL = 2  # Pixels. A board that has moved less since the last pose says nothing new.
_TIMES_WORSE, _FAR_OFF = 3, 5
_LEAST_TILT = 4  # Degrees.
_COLUMNS = 3


@dataclass(frozen=True)
class Calibration:
    """V cameras that were fitted to F poses of a board with C corners.

    Attributes:
        cameras: In the frame of the first, and in the board's unit.
        corners: (F, V, C, 2) pixels, NaN if not seen.
        errors: (F, V, C) distances in pixels from each corner to where the cameras put it.
        square_length: The median distance between neighbouring corners after triangulating, or None with one camera.
        tilt: The degrees by which the board's most tilted poses differ from its usual one.
    """

    cameras: list[Camera]
    corners: np.ndarray
    errors: np.ndarray
    square_length: float | None
    tilt: float

    @property
    def frame_errors(self) -> np.ndarray:
        """The (F, V) median error of each pose in each camera, NaN where it was not seen."""
        return np.ma.median(np.ma.masked_invalid(self.errors), axis=2).filled(np.nan)

    @property
    def poor_errors(self) -> np.ndarray:
        """Each camera's (V,) error in a poor pose. Even videos that are out of step agree while the board is slow."""
        return np.nanpercentile(self.frame_errors, 75, axis=0)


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
    together = _fit_together(cameras, poses, corners, board, distortions)
    if late := _out_of_step(together, cameras, poses, corners, board, distortions, max_error):
        raise InputError(
            f"The video of {' or '.join(late)} is out of step with the rest: by itself it fits the board, but with "
            f"them it is {together.poor_errors.max():.1f} px off. Frame N must show the same moment in every video, "
            "and no camera may move. Trim the videos, or raise max_error to accept this."
        )
    if together.tilt < _LEAST_TILT:
        raise InputError(
            f"The board was tilted by only {together.tilt:.0f} degrees, which leaves the lenses and all depths "
            "unknown. Film it at tilts of 20 degrees or more."
        )
    for camera, errors in zip(cameras, together.frame_errors.T, strict=True):
        if (count := (errors > _FAR_OFF * max_error).sum()) > 1:
            log.warning("%s disagrees with the rest in %d poses. Has its video dropped a frame?", camera.name, count)
    return together


def _fit_together(
    cameras: list[Camera], poses: np.ndarray, corners: np.ndarray, board: Board, distortions: int
) -> Calibration:
    """Place and refine `cameras` that were fitted alone, and saw the board at these (F, V, 4, 4) `poses`."""
    is_seen = np.isfinite(poses[..., 0, 0]).any(axis=1)
    cameras, in_world, corners = place_cameras(cameras, poses[is_seen], corners[is_seen], board)
    cameras, in_world, errors = adjust(cameras, in_world, corners, board.corners, distortions)
    normals = in_world[:, :3, 2]
    usual = np.linalg.svd(normals)[2][0]
    tilt = float(np.degrees(np.arccos(np.percentile(np.abs(normals @ usual), 10).clip(0, 1))))
    return Calibration(cameras, corners, errors, _square_length(cameras, corners, board), tilt)


def _out_of_step(
    together: Calibration,
    cameras: list[Camera],
    poses: np.ndarray,
    corners: np.ndarray,
    board: Board,
    distortions: int,
    max_error: float,
) -> list[str]:
    """Return the cameras that may be why some fit the board far worse `together` than alone, if any do."""

    def error_of(views: list[int]) -> float:
        try:
            chosen = [cameras[view] for view in views]
            return _fit_together(chosen, poses[:, views], corners[:, views], board, distortions).poor_errors.max()
        except InputError:  # They are connected only through a camera that is left out.
            return np.inf

    suspects = []
    for view in np.flatnonzero(together.poor_errors > max_error).tolist():
        if together.poor_errors[view] > _TIMES_WORSE * error_of([view]):
            suspects.append(cameras[view].name)
        else:
            log.warning(
                "Even by itself, %s fits the board poorly. Is the board flat and sharp in its video? A wide lens may "
                "need distortions=5.",
                cameras[view].name,
            )
    if not suspects:
        return []
    views = range(len(cameras))
    agree_without = [view for view in views if error_of([other for other in views if other != view]) <= max_error]
    return [cameras[view].name for view in agree_without] or suspects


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


def _square_length(cameras: list[Camera], corners: np.ndarray, board: Board) -> float | None:
    if len(cameras) == 1:
        return None
    world = triangulate(cameras, corners).world.reshape(len(corners), *board.grid, 3)
    return median_error(np.concatenate([np.linalg.norm(np.diff(world, axis=axis), axis=-1).ravel() for axis in (1, 2)]))


def plot_coverage(path: Path, calibration: Calibration) -> None:
    """Draw the corners of a `calibration` in each camera's picture, coloured by their error, to the PNG file `path`."""
    count = len(calibration.cameras)
    rows = -(-count // _COLUMNS)
    columns = -(-count // rows)
    figure = Figure(figsize=(4 * columns + 1, 3.4 * rows), layout="constrained")
    for view, camera in enumerate(calibration.cameras):
        axes, errors = figure.add_subplot(rows, columns, view + 1), calibration.errors[:, view]
        x, y = calibration.corners[:, view].T
        dots = axes.scatter(x, y, c=errors.T, s=4, vmin=0, vmax=1, cmap="plasma")
        axes.set(xlim=(0, camera.size[0]), ylim=(camera.size[1], 0), aspect="equal", xticks=[], yticks=[])
        axes.set_title(f"{camera.name}: {np.nanmedian(errors):.2f} px", parse_math=False)
    figure.colorbar(dots, ax=figure.axes, label="reprojection error in pixels", shrink=0.6, extend="max")
    with atomic_path(path) as partial:
        figure.savefig(partial, format="png", dpi=90)
