from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from posefeed.calibration.board import Board
from posefeed.calibration.fitting import fit_cameras
from posefeed.calibration.floor import on_the_floor
from posefeed.errors import InputError
from posefeed.geometry.triangulation import triangulate
from tests.boards import CAMERAS, CHARUCO, CHESS, SIZE, baselines, board_poses, seen_corners

SIZES = {camera.name: SIZE for camera in CAMERAS}


def corners_of(board=CHARUCO, count=24, noise=0.2):
    return seen_corners(board, board_poses(board, count), noise=noise)


def fitted(corners, board=CHARUCO, every=1, sizes=SIZES, **options):
    """Calibrate from the (T, V, C, 2) corners of whole videos."""
    padded = np.concatenate([corners, np.nan * corners[:1]])

    def search(frames):
        return padded[np.where((frames >= 0) & (frames < len(corners)), frames, -1), np.arange(len(sizes))]

    return fit_cameras(search, range(0, len(corners), every), sizes, board, **options)


def waved(delays, board=CHARUCO, readout=0):
    """Film a board that keeps moving. Each camera is so many frames late, and takes `readout` frames for its rows."""

    def seen(camera, times):
        phases = times[:, None] / np.array([9, 11, 14, 8, 10, 13]) + np.arange(6)
        turns, shifts = Rotation.from_rotvec(0.4 * np.sin(phases[:, :3])), 35 * np.sin(phases[:, 3:])
        poses = zip(turns, shifts - turns.apply(board.corners.mean(axis=0)), strict=True)
        return seen_corners(board, poses, [camera])

    views = []
    for camera, delay in zip(CAMERAS, delays, strict=True):
        top, bottom = (seen(camera, np.arange(150) - delay + half) for half in (-readout / 2, readout / 2))
        views.append(top + (bottom - top) * top[..., 1:] / SIZE[1])
    corners = np.hstack(views)
    return corners + np.random.default_rng(0).normal(0, 0.2, corners.shape)


def assert_recovered(found, tolerance=0.01):
    np.testing.assert_allclose(baselines(found.cameras), baselines(CAMERAS), rtol=tolerance)
    for ours, truth in zip(found.cameras, CAMERAS, strict=True):
        np.testing.assert_allclose(ours.matrix, truth.matrix, atol=500 * tolerance)
    assert found.square_length == pytest.approx(20, rel=tolerance / 5)


def test_without_noise_the_cameras_are_recovered():
    found = fitted(corners_of(noise=0))
    assert_recovered(found, 0.003)
    assert np.median(found.errors) < 0.01


def test_cameras_are_recovered_within_their_noise_despite_wild_corners():
    corners = corners_of()
    corners[np.random.default_rng(0).random(corners.shape[:3]) < 0.02] += 12
    found = fitted(corners)
    assert_recovered(found)
    assert np.median(found.errors) == pytest.approx(0.2 * np.sqrt(2 * np.log(2)), rel=0.1)


def test_cameras_need_only_be_connected_through_another():
    corners = corners_of(count=40)
    corners[:20, 0] = corners[20:, 1] = np.nan
    assert_recovered(fitted(corners))


@pytest.mark.parametrize("board", [CHESS, Board(board_x=7, board_y=7, square_length=20)])
def test_each_camera_may_number_a_chessboard_from_any_end(board):
    corners, random = corners_of(board), np.random.default_rng(0)
    for at in np.ndindex(corners.shape[:2]):
        corners[at] = corners[at][random.choice(board.turns)]
    assert_recovered(fitted(corners, board))


def test_cameras_that_never_saw_the_board_together_are_named():
    corners = corners_of()
    corners[:12, :2] = corners[12:, 2] = np.nan
    with pytest.raises(InputError, match="same moment by top and by left or right"):
        fitted(corners)


def test_a_camera_that_saw_the_board_only_at_rest_is_named():
    corners = corners_of()
    corners[:10], corners[10:, 1] = corners[0], np.nan
    with pytest.raises(InputError, match="but right saw it in 1\\."):
        fitted(corners)


@pytest.mark.parametrize(("delays", "named"), [([1, 0, 0], "left"), ([0, -4, 0], "right"), ([0, 0, 31], "top")])
def test_a_video_that_is_out_of_step_is_named_and_shifted(delays, named, caplog):
    assert_recovered(fitted(waved(delays), every=12), 0.02)
    assert caplog.text.count("out of step") == 1
    assert f"{named} is out of step: it shows each moment {max(map(abs, delays))}.0 frames" in caplog.text


@pytest.mark.parametrize("board", [CHARUCO, CHESS])
def test_webcams_that_are_a_part_of_a_frame_late_are_calibrated(board, caplog):
    corners, random = waved([0, 0.6, -0.1], board, readout=0.7), np.random.default_rng(0)
    for at in np.ndindex(corners.shape[:2]):
        corners[at] = corners[at][random.choice(board.turns)]
    found = fitted(corners, board, every=10)
    assert_recovered(found)
    np.testing.assert_allclose(found.delays, [0, 0.6, -0.1], atol=0.05)
    assert "out of step" not in caplog.text


def test_a_camera_that_is_merely_less_sharp_is_accepted(caplog):
    corners = waved([0, 0, 0])
    corners[:, 1] += np.random.default_rng(1).normal(0, 1.4, corners[:, 1].shape)
    assert_recovered(fitted(corners, every=10), 0.03)
    assert not caplog.text
    with pytest.raises(InputError, match=r"^right does not fit"):
        fitted(corners, every=10, max_error=0.3)


@pytest.mark.parametrize(("view", "moment", "pixels"), [(2, 90, 3), (0, 60, 2)])
def test_a_camera_that_was_knocked_is_named(view, moment, pixels):
    corners = waved([0, 0, 0])
    corners[moment:, view] += pixels
    with pytest.raises(InputError, match=f"^{CAMERAS[view].name} moved or dropped a frame"):
        fitted(corners, every=12)


def test_a_video_that_dropped_a_frame_midway_is_named():
    with pytest.raises(InputError, match=r"^right moved or dropped a frame"):
        fitted(np.concatenate([waved([0, 0, 0])[:75], waved([0, -1, 0])[75:]]), every=12)


def test_a_webcam_whose_timing_merely_wavers_is_accepted():
    wavering = np.random.default_rng(0).normal(0.4, 0.25, 150)
    assert_recovered(fitted(waved([0, wavering, 0]), every=12), 0.05)


def test_the_first_camera_is_named_when_it_shows_other_moments_and_a_late_slip_is_warned_of(caplog):
    corners = corners_of(count=16)
    corners[-3:, 1] = corners[:3, 1]
    assert_recovered(fitted(corners), 0.02)
    assert "right disagrees with the rest in 3 poses" in caplog.text
    corners = corners_of(count=10)
    corners[:, 0] = corners[::-1, 0]
    with pytest.raises(InputError, match=r"^left does not fit the board together with the rest"):
        fitted(corners, distortions=2)


@pytest.mark.parametrize("width", [0.75, 2])
def test_pixels_need_not_be_square(width):
    cameras = [camera.resized((int(SIZE[0] * width), SIZE[1])) for camera in CAMERAS[:2]]
    corners = seen_corners(CHARUCO, board_poses(CHARUCO, 16), cameras, noise=0.1)
    found = fitted(corners, sizes={camera.name: camera.size for camera in cameras})
    for ours, truth in zip(found.cameras, cameras, strict=True):
        np.testing.assert_allclose(ours.matrix.diagonal(), truth.matrix.diagonal(), rtol=0.02)


def test_a_lens_gets_five_terms_if_two_do_not_fit():
    camera = replace(CAMERAS[0], distortions=np.array([-0.3, 0.1, 0.03, -0.03, 0]), translation=np.array([0, 0, 170.0]))
    corners = seen_corners(CHARUCO, board_poses(CHARUCO, 16), [camera], noise=0.05)
    (found,) = fitted(corners, sizes={"left": SIZE}, max_error=0.2).cameras
    np.testing.assert_allclose(found.distortions[2:4], camera.distortions[2:4], atol=0.002)


def test_a_board_that_only_slid_over_the_floor_is_refused():
    random = np.random.default_rng(0)
    poses = [(Rotation.from_rotvec([0, 0, random.normal()]), [*random.uniform(-60, 0, 2), 0]) for _ in range(10)]
    with pytest.raises(InputError, match="tilted by only"):
        fitted(seen_corners(CHARUCO, poses, noise=0.2))


@pytest.mark.parametrize("distortions", [[0, 0, 0, 0], [-0.04, 0.01, 0, 0]])
def test_a_fisheye_is_recognised_beside_an_ordinary_lens(distortions):
    matrix = np.array([[170, 0, 243], [0, 170, 196], [0, 0, 1.0]])
    wide = replace(CAMERAS[0], matrix=matrix, distortions=np.array(distortions, float), fisheye=True)
    cameras = [replace(wide, translation=np.array([0, 0, 75.0])), CAMERAS[1]]
    corners = seen_corners(CHARUCO, board_poses(CHARUCO, 20), cameras, noise=0.15)
    corners[((corners < 0) | (corners > SIZE)).any(axis=-1)] = np.nan
    found = fitted(corners, sizes={camera.name: SIZE for camera in cameras})
    assert [camera.fisheye for camera in found.cameras] == [True, False]
    np.testing.assert_allclose(found.cameras[0].matrix, matrix, atol=2)
    np.testing.assert_allclose(baselines(found.cameras), baselines(cameras), rtol=0.02)


@pytest.mark.parametrize("seen_by", [[1], [0, 1, 2]])
@pytest.mark.parametrize("board", [CHARUCO, CHESS])
def test_a_board_on_the_floor_gives_the_origin_and_the_way_up(board, seen_by):
    (pose,) = board_poses(board, 1)
    corners = np.full((3, len(board.corners), 2), np.nan)
    corners[seen_by] = seen_corners(board, [pose], noise=0.05)[0, seen_by]
    corners[2] = corners[2, board.turns[-1]]
    cameras = on_the_floor(CAMERAS, corners, board, 5)
    world = triangulate(cameras, seen_corners(board, [pose])).world[0]
    np.testing.assert_allclose(np.abs(world), np.abs(board.corners - board.corners.mean(axis=0)), atol=0.3)
    assert all(-camera.extrinsics[:, 2] @ camera.translation > 200 for camera in cameras)
    if len(seen_by) > 1:
        corners[0] += 30
        with pytest.raises(InputError, match="disagree by"):
            on_the_floor(CAMERAS, corners, board, 5)


def test_anipose_describes_its_boards_in_its_own_way(tmp_path):
    start = "[calibration]\nboard_square_side_length = 20\nboard_marker_length = 15\nboard_marker_dict_number = 50\n"
    for board, kind, size in ((CHARUCO, "charuco", [7, 6]), (CHESS, "checkerboard", [7, 5])):
        (path := tmp_path / "config.toml").write_text(f"{start}board_type = '{kind}'\nboard_size = {size}\n")
        assert Board.read(path).model_dump() == board.model_dump()
