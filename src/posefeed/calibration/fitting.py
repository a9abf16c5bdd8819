"""From a board's corners in several cameras to their calibration, with the checks that say whether to trust it."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from posefeed.calibration.adjustment import Optics, adjust, at_rest, fit_alone, place_cameras
from posefeed.calibration.board import Board
from posefeed.calibration.lenses import best_lens, lens_options
from posefeed.calibration.timing import Search, likely_delays, moving_corners
from posefeed.core.files import atomic_path
from posefeed.errors import InputError
from posefeed.geometry.cameras import Camera
from posefeed.geometry.triangulation import median_error, triangulate

log = logging.getLogger(__name__)

_FEWEST_POSES, _ENOUGH_POSES = 3, 8
_STILL = 2  # Pixels. A board that has moved less since the last pose says nothing new.
_UNUSABLE, _FAR_OFF = 3, 5  # Times max_error, for a camera's usual pose and for a single one.
_FAR_BETTER = 0.5  # A camera has changed if two in its place leave less than this share of the error.
_STRETCHES, _POSES_TO_SPLIT = 6, 40
_WORTHWHILE = 0.8  # Delays are kept if they leave less than this share of the error.
_WHOLE_FRAME, _MOST_SHIFTS = 0.8, 6
_POOR = 75  # The percentile of the errors at which a pose is poor.
_LEAST_TILT = 4  # Degrees.
_COLUMNS = 3
_MORE_POSES = "Show each camera the board in twenty places or more, at several tilts, and out to the picture's edges."


@dataclass(frozen=True)
class Calibration:
    """V cameras that were fitted to F poses of a board with C corners.

    Attributes:
        cameras: In the frame of the first, and in the board's unit.
        corners: (F, V, C, 2) pixels, NaN if not seen.
        errors: (F, V, C) distances in pixels from each corner to where the cameras put it.
        square_length: The median distance between neighbouring corners after triangulating, or None with one camera.
        tilt: The degrees by which the board's most tilted poses differ from its usual one.
        delays: (V,) by how many frames later each camera shows a moment than the first, or 0 if that was not fitted.
        optics: The kind of lens that each camera has, by its name.
    """

    cameras: list[Camera]
    corners: np.ndarray
    errors: np.ndarray
    square_length: float | None
    tilt: float
    delays: np.ndarray
    optics: Mapping[str, Optics]

    @property
    def frame_errors(self) -> np.ndarray:
        """The (F, V) median error of each pose in each camera, NaN where it was not seen."""
        return np.ma.median(np.ma.masked_invalid(self.errors), axis=2).filled(np.nan)

    @property
    def poor_errors(self) -> np.ndarray:
        """Each camera's (V,) error in a poor pose. Even videos that are out of step agree while the board is slow."""
        return np.nanpercentile(self.frame_errors, _POOR, axis=0)

    @property
    def error(self) -> float:
        """The highest of the `poor_errors`."""
        return float(self.poor_errors.max())

    def is_within(self, limit: float) -> bool:
        """Return whether every camera's error is under `limit` pixels in a usual pose, and twice that in a poor one."""
        return bool(np.nanmedian(self.frame_errors, axis=0).max() <= limit and self.error <= 2 * limit)


def fit_cameras(
    search: Search,
    frames: Sequence[int],
    sizes: Mapping[str, tuple[int, int]],
    board: Board,
    *,
    lens: str = "auto",
    distortions: int | None = None,
    max_error: float = 1,
) -> Calibration:
    """Calibrate cameras, or raise an `InputError` that names the one at fault.

    Args:
        search: Finds the board's corners in the cameras' videos.
        frames: The evenly spaced frames that are used.
        sizes: The width and height of each camera's images, by its name.
        board: What they saw.
        lens: pinhole or fisheye. With auto, each camera gets the one that does better on poses that are left out.
        distortions: How many terms of distortion are fitted. None chooses that in the same way.
        max_error: Above this error in pixels, the cameras' delays are fitted too. A fit is refused above three
            times this, and above half of it if a camera moved or dropped a frame.
    """
    numbers = np.tile(np.array(frames)[:, None], len(sizes))
    corners, optics = search(numbers), {}
    for view, (name, size) in enumerate(sizes.items()):
        own = corners[_where_it_moved(corners[:, [view]]), view]
        optics[name] = best_lens(name, lens_options(size, lens, distortions), own, board)
    fit = partial(_fit, optics=optics, board=board)
    found = fit(at_rest(corners))
    if len(optics) > 1 and found.error > max_error:
        for guess in likely_delays(search, frames, optics, board):
            found = _better(found, _with_delays(fit, search, numbers, guess, board))
            if found.error <= max_error:
                break
    if (suspects := _better_alone(found, board, max_error / 2)).any():
        moving = moving_corners(search, numbers + found.delays.round().astype(int), board)
        _check_steady(moving, optics, board, suspects, _UNUSABLE * max_error)
    _check_usable(found, board, _UNUSABLE * max_error)
    _log_doubts(found, max_error)
    return found


def _fit(moving: np.ndarray, optics: Mapping[str, Optics], board: Board) -> Calibration:
    """Fit each camera alone, place them, and refine them together. `moving` is as `moving_corners` returns it."""
    moving = moving[_where_it_moved(moving[..., :2])]
    counts = _pose_counts(moving[..., :2])
    if too_few := [f"{name} saw it in {n}" for name, n in zip(optics, counts, strict=True) if n < _FEWEST_POSES]:
        raise InputError(
            f"A camera must see the board in {_FEWEST_POSES} poses, but {', and '.join(too_few)}. {_MORE_POSES}"
        )
    alone = [fit_alone(*camera, moving[:, view, :, :2], board) for view, camera in enumerate(optics.items())]
    cameras, poses = [camera for camera, _ in alone], np.stack([own for _, own in alone], axis=1)
    cameras, in_world, moving = place_cameras(cameras, poses, moving, board)
    terms = [own.terms for own in optics.values()]
    cameras, in_world, corners, errors, delays = adjust(cameras, in_world, moving, board.corners, terms)
    normals = in_world[:, :3, 2]
    usual = np.linalg.svd(normals)[2][0]
    tilt = float(np.degrees(np.arccos(np.percentile(np.abs(normals @ usual), 10).clip(0, 1))))
    return Calibration(cameras, corners, errors, _square_length(cameras, corners, board), tilt, delays, optics)


def _with_delays(
    fit: Callable[[np.ndarray], Calibration], search: Search, frames: np.ndarray, guess: np.ndarray, board: Board
) -> Calibration | None:
    """Fit the cameras' delays from a (V,) `guess`, and search the frames that those point to, while that helps."""
    best = None
    with suppress(InputError):  # The shifted videos may show the board too seldom.
        for _ in range(_MOST_SHIFTS):
            shifts = guess.round().astype(int)
            found = fit(moving_corners(search, frames + shifts, board))
            if best and found.error >= best.error:
                break
            best = replace(found, delays=(guess := shifts + found.delays))
            if np.abs(found.delays).max() < _WHOLE_FRAME:
                break
    return best


def _better(simple: Calibration, other: Calibration | None) -> Calibration:
    return other if other and other.error < _WORTHWHILE * simple.error else simple


def _check_usable(found: Calibration, board: Board, limit: float) -> None:
    if not found.is_within(limit):
        raise InputError(
            f"{' or '.join(_misfits(found, board, limit))} does not fit the board together with the rest: the error is "
            f"{found.error:.1f} px, and no shift of a video was found to mend it. No camera may move or drop frames, "
            "all must film the same moments, and the board must be flat and sharp. A higher max_error accepts this fit."
        )
    if found.tilt < _LEAST_TILT:
        raise InputError(
            f"The board was tilted by only {found.tilt:.0f} degrees, which leaves the lenses and all depths "
            "unknown. Film it at tilts of 20 degrees or more."
        )


def _misfits(found: Calibration, board: Board, limit: float) -> list[str]:
    """Return the cameras without which the rest fit, or else the one with the highest error."""
    names = []
    for view, camera in enumerate(found.cameras if len(found.cameras) > 1 else []):
        rest = {name: own for name, own in found.optics.items() if name != camera.name}
        with suppress(InputError):  # The rest may be connected only through this camera.
            if _fit(at_rest(np.delete(found.corners, view, axis=1)), rest, board).is_within(limit):
                names.append(camera.name)
    return names or [found.cameras[int(found.poor_errors.argmax())].name]


def _better_alone(found: Calibration, board: Board, limit: float) -> np.ndarray:
    """Return for each of the (V,) cameras whether its error is above `limit` pixels, and far lower without the rest."""
    alone = found.poor_errors
    for view in np.flatnonzero(alone > limit):
        name = found.cameras[view].name
        alone[view] = _fit(at_rest(found.corners[:, [view]]), {name: found.optics[name]}, board).error
    return alone < _FAR_BETTER * found.poor_errors


def _check_steady(
    moving: np.ndarray, optics: Mapping[str, Optics], board: Board, suspects: np.ndarray, limit: float
) -> None:
    """Refuse one of the (V,) `suspects` if it fits far better when a second camera takes its place from some moment on.

    The error alone does not tell, because wrong lenses and distances can hide most of a knock. A fit that stays
    above `limit` pixels explains nothing.
    """
    poses = _where_it_moved(moving[..., :2])
    moving, names = moving[poses[:: max(1, len(poses) // _POSES_TO_SPLIT)]], list(optics)
    errors, views = [], []
    for view, stretch in product(np.flatnonzero(suspects), range(1, _STRETCHES)):
        seen = np.flatnonzero(np.isfinite(moving[:, view]).all(axis=2).any(axis=1))
        split = np.concatenate([moving, moving[:, [view]]], axis=1)
        before, after = np.split(seen, [len(seen) * stretch // _STRETCHES])
        split[after, view] = split[before, -1] = np.nan
        with suppress(InputError):  # Either of the two may have seen too little.
            own = _fit(split, {**optics, "": optics[names[view]]}, board).frame_errors
            own[:, view] = np.fmin(own[:, view], own[:, -1])
            errors.append(np.nanpercentile(own[:, :-1], _POOR, axis=0))
            views.append(view)
    if not errors or errors[best := int(np.sum(errors, axis=1).argmin())].max() > limit:
        return
    if (errors[best] < _FAR_BETTER * _fit(moving, optics, board).poor_errors)[suspects].any():
        raise InputError(
            f"{names[views[best]] if len(names) > 2 else ' or '.join(names)} moved or dropped a frame while the board "
            "was filmed: it fits far better as one camera before that moment and another after it. Film the board "
            "again, or cut all videos to the part after the change. A higher max_error accepts this fit."
        )


def _log_doubts(found: Calibration, max_error: float) -> None:
    usual = found.delays[np.abs(found.delays - found.delays[:, None]).sum(axis=1).argmin()]
    is_far_off = found.frame_errors > _FAR_OFF * np.maximum(max_error, np.nanmedian(found.frame_errors, axis=0))
    facts = found.delays - usual, _pose_counts(found.corners), is_far_off.sum(axis=0)
    for camera, delay, poses, wrong in zip(found.cameras, *facts, strict=True):
        lag = f"{abs(delay):.1f} frames {'later' if delay > 0 else 'earlier'}"
        if abs(delay) >= _WHOLE_FRAME:
            log.warning(
                "The video of %s is out of step: it shows each moment %s than the rest. The calibration allows for "
                "that, but in recordings of animals, frame N must show the same moment in every video.",
                *(camera.name, lag),
            )
        elif abs(delay) >= 0.1:
            log.info("%s shows each moment %s than the rest, which the calibration allows for.", camera.name, lag)
        if poses < _ENOUGH_POSES:
            log.warning(
                "%s saw the board in only %d poses, so its lens is uncertain. %s", camera.name, poses, _MORE_POSES
            )
        if wrong > 1:
            log.warning("%s disagrees with the rest in %d poses. Has its video dropped a frame?", camera.name, wrong)


def _where_it_moved(corners: np.ndarray) -> list[int]:
    """Return the frames of the (F, V, C, 2) `corners` in which the board is seen, and is not where it was last."""
    kept: list[int] = []
    for frame in np.flatnonzero(np.isfinite(corners).any(axis=(1, 2, 3))).tolist():
        steps = np.ma.masked_invalid(np.linalg.norm(corners[frame] - corners[kept[-1]], axis=-1)) if kept else None
        is_seen = np.isfinite(corners[frame, ..., 0]).any(axis=1)
        if steps is None or (np.ma.filled(np.ma.median(steps, axis=1), np.inf)[is_seen] > _STILL).any():
            kept.append(frame)
    return kept


def _pose_counts(corners: np.ndarray) -> list[int]:
    return [len(_where_it_moved(corners[:, [view]])) for view in range(corners.shape[1])]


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
    with atomic_path(path) as unfinished:
        figure.savefig(unfinished, format="png", dpi=90)
