"""`posefeed boxes` and `posefeed triangulate`, on tables that no model made."""

import gc
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from posefeed.formats.boxes import read_boxes
from posefeed.formats.calibration import write_calibration
from posefeed.geometry.boxes import BoxRule, whole_pixels
from posefeed.geometry.cameras import Camera
from posefeed.jobs.boxes import BoxMaker
from posefeed.tracks import BLOCK_FRAMES, PoseTracks
from posefeed.video.reader import VideoReader
from tests.cli.commands import command

NAMES = ["nose", "=tail"]
CAMERAS = [
    Camera(
        name=name,
        size=(640, 480),
        matrix=np.array([[500.0, 0, 320], [0, 500, 240], [0, 0, 1]]),
        distortions=np.zeros(5),
        rotation=np.array([0, turn, 0]),
        translation=np.array([0, 0, 100.0]),
        fisheye=False,
    )
    for name, turn in (("A", -0.4), ("B", 0.4))
]


def world_of(count):
    return 20 * np.sin(np.arange(count)[:, None, None] / 30 + np.arange(6).reshape(2, 3))


def write_table(path, points):
    tracks = PoseTracks(
        keypoints=points[:, None],
        confidence=np.ones((len(points), 1, len(NAMES))),
        frame_index=np.arange(len(points)),
        keypoint_names=NAMES,
    )
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    table = tracks.to_dataframe()
    table.to_hdf(path, key="df_with_missing", format="table") if path.endswith(".h5") else table.to_csv(path)


def write_session(name="in/day_{}.csv", count=20, calibration="calibration.toml"):
    write_calibration(Path(calibration), CAMERAS)
    for camera in CAMERAS:
        write_table(name.format(camera.name), camera.project(world_of(count)))


def assert_world(path, count=20):
    found = pd.read_csv(path).filter(regex="_[xyz]$").to_numpy().reshape(-1, len(NAMES), 3)
    np.testing.assert_allclose(found, world_of(count), atol=1e-4)


def boxes(*overrides, source="in", **options):
    return command("boxes", f"input={source}", "output_dir=out", *overrides, **options)


def triangulate(*overrides, source="in", calibration="calibration.toml", **options):
    arguments = f"input={source}", f"calibration={calibration}", "output_dir=out"
    return command("triangulate", *arguments, *overrides, **options)


def followed(points, smoothing):
    """The boxes of a whole track that is held in memory."""

    def rolling(values):
        return values.rolling(2 * smoothing + 1, center=True, min_periods=1)

    steady = rolling(pd.DataFrame(points.reshape(len(points), -1))).median().to_numpy().reshape(points.shape)
    return rolling(pd.DataFrame(BoxRule().around(steady)).interpolate(limit_direction="both")).mean().to_numpy()


EACH_COMMAND = pytest.mark.parametrize(("run", "name"), [(boxes, "day_A_bbox.csv"), (triangulate, "day_3d.csv")])


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(
    runs=st.lists(st.integers(1, 15), min_size=2, max_size=6),
    cuts=st.lists(st.integers(0, 60), max_size=8),
    smoothing=st.integers(0, 12),
)
def test_boxes_do_not_depend_on_where_blocks_end(runs, cuts, smoothing):
    is_seen = np.repeat(np.arange(len(runs)) % 2, runs).astype(bool)
    values = np.random.default_rng(0).uniform(1, 300, (len(is_seen), 2, 3))
    values[~is_seen, :, 2] = 0
    expected = followed(np.where(is_seen[:, None, None], values[..., :2], np.nan), smoothing)
    found = BoxMaker(BoxRule(), smoothing).from_blocks(np.split(values, sorted(cuts)), "a.csv")
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_boxes_bridge_a_gap_of_several_blocks():
    points = CAMERAS[0].project(world_of(3 * BLOCK_FRAMES))
    points[100:-100] = np.nan
    write_table("in/day.h5", points)
    assert f"{3 * BLOCK_FRAMES} boxes" in boxes()
    np.testing.assert_array_equal(read_boxes("out/day_bbox.csv"), whole_pixels(followed(points, 2)))


@pytest.mark.slow
@EACH_COMMAND
def test_memory_does_not_grow_with_the_track(run, name):
    def peak(blocks):
        write_session(count=blocks * BLOCK_FRAMES)
        gc.collect()
        tracemalloc.start()
        try:
            run()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    _, short, long = map(peak, (1, 4, 16))  # The first run imports.
    assert len(pd.read_csv(f"out/{name}")) == 16 * BLOCK_FRAMES
    assert long < 1.2 * short


@EACH_COMMAND
def test_only_posefeeds_own_file_is_replaced(run, name):
    write_session()
    (path := Path("out", name)).parent.mkdir()
    path.write_text("mine")
    assert f"{path} is not posefeed's" in run(status=1)
    assert path.read_text() == "mine"

    assert str(path) in run("overwrite=true")
    write_session(count=30)
    run()
    assert len(pd.read_csv(path)) == 30

    path.write_text(edited := path.read_text().replace("1", "2"))
    assert "has been changed" in run(status=1)
    assert path.read_text() == edited


def test_somebody_elses_drawing_is_kept():
    write_session()
    Path("out").mkdir()
    Path("out/day_3d.mp4").write_text("mine")
    assert "day_3d.mp4 is not posefeed's" in triangulate("draw=true", status=1)
    assert Path("out/day_3d.mp4").read_text() == "mine"
    triangulate("draw=true", "overwrite=true")
    with VideoReader("out/day_3d.mp4") as drawing:
        assert len(drawing) == 20
        assert np.abs(drawing[0].astype(int) - drawing[19]).max() > 100


@EACH_COMMAND
def test_a_missing_input_does_not_stop_the_others(run, name):
    write_session()
    Path("empty").mkdir()
    log = run(source="[absent.csv,empty,in]", status=1)
    assert "absent.csv does not exist" in log
    assert "empty holds no CSV or H5" in log
    assert len(pd.read_csv(f"out/{name}")) == 20


@EACH_COMMAND
def test_a_bad_late_row_leaves_the_earlier_result(run, name):
    write_session(count=BLOCK_FRAMES + 5)
    run()
    before = Path("out", name).read_bytes()
    with Path("in/day_A.csv").open("a") as table:
        table.write(f"{BLOCK_FRAMES + 5},junk,1,1,1,1,1\n")
    assert f"day_A.csv, line {BLOCK_FRAMES + 9}: nose x is 'junk'" in run(status=1)
    assert Path("out", name).read_bytes() == before


@pytest.mark.parametrize("count", [20, BLOCK_FRAMES], ids=["in_a_block", "after_a_block"])
@pytest.mark.parametrize("longer", "AB")
def test_views_of_different_lengths(count, longer):
    write_session(count=count)
    write_table(f"in/day_{longer}.csv", CAMERAS["AB".index(longer)].project(world_of(count + 1)))
    triangulate()
    found = pd.read_csv("out/day_3d.csv").filter(regex="_[xyz]$").to_numpy()
    np.testing.assert_allclose(found[:-1], world_of(count).reshape(count, -1), atol=1e-4)
    assert np.isnan(found[count]).all()


def test_the_filtered_tracks_of_an_anipose_project_are_used():
    write_session("day/pose-2d-filtered/trial_{}.csv", calibration="day/calibration/calibration.toml")
    for camera in CAMERAS:
        write_table(f"day/pose-2d/trial_{camera.name}.csv", camera.project(world_of(20) + 5))
    Path("config.toml").write_text("[filter]\nenabled = true\n")
    triangulate(source="day", calibration="day")
    assert_world("out/trial_3d.csv")


@pytest.mark.parametrize("suffix", ["csv", "h5"])
@pytest.mark.parametrize("name", ["trial1_{}", "trial1-cam{}", "trial1-cam{}DLC_resnet50_reachJan1shuffle1_1000"])
@pytest.mark.parametrize(("source", "calibration"), [("day1/pose-2d", "day1/calibration"), ("day1", "day1")])
def test_an_anipose_project(name, suffix, source, calibration):
    write_session(f"day1/pose-2d/{name}.{suffix}", calibration="day1/calibration/calibration.toml")
    Path("config.toml").write_text("[triangulation]\ncam_regex = '-cam([A-Z])'\n")
    triangulate(source=source, calibration=calibration)
    assert_world("out/trial1_3d.csv")


def test_an_h5_file_is_used_only_where_there_is_no_csv():
    write_session()
    write_table("in/day_A.h5", np.zeros((20, 2, 2)))
    Path("in/day_B.csv").unlink()
    write_table("in/day_B.h5", CAMERAS[1].project(world_of(20)))
    triangulate()
    assert_world("out/day_3d.csv")
