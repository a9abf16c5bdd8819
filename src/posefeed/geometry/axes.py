"""An arena's own axes, from keypoints that stay in their places."""

from collections.abc import Mapping, Sequence

import numpy as np

from posefeed.errors import InputError

Axis = tuple[str, str, str]  # x, y or z, and the keypoints from which and to which it points.

_LEAST_SINE = 0.05


def axes_from(places: Mapping[str, np.ndarray], axes: Sequence[Axis], origin: str | None) -> np.ndarray:
    """Return the (3, 4) matrix that turns and shifts the calibration's points into right-handed axes.

    Args:
        places: The (3,) usual place of each keypoint, NaN if it is unknown.
        axes: Two of x, y and z, or none to keep the directions. The first is exact, and the second is made
            perpendicular to it. One that is given several times is their mean.
        origin: The keypoint that becomes the origin, or None to keep that.
    """
    for name in (*(name for _, *ends in axes for name in ends), *filter(None, [origin])):
        if np.isnan(places[name]).any():
            raise InputError(f"The axes need the keypoint {name}, which no two cameras agree on.")
    turn = np.eye(3)
    if axes:
        directions: dict[int, np.ndarray] = {}
        for letter, start, end in axes:
            axis = "xyz".index(letter)
            directions[axis] = directions.get(axis, 0) + _unit(places[end] - places[start])
        (first, exact), (second, rough), *_ = ((axis, _unit(each)) for axis, each in directions.items())
        if np.linalg.norm(np.cross(exact, rough)) < _LEAST_SINE:
            raise InputError(f"The axes {'xyz'[first]} and {'xyz'[second]} are parallel. Choose other keypoints.")
        third = 3 - first - second
        turn[first], turn[second] = exact, _unit(rough - exact * (exact @ rough))
        turn[third] = np.cross(turn[third - 2], turn[third - 1])
    return np.c_[turn, -turn @ places[origin] if origin else np.zeros(3)]


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / (np.linalg.norm(vector) or 1)
