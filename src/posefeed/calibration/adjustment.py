"""A first guess of the cameras and the board's poses, and the bundle adjustment that refines it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree
from scipy.sparse.linalg import spsolve
from scipy.spatial.transform import Rotation

from posefeed.calibration.board import Board
from posefeed.errors import InputError
from posefeed.geometry.cameras import Camera
from posefeed.geometry.variety import most_varied

_MOST_VIEWS = 25  # OpenCV's time grows with their cube, and bundle adjustment then uses them all.
_ONE_LENS_TERM = cv2.CALIB_FIX_PRINCIPAL_POINT | cv2.CALIB_ZERO_TANGENT_DIST | cv2.CALIB_FIX_K2 | cv2.CALIB_FIX_K3
_FISHEYE_FOCALS = np.geomspace(0.25, 1.5, 13)  # That are tried, as shares of the image's longer side.
_NOT_SQUARE = 0.8  # Pixels count as oblong if that leaves less than this share of the error.
# A camera's values: rotation, translation, fx, fy, cx, cy and five distortions, in the order of OpenCV's Jacobian.
# Then its delay in frames, and by how much that changes from the top row to the bottom, as with a rolling shutter.
_PER_CAMERA, _LENS, _DISTORTIONS, _TIMING = 17, slice(6, 15), slice(10, 15), slice(15, 17)
_OUTLIER = 1.0  # Pixels. Cauchy's loss gives a corner that is this far off half its weight.
_MOST_STEPS, _ENOUGH_GAIN = 100, 1e-6
# Where the board says little, these standard deviations keep a lens near its first guess. They are shares of the focal
# length for fx, fy, cx and cy, and count as much as an error of one pixel in one corner.
_LENS_PRIOR = np.array([0.2, 0.2, 0.1, 0.1, 1, 1, 0.02, 0.02, 1])
_TIMING_PRIOR = np.array([10.0, 1])  # Frames.


class Optics(NamedTuple):
    """What is known of a camera before it is fitted.

    Attributes:
        size: The width and height of its images.
        fisheye: Whether its lens follows OpenCV's fisheye model.
        terms: How many of k1, k2, p1, p2 and k3 are fitted, or of a fisheye's k1 to k4.
    """

    size: tuple[int, int]
    fisheye: bool = False
    terms: int = 2


def fit_alone(name: str, optics: Optics, corners: np.ndarray, board: Board) -> tuple[Camera, np.ndarray]:
    """Fit a simple lens to one camera's view of the `board`.

    Args:
        name: The camera's name.
        optics: The size of its images, and its kind of lens.
        corners: (F, C, 2) pixels, NaN if not seen.
        board: What it saw.

    Returns:
        The camera, at the world's origin, and the board's (F, 4, 4) poses before it, NaN where it saw none.
    """
    seen = corners[np.isfinite(corners[..., 0]).any(axis=1)]
    places = np.c_[np.nanmean(seen, axis=1), 3 * np.nanstd(seen, axis=1)]
    guess = _fisheye_for if optics.fisheye else _pinhole_for
    camera = guess(name, optics.size, seen[most_varied(places, _MOST_VIEWS)], board)
    return camera, board_poses(camera, corners, board)[0]


def _pinhole_for(name: str, size: tuple[int, int], corners: np.ndarray, board: Board) -> Camera:
    is_seen = np.isfinite(corners[..., 0])
    on_board = [board.corners[seen].astype(np.float32) for seen in is_seen]
    in_image = [own[seen].astype(np.float32) for own, seen in zip(corners, is_seen, strict=True)]
    square, oblong = (
        cv2.calibrateCamera(on_board, in_image, size, np.eye(3), None, flags=_ONE_LENS_TERM | flag)
        for flag in (cv2.CALIB_FIX_ASPECT_RATIO, 0)
    )
    _, matrix, distortions, _, _ = oblong if oblong[0] < _NOT_SQUARE * square[0] else square
    return Camera(name, size, matrix, distortions.ravel()[:5], np.zeros(3), np.zeros(3))


def _fisheye_for(name: str, size: tuple[int, int], corners: np.ndarray, board: Board) -> Camera:
    """OpenCV's own fit of a fisheye often fails, so ideal ones of several focal lengths are tried."""
    matrices = (np.array([[f, 0, size[0] / 2], [0, f, size[1] / 2], [0, 0, 1]]) for f in max(size) * _FISHEYE_FOCALS)
    cameras = (Camera(name, size, matrix, np.zeros(4), np.zeros(3), np.zeros(3), fisheye=True) for matrix in matrices)
    return min(cameras, key=lambda camera: np.nanmean(board_poses(camera, corners[::2], board)[1]))


def board_poses(camera: Camera, corners: np.ndarray, board: Board) -> tuple[np.ndarray, np.ndarray]:
    """Return the `board`'s (F, 4, 4) poses before a `camera`, and the (F, C) pixel errors of its (F, C, 2) `corners`.

    Both are NaN where it was not seen.
    """
    poses, errors = np.full((len(corners), 4, 4), np.nan), np.full(corners.shape[:2], np.nan)
    for frame in np.flatnonzero((is_seen := np.isfinite(corners[..., 0])).any(axis=1)):
        points, pixels = board.corners[is_seen[frame]], corners[frame, is_seen[frame]]
        _, rotation, translation = cv2.solvePnP(points, camera.rays(pixels), np.eye(3), None)
        poses[frame] = as_matrix(np.append(rotation, translation))
        expected = replace(camera, rotation=rotation.ravel(), translation=translation.ravel()).project(points)
        errors[frame, is_seen[frame]] = np.linalg.norm(expected - pixels, axis=1)
    return poses, errors


def place_cameras(
    cameras: Sequence[Camera], poses: np.ndarray, corners: np.ndarray, board: Board
) -> tuple[list[Camera], np.ndarray, np.ndarray]:
    """Put the cameras into the frame of the first, through the pairs that saw the board together most often.

    Args:
        cameras: The V cameras, each at the origin.
        poses: (F, V, 4, 4), the board before each of them. Some camera saw it in every frame.
        corners: (F, V, C, ...) whatever is known of each corner.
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


def at_rest(corners: np.ndarray) -> np.ndarray:
    """Return the `corners` with velocities of 0, with which no delay is fitted."""
    return np.concatenate([corners, np.zeros_like(corners)], axis=-1)


class Adjusted(NamedTuple):
    """The result of a bundle adjustment.

    Attributes:
        cameras: The V cameras.
        poses: (F, 4, 4), the board's poses in the world.
        corners: (F, V, C, 2) pixels, moved to where they were at the first camera's moments.
        errors: (F, V, C) distances in pixels from each corner to where the cameras put it.
        delays: (V,) in frames. A camera with the delay D shows in frame N + D what the first shows in frame N.
    """

    cameras: list[Camera]
    poses: np.ndarray
    corners: np.ndarray
    errors: np.ndarray
    delays: np.ndarray


def adjust(
    cameras: Sequence[Camera], poses: np.ndarray, moving: np.ndarray, on_board: np.ndarray, terms: Sequence[int]
) -> Adjusted:
    """Refine a calibration by the method of Levenberg and Marquardt, with a robust loss. The first camera stays put.

    SciPy's `least_squares` has no sparse exact solver, and its iterative one needs many times as long here.

    Args:
        cameras: A first guess at the V cameras.
        poses: (F, 4, 4), a first guess at the board's poses in the world.
        moving: (F, V, C, 4), the corners' pixels, NaN if not seen, and their velocities in pixels a frame. With
            velocities of 0, all cameras are taken to show the same moments.
        on_board: (C, 3), the corners' places on the board.
        terms: How many terms of each camera's distortion are fitted.
    """
    of_cameras = np.array([_values_of(camera) for camera in cameras])
    values = start = np.append(of_cameras, [as_vector(pose) for pose in poses])
    is_free, precision = np.ones(len(values), bool), np.zeros(len(values))
    is_free[:6] = is_free[_TIMING.start] = False
    for view, own in enumerate(of_cameras):
        places = slice(view * _PER_CAMERA, (view + 1) * _PER_CAMERA)
        precision[places][_LENS] = (_LENS_PRIOR * np.append([own[6]] * 4, [1] * 5)) ** -2
        precision[places][_TIMING] = _TIMING_PRIOR**-2
        is_free[places][_DISTORTIONS][terms[view] :] = False
    corners, velocities = np.split(moving, 2, axis=-1)
    rows = corners[..., 1:] / np.array([camera.size[1] for camera in cameras])[:, None, None] - 0.5
    by_timing = np.stack([velocities, velocities * rows], axis=-1)

    def linearised(values: np.ndarray) -> tuple[float, np.ndarray, sparse.csr_array]:
        misses, jacobian = _misses(cameras, values, corners, by_timing, on_board)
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
    cameras = [_with_values(camera, own) for camera, own in zip(cameras, fitted, strict=True)]
    corners = corners + np.einsum("fvcxt,vt->fvcx", by_timing, fitted[:, _TIMING])
    return Adjusted(cameras, poses, corners, errors, fitted[:, _TIMING.start])


def _misses(
    cameras: Sequence[Camera], values: np.ndarray, corners: np.ndarray, by_timing: np.ndarray, on_board: np.ndarray
) -> tuple[np.ndarray, sparse.csr_array]:
    """Return the (N, 2) pixels from each corner that was seen to its projection, and their derivatives by `values`."""
    misses, blocks, columns = [], [], []
    is_seen = np.isfinite(corners[..., 0])
    for frame, view in np.argwhere(is_seen.any(axis=2)):
        of_camera = view * _PER_CAMERA + np.arange(_PER_CAMERA)
        of_board = corners.shape[1] * _PER_CAMERA + frame * 6 + np.arange(6)
        camera, board, seen = values[of_camera], values[of_board], is_seen[frame, view]
        rotation, translation, *parts = cv2.composeRT(board[:3], board[3:], camera[:3], camera[3:6])
        pixels, by = _projected(on_board[seen], rotation, translation, camera, is_fisheye=cameras[view].fisheye)
        by_poses = by[:, :3] @ np.hstack(parts[:4]) + by[:, 3:6] @ np.hstack(parts[4:])
        by_board, by_camera, by_time = by_poses[:, :6], by_poses[:, 6:], by_timing[frame, view, seen]
        misses.append(pixels.reshape(-1, 2) - corners[frame, view, seen] - by_time @ camera[_TIMING])
        blocks.append(np.hstack([by_camera, by[:, 6:], -by_time.reshape(-1, 2), by_board]))
        columns.append(np.tile(np.append(of_camera, of_board), len(by)))
    entries = np.concatenate(blocks)
    rows = np.arange(0, entries.size + 1, entries.shape[1])
    return np.concatenate(misses), sparse.csr_array(
        (entries.ravel(), np.concatenate(columns), rows), (len(entries), len(values))
    )


def _projected(
    points: np.ndarray, rotation: np.ndarray, translation: np.ndarray, values: np.ndarray, *, is_fisheye: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixels of (N, 3) `points` in a camera with these `values`, and their (2 N, 15) derivatives."""
    if not is_fisheye:
        return cv2.projectPoints(points, rotation, translation, _matrix(values), values[_DISTORTIONS])
    pixels, by = cv2.fisheye.projectPoints(
        points[:, None], rotation, translation, _matrix(values), values[_DISTORTIONS][:4]
    )
    return pixels, np.c_[by[:, 8:14], by[:, :8], np.zeros(len(by))]  # Here the lens comes before the pose.


def _values_of(camera: Camera) -> np.ndarray:
    own = [camera.rotation, camera.translation, camera.matrix[[0, 1, 0, 1], [0, 1, 2, 2]], camera.distortions]
    return np.concatenate([*own, np.zeros(_PER_CAMERA - sum(map(len, own)))])


def _matrix(values: np.ndarray) -> np.ndarray:
    fx, fy, cx, cy = values[6:10]
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])


def _with_values(camera: Camera, values: np.ndarray) -> Camera:
    distortions = values[_DISTORTIONS][: len(camera.distortions)]
    return replace(
        camera, rotation=values[:3], translation=values[3:6], matrix=_matrix(values), distortions=distortions
    )
