import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from posefeed.calibration.board import Board
from posefeed.calibration.detection import BoardSearch, CornerFinder
from posefeed.calibration.fitting import fit_cameras
from posefeed.formats.calibration import read_calibration
from posefeed.geometry.triangulation import overall_error, triangulate
from posefeed.video.index import index_video
from tests.boards import CAMERAS, CHARUCO, CHESS, baselines, board_poses, photographs, seen_corners
from tests.cli.commands import command
from tests.marked_videos import write_frames
from tests.platforms import files_limited_to


def film(folder, board, **options):
    folder.mkdir(exist_ok=True)
    for camera in CAMERAS:
        frames = list(photographs(board, board_poses(board, 10), camera, **options))
        write_frames(folder / f"board_{camera.name}.mp4", frames, codec="libx264", options={"crf": "10"})
    return folder


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    return film(tmp_path_factory.mktemp("board") / "jour [1] é", CHARUCO)


def calibrate(videos, board, *overrides, encoding="utf-8", **options):
    values = board.model_dump(exclude_defaults=True) if isinstance(board, Board) else board
    Path("board.toml").write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in values.items()), encoding)
    return command("calibrate", *([f"input={videos}"] if videos else []), "board=board.toml", *overrides, **options)


def assert_calibrated():
    cameras = read_calibration(Path("calibration.toml"))
    assert list(cameras) == ["left", "right", "top"]
    np.testing.assert_allclose(baselines(cameras.values()), baselines(CAMERAS), rtol=0.015)
    assert overall_error(list(cameras.values()), seen_corners(CHARUCO, board_poses(CHARUCO, 5, seed=9))) < 0.2


def test_videos_become_a_calibration_that_is_not_replaced(videos):
    log = calibrate(videos, CHARUCO, encoding="utf-16")
    assert_calibrated()
    assert "top: median reprojection error 0." in log
    assert Image.open("calibration_coverage.png").width > 800
    assert "calibration.toml exists" in calibrate(videos, CHARUCO, status=1)


def test_a_picture_that_is_somebody_elses_or_cannot_be_written_leaves_no_calibration(videos):
    Path("calibration_coverage.png").write_text("mine")
    assert "calibration_coverage.png is not posefeed's" in calibrate(videos, CHARUCO, status=1)
    Path("calibration_coverage.png").unlink()
    with files_limited_to(10_000):
        log = calibrate(videos, CHARUCO, "frames=5", status=1)
    assert "calibration_coverage.png cannot be written" in log
    assert not list(Path().glob("calibration*"))


@pytest.mark.parametrize(
    ("board", "options"), [(CHARUCO, {"old_pattern": True}), (CHARUCO.changed(inverted=True), {}), (CHESS, {})]
)
def test_other_boards(board, options):
    calibrate(film(Path("videos"), board, **options), board)
    assert_calibrated()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"board_x": 6, "board_y": 7}, "fits board_x = 7, board_y = 6"),
        ({"board_x": 6, "board_y": 5}, "fits board_x = 7, board_y = 6"),
        ({"marker_bits": 5}, "fits marker_bits = 4"),
        ({"inverted": True}, "fits inverted = false"),
        ({"marker_length": 0.015}, "in the same unit"),
        ({"squares": 7}, "squares: extra inputs are not permitted"),
    ],
)
def test_a_wrong_description_is_named(videos, changes, message):
    log = calibrate(videos, CHARUCO.model_dump() | changes, "frames=3", status=1)
    assert "board.toml" in log
    assert message in log
    assert not Path("calibration.toml").exists()


def test_a_chessboard_that_is_described_by_its_corners_is_named():
    log = calibrate(film(Path("videos"), CHESS), CHESS.changed(board_x=7, board_y=5), "frames=3", status=1)
    assert "board_x = 8, board_y = 6" in log


@pytest.mark.parametrize("board", [CHARUCO, CHESS])
def test_a_drawn_board_is_found_and_prints_true_to_size(board):
    calibrate(None, board, "draw=board.png")
    picture = Image.open("board.png")
    corners = CornerFinder(board)(np.array(picture))
    assert np.linalg.norm(corners[1] - corners[0]) / picture.info["dpi"][0] * 25.4 == pytest.approx(20, abs=0.05)
    calibrate(None, board, "draw=board.pdf")
    assert Path("board.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.slow
@pytest.mark.aniposelib
def test_aniposelib_loads_the_file_and_projects_alike(videos):
    if not os.environ.get("POSEFEED_ANIPOSELIB"):
        pytest.skip("POSEFEED_ANIPOSELIB does not name a Python that has aniposelib")
    calibrate(videos, CHARUCO)
    program = """
import numpy as np
from aniposelib.cameras import CameraGroup
np.save("theirs.npy", CameraGroup.load("calibration.toml").project(np.array([[10.0, 20, 330]])))
"""
    subprocess.run([os.environ["POSEFEED_ANIPOSELIB"], "-c", program], check=True)
    ours = [each.project(np.array([[10.0, 20, 330]])) for each in read_calibration(Path("calibration.toml")).values()]
    np.testing.assert_allclose(np.load("theirs.npy"), ours, atol=1e-3)


@pytest.mark.slow
def test_a_real_rig_is_accurate_on_frames_that_were_not_fitted(real_data):
    root = real_data / "calibration-mouse-rig"
    board, videos = Board.read(root / "board.toml"), list(map(index_video, sorted(root.glob("videos/*"))))
    search, sizes = BoardSearch(videos, board), {each.path.stem: (1280, 1024) for each in videos}
    corners = search(np.transpose([range(21)] * len(videos)))
    cameras = fit_cameras(search, [0, *range(8, 21, 2)], sizes, board).cameras
    assert overall_error(cameras, corners[9::2]) <= 0.25
    world = triangulate(cameras, corners[9::2]).world.reshape(-1, *board.grid, 3)
    assert np.nanmedian(np.linalg.norm(np.diff(world, axis=1), axis=-1)) == pytest.approx(24, rel=0.01)
