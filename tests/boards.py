"""Cameras whose truth is known, and what they see of a moving board."""

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from posefeed.calibration.board import Board
from posefeed.geometry.cameras import Camera

CHARUCO = Board(board_x=7, board_y=6, square_length=20, marker_length=15, dict_size=50)
CHESS = Board(board_x=8, board_y=6, square_length=20)
SIZE = 480, 400


def camera(name, turn, focal=520):
    matrix = np.array([[focal, 0, 245], [0, focal, 192], [0, 0, 1.0]])
    return Camera(name, SIZE, matrix, np.array([-0.15, 0.03, 0, 0, 0]), np.array(turn), np.array([0, 0, 340.0]))


CAMERAS = [camera("left", [0, 0.35, 0]), camera("right", [0, -0.35, 0.1], 560), camera("top", [0.3, 0, 3.0], 500)]


def board_poses(board, count, seed=0):
    """Return each pose as the rotation and the shift that take the board's points into the world."""
    random, middle = np.random.default_rng(seed), board.corners.mean(axis=0)
    turns = Rotation.from_rotvec(random.uniform(-0.4, 0.4, (count, 3)))
    return [(turn, random.uniform(-30, 30, 3) - turn.apply(middle)) for turn in turns]


def seen_corners(board, poses, cameras=CAMERAS, noise=0.0):
    world = np.array([turn.apply(board.corners) + shift for turn, shift in poses])
    corners = np.stack([each.project(world) for each in cameras], axis=1)
    return corners + np.random.default_rng(1).normal(0, noise, corners.shape)


def photographs(board, poses, seen_by, side=40, **options):
    picture = cv2.GaussianBlur(board.picture(side, **options), (0, 0), 0.7)
    rays = seen_by.rays(np.indices(SIZE[::-1])[::-1].transpose(1, 2, 0))
    for turn, shift in poses:
        plane = seen_by.extrinsics @ np.vstack([np.c_[turn.as_matrix()[:, :2], shift], [0, 0, 1]])
        places = cv2.perspectiveTransform(rays, np.linalg.inv(plane)) * side / board.square_length + (side - 1) / 2
        grey = cv2.remap(picture, places.astype(np.float32), None, cv2.INTER_LINEAR, borderValue=128)
        yield np.dstack([grey] * 3)


def baselines(cameras):
    """Return the distances between the cameras, which do not depend on the frame of reference."""
    centres = np.array([-each.extrinsics[:, :3].T @ each.translation for each in cameras])
    return np.linalg.norm(centres[:, None] - centres, axis=-1)[np.triu_indices(len(cameras), 1)]
