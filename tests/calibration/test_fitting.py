from itertools import pairwise

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from posefeed.calibration.board import Board
from posefeed.calibration.fitting import fit_cameras
from posefeed.errors import InputError
from tests.boards import CAMERAS, CHARUCO, CHESS, SIZE, baselines, board_poses, seen_corners

SIZES = {camera.name: SIZE for camera in CAMERAS}


def corners_of(board=CHARUCO, count=24, noise=0.2):
    return seen_corners(board, board_poses(board, count), noise=noise)


def assert_recovered(found, tolerance=0.01):
    np.testing.assert_allclose(baselines(found.cameras), baselines(CAMERAS), rtol=tolerance)
    for ours, truth in zip(found.cameras, CAMERAS, strict=True):
        np.testing.assert_allclose(ours.matrix, truth.matrix, atol=500 * tolerance)
    assert found.square_length == pytest.approx(20, rel=tolerance / 5)


def test_without_noise_the_cameras_are_recovered():
    found = fit_cameras(corners_of(noise=0), SIZES, CHARUCO)
    assert_recovered(found, 0.003)
    assert np.median(found.errors) < 0.01


def test_cameras_are_recovered_within_their_noise_despite_wild_corners():
    corners = corners_of()
    corners[np.random.default_rng(0).random(corners.shape[:3]) < 0.02] += 12
    found = fit_cameras(corners, SIZES, CHARUCO)
    assert_recovered(found)
    assert np.median(found.errors) == pytest.approx(0.2 * np.sqrt(2 * np.log(2)), rel=0.1)


def test_cameras_need_only_be_connected_through_another():
    corners = corners_of(count=40)
    corners[:20, 0] = corners[20:, 1] = np.nan
    assert_recovered(fit_cameras(corners, SIZES, CHARUCO))


@pytest.mark.parametrize("board", [CHESS, Board(board_x=7, board_y=7, square_length=20)])
def test_each_camera_may_number_a_chessboard_from_any_end(board):
    corners, random = corners_of(board), np.random.default_rng(0)
    for at in np.ndindex(corners.shape[:2]):
        corners[at] = corners[at][random.choice(board.turns)]
    assert_recovered(fit_cameras(corners, SIZES, board))


def test_cameras_that_never_saw_the_board_together_are_named():
    corners = corners_of()
    corners[:12, :2] = corners[12:, 2] = np.nan
    with pytest.raises(InputError, match="same moment by top and by left or right"):
        fit_cameras(corners, SIZES, CHARUCO)


def test_a_camera_that_saw_the_board_only_at_rest_is_named():
    corners = corners_of()
    corners[:10], corners[10:, 1] = corners[0], np.nan
    with pytest.raises(InputError, match="but right saw it in 1\\."):
        fit_cameras(corners, SIZES, CHARUCO)


@pytest.mark.parametrize("view", range(3))
def test_a_video_that_is_one_frame_late_is_named(view):
    keys, steps = board_poses(CHARUCO, 12), np.linspace(0, 1, 12, endpoint=False)
    poses = [(a * (a.inv() * b) ** step, s + step * (t - s)) for (a, s), (b, t) in pairwise(keys) for step in steps]
    corners = seen_corners(CHARUCO, poses, noise=0.2)
    corners[:, view] = np.roll(corners[:, view], 1, axis=0)
    with pytest.raises(InputError, match=f"The video of {CAMERAS[view].name} is out of step"):
        fit_cameras(corners[5::6], SIZES, CHARUCO)


def test_the_first_camera_is_named_when_it_shows_other_moments_and_a_late_slip_is_warned_of(caplog):
    corners = corners_of(count=16)
    corners[-3:, 1] = corners[:3, 1]
    assert_recovered(fit_cameras(corners, SIZES, CHARUCO), 0.02)
    assert "right disagrees with the rest in 3 poses" in caplog.text
    corners = corners_of(count=10)
    corners[:, 0] = np.roll(corners[:, 0], 1, axis=0)
    with pytest.raises(InputError, match="The video of left is out of step"):
        fit_cameras(corners, SIZES, CHARUCO)


def test_a_board_that_only_slid_over_the_floor_is_refused():
    random = np.random.default_rng(0)
    poses = [(Rotation.from_rotvec([0, 0, random.normal()]), [*random.uniform(-60, 0, 2), 0]) for _ in range(10)]
    with pytest.raises(InputError, match="tilted by only"):
        fit_cameras(seen_corners(CHARUCO, poses, noise=0.2), SIZES, CHARUCO)
