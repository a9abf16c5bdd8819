"""3D points from tracks whose calibration does not apply to them as it stands."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from posefeed import read_tracks
from posefeed.errors import InputError
from posefeed.formats.anipose import pose_folders
from posefeed.formats.calibration import Calibrations, read_calibration, write_calibration
from posefeed.formats.tracks import open_tracks
from posefeed.geometry.cameras import Camera
from posefeed.tracks import PoseTracks, animal_names
from posefeed.writers.protocols import Session
from posefeed.writers.reconstruction import Reconstruction
from posefeed.writers.triangulator import Triangulator
from tests.cli.commands import command
from tests.marked_videos import write_frames

NAMES = ["nose", "neck", "tail"]
MATRIX = np.array([[500.0, 0, 319.5], [0, 500, 239.5], [0, 0, 1]])
CAMERAS = [
    Camera(name, (640, 480), MATRIX, np.array([-0.1, 0, 0, 0, 0]), np.array(turn), np.array([0, 0, 400.0]))
    for name, turn in {"A": [0.1, -0.5, 0], "B": [-0.1, 0.5, 0.2], "C": [0.7, 0, 0]}.items()
]
WORLD = 70 * np.sin(np.arange(60)[:, None, None] / np.linspace(5, 11, 9).reshape(3, 3) + np.arange(9).reshape(3, 3))


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tracks(points, names=NAMES):
    """From (T, K, 2) or (T, A, K, 2) pixels."""
    points = points.reshape(len(points), -1, *points.shape[-2:])
    return PoseTracks(
        keypoints=points,
        confidence=np.ones(points.shape[:3]),
        frame_index=np.arange(len(points)),
        keypoint_names=names,
        individuals=animal_names(points.shape[1]),
    )


def seen(cameras=CAMERAS, change=lambda pixels: pixels, world=WORLD):
    return [tracks(change(camera.project(world))) for camera in cameras]


def halved(pixels):
    return (pixels + 0.5) / 2 - 0.5


def saved(views, folder=Path(), size=None):
    """The views as tables, with videos of this size beside them."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, view in zip("ABC", views, strict=False):
        view.to_dataframe().to_csv(folder / f"day_{name}.csv")
        if size:
            frames = np.zeros((1, *size[::-1], 3), np.uint8)
            write_frames(folder / f"day_{name}.mp4", frames, codec="libx264", options={})
    return [open_tracks(folder / f"day_{name}.csv") for name in "ABC"[: len(views)]]


def triangulated(views, cameras=CAMERAS, refuse=True):
    """Return (T, A, K, 3) points."""
    names, path = [camera.name for camera in cameras[: len(views)]], Path("calibration.toml")
    write_calibration(path, cameras)
    several = len(views[0].individuals) > 1
    session = Session(name="day", stems=names, cameras=names, calibration=path, several_animals=several)
    tables = Reconstruction(Triangulator(refuse=refuse), views, session).write(Path())
    return read_tracks(tables).keypoints


def assert_world(found, expected=WORLD):
    np.testing.assert_allclose(found[:, 0], expected, atol=0.01)


@pytest.mark.parametrize("lens", [[-0.26, 0.09, 0, 0, -0.014], [0.2, 0.05, 0.003, -0.002, 0]])
def test_a_wide_lens_is_undone_out_to_the_edges(lens):
    camera = replace(CAMERAS[0], matrix=MATRIX * [[0.6, 1, 1], [1, 0.6, 1], [1, 1, 1]], distortions=np.array(lens))
    camera = replace(camera, rotation=np.zeros(3), translation=np.zeros(3))
    rays = np.random.default_rng(0).uniform(-1, 1, (500, 2)) * [1.3, 0.7]
    np.testing.assert_allclose(camera.rays(camera.project(np.c_[rays, np.ones(500)])), rays, atol=1e-6)


@pytest.mark.parametrize(
    ("size", "change"),
    [
        ((320, 240), halved),
        ((480, 480), lambda pixels: (pixels + 0.5) * [0.75, 1] - 0.5),
        ((640, 360), lambda pixels: pixels - [0, 60]),
        ((480, 360), lambda pixels: pixels - [80, 60]),
        ((640, 400), lambda pixels: pixels),
    ],
    ids=["scaled", "squeezed", "cut_to_16_9", "zoomed", "cut_below"],
)
def test_videos_of_another_size(size, change):
    assert_world(triangulated(saved(seen(CAMERAS[:2], change), size=size)))


def test_a_crop_that_cannot_be_placed_is_refused():
    views = saved(seen(change=lambda pixels: pixels - [10, 110]), size=(500, 300))
    with pytest.raises(InputError, match="A was calibrated at 640x480, but its pictures are 500x300"):
        triangulated(views)


def test_without_the_videos_three_views_tell_the_scale_and_two_do_not():
    views = seen(change=halved)
    assert_world(triangulated(views))
    with pytest.raises(InputError, match="fit videos of 320x240 far better"):
        triangulated(views[:2])


def test_several_animals_in_videos_of_another_size():
    world = np.stack([WORLD / 2 - 50, WORLD[::-1] / 2 + 50], axis=1)
    views = seen(change=halved, world=world)
    views[1].keypoints = views[1].keypoints[:, ::-1]
    np.testing.assert_allclose(triangulated(views), world, atol=0.01)


@pytest.mark.parametrize("animals", [1, 2])
def test_a_wrong_calibration_gives_no_points(animals):
    views = seen(world=np.stack([WORLD, WORLD[::-1]][:animals], axis=1))
    turned = [replace(camera, rotation=camera.rotation[::-1].copy() + 0.3 * v) for v, camera in enumerate(CAMERAS)]
    with pytest.raises(InputError, match=r"calibration\.toml does not fit day"):
        triangulated(views, turned)
    if animals == 1:
        assert np.isnan(triangulated(views, turned, refuse=False)).all()


def test_the_exchanged_cameras_of_a_stereo_pair_are_refused():
    left, right = (
        replace(c, rotation=np.zeros(3), translation=np.array([x, 0, 400.0]))
        for c, x in zip(CAMERAS, (30, -30), strict=False)
    )
    with pytest.raises(InputError, match="behind the cameras"):
        triangulated(seen([right, left]), [left, right])


def test_a_camera_that_was_knocked_is_left_out():
    knocked = replace(CAMERAS[2], rotation=np.array([0.73, 0, 0.04]), translation=np.array([5, 12, 400.0]))
    assert_world(triangulated(seen([*CAMERAS[:2], knocked])))


def test_a_point_on_which_its_two_views_disagree_is_blank():
    views, expected = seen(CAMERAS[:2]), WORLD.copy()
    views[0].keypoints[9, 0, 1, 1] += 90
    expected[9, 1] = np.nan
    assert_world(triangulated(views), expected)


def test_tracks_that_end_early_or_begin_late():
    first, second = seen(CAMERAS[:2])
    expected = np.full_like(WORLD, np.nan)
    expected[7:52] = WORLD[7:52]
    assert_world(triangulated(saved([first.rows(slice(52)), second.rows(slice(7, None))])), expected)


def test_a_video_that_lost_a_frame_is_refused():
    views = [*seen(CAMERAS[:1]), *seen(CAMERAS[1:2], world=np.delete(WORLD, 35, axis=0))]
    with pytest.raises(InputError, match="A video has lost frames"):
        triangulated(views)


def test_each_keypoint_comes_from_the_views_that_have_it():
    views = [tracks(CAMERAS[0].project(WORLD[:, :2]), NAMES[:2]), *seen(CAMERAS[1:2])]
    assert_world(triangulated([*views, tracks(CAMERAS[2].project(WORLD[:, ::-1]), NAMES[::-1])]))


def test_the_offsets_of_an_anipose_project_are_added():
    views = saved(seen(CAMERAS[:2], lambda pixels: pixels - [8, 96]), Path("project/session/pose-2d"))
    Path("project/config.toml").write_text("[cameras.A]\noffset = [8, 96]\n[cameras.B]\noffset = [8, 96, 600, 380]\n")
    assert_world(triangulated(views))
    Path("project/config.toml").write_text("[cameras.A]\noffset = 8\n")
    with pytest.raises(InputError, match=r"cameras\.A\.offset in .*config\.toml"):
        triangulated(views)


def test_an_anipose_project_says_where_its_tracks_and_its_calibration_are():
    Path("config.toml").write_text("[pipeline]\npose_2d_filter = 'mended'\n[filter]\nenabled = true\n")
    assert pose_folders(Path("day")) == [Path("day/mended"), Path("day/pose-2d")]
    Path("week/day").mkdir(parents=True)
    write_calibration(shared := Path("week/calibration/calibration.toml"), CAMERAS)
    assert Calibrations(Path("week/day")).of("trial").samefile(shared)


def test_pose2sim_names_its_tables_after_the_cameras():
    write_calibration(path := Path("Calib.toml"), CAMERAS[:2])
    path.write_text(path.read_text().replace("[cam_0]", "[A]").replace("[cam_1]", "[B]") + "[metadata]\nerror = 0.2\n")
    assert list(read_calibration(path)) == ["A", "B"]


def test_sleap_files_of_one_animal_from_two_days_each_give_their_points():
    write_calibration(Path("calibration.toml"), CAMERAS)
    for day, world in (("mon", WORLD), ("tue", WORLD / 2)):
        saved(seen(world=world), Path("tables", day))
        command("convert", f"input=tables/{day}", "to=slp", f"output_dir={day}")
        command("triangulate", f"input={day}", "calibration=calibration.toml", "output_dir=out")
    for name, world in (("day", WORLD), ("tue_day", WORLD / 2)):
        np.testing.assert_allclose(read_tracks(f"out/{name}_3d.csv").keypoints[:, 0], world, atol=0.01)
