"""Choosing each camera's kind of lens, by its error on poses of the board that it was not fitted to."""

import logging

import numpy as np

from posefeed.calibration.adjustment import Optics, adjust, at_rest, board_poses, fit_alone
from posefeed.calibration.board import Board

log = logging.getLogger(__name__)

_FEWEST_POSES, _MOST_POSES, _FOLDS = 6, 30, 2
_WORTHWHILE = 0.8  # Another lens is taken if it leaves less than this share of the error.
_GOOD_ENOUGH = 0.1  # Pixels.
_STRAY = 10  # Pixels. A corner counts as no further off than this.


def lens_options(size: tuple[int, int], lens: str, terms: int | None) -> list[Optics]:
    """Return what a camera of this `size` may have, simplest first, for a `lens` of auto, pinhole or fisheye.

    `terms` fixes how many terms of distortion it has. Unless a fisheye is asked for, it is then a pinhole.
    """
    if terms is not None:
        return [Optics(size, lens == "fisheye", min(terms, 4) if lens == "fisheye" else terms)]
    options = [Optics(size, False, 2), Optics(size, False, 5), Optics(size, True, 2), Optics(size, True, 4)]
    return [each for each in options if lens in ("auto", "fisheye" if each.fisheye else "pinhole")]


def best_lens(name: str, options: list[Optics], corners: np.ndarray, board: Board) -> Optics:
    """Return the first of the `options` for the camera `name`, or a later one that predicts its corners far better.

    The (F, C, 2) `corners` are of poses of the `board` that differ from each other.
    """
    best, corners = options[0], corners[:: -(-len(corners) // _MOST_POSES) or 1]
    if len(options) == 1 or len(corners) < _FEWEST_POSES:
        return best
    least = simplest = _held_out_error(best, corners, board)
    for optics in options[1:]:
        if least > _GOOD_ENOUGH and (error := _held_out_error(optics, corners, board)) < _WORTHWHILE * least:
            best, least = optics, error
    if best != options[0]:
        kind = "fisheye" if best.fisheye else "pinhole"
        log.info(
            "%s gets a %s lens with %d terms, which lowers its error in poses that were left out from %.2f to %.2f px.",
            *(name, kind, best.terms, simplest, least),
        )
    return best


def _held_out_error(optics: Optics, corners: np.ndarray, board: Board) -> float:
    """Return the mean error in pixels, when each part of the poses is judged by a lens that is fitted to the rest."""
    errors = []
    for fold in range(_FOLDS):
        is_left_out = np.arange(len(corners)) % _FOLDS == fold
        camera, poses = fit_alone("", optics, own := corners[~is_left_out], board)
        (camera,) = adjust([camera], poses, at_rest(own[:, None]), board.corners, [optics.terms]).cameras
        errors.append(board_poses(camera, corners[is_left_out], board)[1])
    return float(np.nanmean(np.minimum(np.concatenate(errors), _STRAY)))
