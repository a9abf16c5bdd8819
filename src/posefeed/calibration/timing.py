"""What tells how late a camera is: how fast the board's corners move, and when the board turns."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from posefeed.calibration.adjustment import Optics, fit_alone
from posefeed.calibration.board import Board

# It takes (F, V) frame numbers, and returns the (F, V, C, 2) corners in those frames of V videos, NaN if not seen.
Search = Callable[[np.ndarray], np.ndarray]

_FEWEST_TURNS = 5
_STRETCH, _CLOSER = 120, 8  # So many frames, which are so many times closer than the rest.


def moving_corners(search: Search, frames: np.ndarray, board: Board) -> np.ndarray:
    """Return (F, V, C, 4): the corners in these (F, V) `frames`, and their velocities in pixels a frame.

    The velocity of a corner that neither of the adjacent frames shows is 0.
    """
    before, corners, after = np.split(search(np.concatenate([frames - 1, frames, frames + 1])), 3)
    steps = [-_steps(corners, before, board), _steps(corners, after, board)]
    return np.concatenate([corners, np.ma.masked_invalid(steps).mean(axis=0).filled(0)], axis=-1)


def _steps(corners: np.ndarray, adjacent: np.ndarray, board: Board) -> np.ndarray:
    """An adjacent frame may number a chessboard's corners from another end, so the shortest steps are the real ones."""
    steps = np.stack([adjacent[:, :, numbers] - corners for numbers in board.turns])
    shortest = np.nansum(np.abs(steps), axis=(3, 4), keepdims=True).argmin(axis=0, keepdims=True)
    return np.take_along_axis(steps, shortest, axis=0)[0]


def likely_delays(
    search: Search, frames: Sequence[int], optics: Mapping[str, Optics], board: Board
) -> list[np.ndarray]:
    """Return a few guesses at the (V,) delays in frames of cameras with these `optics`, the last of which is none.

    The evenly spaced `frames` show a long delay, and a stretch of closer ones in the middle shows a short one.
    """
    spacing = (frames[-1] - frames[0]) / (len(frames) - 1)
    step = math.ceil(spacing / _CLOSER)
    stretch = frames[len(frames) // 2] + step * (np.arange(_STRETCH) - _STRETCH // 2)
    corners = search(np.transpose([[*frames, *stretch]] * len(optics)))
    poses = np.stack([fit_alone(*own, corners[:, view], board)[1] for view, own in enumerate(optics.items())], axis=1)
    guesses = step * _lags(poses[len(frames) :]), spacing * _lags(poses[: len(frames)])
    return [*filter(np.any, guesses), np.zeros(len(optics))]


def _lags(poses: np.ndarray) -> np.ndarray:
    """Return by how many of the (F, V, 4, 4) `poses` each of the (V,) cameras seems to lag behind the first.

    The angle by which the board tilts from one pose to the next is the same from wherever it is seen.
    """
    normals = poses[..., :3, 2]
    angles = np.linalg.norm(np.diff(normals, axis=0), axis=-1)
    lags = np.array(sorted(range(-(len(angles) // 2), len(angles) // 2 + 1), key=abs))
    padded = np.pad(angles, [(len(angles), len(angles)), (0, 0)], constant_values=np.nan)
    shifted = padded[len(angles) + lags[:, None] + np.arange(len(angles))]
    first = angles[:, :1]
    differences = np.ma.masked_invalid(np.abs(shifted - first) / (shifted + first + 1e-9))
    costs = np.where(differences.count(axis=1) >= _FEWEST_TURNS, differences.mean(axis=1).filled(1), np.nan)
    is_clear = 2 * np.fmin.reduce(costs) < costs[0]
    return np.where(is_clear, lags[np.nan_to_num(costs, nan=1).argmin(axis=0)], 0)
