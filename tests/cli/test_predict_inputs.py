"""What `predict` takes, and which of it."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from posefeed import read_tracks
from tests import projects
from tests.cli.commands import predict, read, train
from tests.marked_videos import VP9, write_marked
from tests.platforms import needs_dali, needs_posix_files


def table(path):
    return pd.read_csv(path, header=[0, 1, 2], index_col=0)


def tables():
    return sorted(path.stem for path in Path("out").glob("*.csv"))


@pytest.fixture
def videos():
    for first, name in enumerate(["in/mon/cam.MP4", "in/tue/cam.mp4", "in/tue/other.mkv"]):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        write_marked(name, 3 + first, first=first)


@pytest.mark.usefixtures("videos")
@pytest.mark.parametrize(
    ("source", "lengths"),
    [
        ("in/tue", {"cam": 4, "other": 5}),
        ("in/**/*.mp4", {"mon_cam_MP4": 3, "tue_cam_mp4": 4}),
        ("[in/mon,in/tue/other.mkv,in/mon/cam.MP4]", {"cam": 3, "other": 5}),
    ],
)
def test_folders_globs_and_lists(trained, source, lengths):
    predict(trained, source)
    assert {name: len(table(f"out/{name}.csv")) for name in tables()} == lengths


@pytest.mark.usefixtures("videos")
def test_a_later_command_does_not_replace_another_video_of_the_same_name(trained):
    for day in ("mon", "tue", "mon", "tue"):
        predict(trained, f"in/{day}/cam.*")
    assert {name: len(table(f"out/{name}.csv")) for name in tables()} == {"cam": 3, "tue_cam": 4}


@pytest.mark.usefixtures("videos")
def test_a_video_keeps_its_name_when_a_namesake_joins_it(trained):
    predict(trained, "in/mon")
    assert "skipped" in predict(trained, "in/*/cam.mp4")
    assert tables() == ["cam", "tue_cam_mp4"]


@pytest.mark.usefixtures("videos")
def test_another_programs_files_are_not_replaced(trained):
    Path("out").mkdir()
    Path("out/cam.json").write_text('{"exposure": 3}')
    assert "cam.json is not posefeed's" in predict(trained, "in/tue", status=1)
    assert (read("out/cam.json"), tables()) == ({"exposure": 3}, ["other"])


@needs_posix_files
def test_a_file_name_that_is_not_utf8(trained):
    Path("in").mkdir()
    write_marked("a.mp4", 3)
    Path("a.mp4").rename(os.fsdecode(b"in/caf\xe9.mp4"))
    predict(trained, "in")
    assert "skipped" in predict(trained, "in")


def test_images_of_two_days_are_kept_apart(trained):
    for day in ("mon", "tue", "mon"):
        projects.write_images(Path(day, "frames"))
        predict(trained, f"{day}/frames")
    assert tables() == ["frames_images", "tue_frames_images"]


@pytest.mark.usefixtures("videos")
def test_shards_take_each_video_once(trained):
    taken = []
    for shard in range(4):
        predict(trained, "in/*", f"shard={shard}", "num_shards=4")
        taken.append(len(tables()))
    assert taken == [1, 2, 3, 3]
    assert "must be below num_shards" in predict(trained, "in/*", "shard=1", status=1)


def test_images_give_a_row_each_and_a_bad_one_a_blank_row(trained):
    paths = projects.write_images(Path("stills"), projects.make_points(5))
    paths[3].write_bytes(b"not a picture")
    assert "img003.png" in predict(trained, "stills", status=1)
    rows = table("out/stills_images.csv")
    assert rows.index.tolist() == [str(path) for path in paths]
    errors = np.linalg.norm(rows.to_numpy().reshape(5, 3, 3)[..., :2] - projects.make_points(5), axis=-1)
    assert np.isnan(errors).all(axis=1).tolist() == [False, False, False, True, False]
    assert np.nanmean(errors) < 1


def test_a_label_file_is_measured_as_training_measures_it(trained, project):
    assert "error mean" in predict(trained, project / "heldout.csv")
    expected = read(trained / "metrics.json")["test"]["pixel_error_mean"]
    assert read("out/heldout_predictions.json")["pixel_error_mean"] == pytest.approx(expected, abs=0.01)
    assert table("out/heldout_predictions_errors.csv").mean(axis=None) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("model", "decoder"), [pytest.param("heatmap", "native", marks=needs_dali), ("context", "pyav")]
)
def test_a_range_and_a_stride_give_those_rows_of_the_whole(project, model, decoder):
    train(project, "run", f"model={model}")
    write_marked("a.webm", 70, **VP9)
    predict("run", "a.webm", f"decoder={decoder}")
    whole = table("out/a.csv")
    for start, stop, stride in ((5, 60, 1), (1, 999, 3), (20, 41, 20)):
        frames = f"start={start}", f"stop={stop}", f"stride={stride}"
        predict("run", "a.webm", f"decoder={decoder}", *frames, "overwrite=true")
        pd.testing.assert_frame_equal(table("out/a.csv"), whole.iloc[start:stop:stride], atol=0.01)
    assert "has 70 frames, and start is 70" in predict("run", "a.webm", "start=70", status=1)


def test_the_h5_file_holds_what_the_csv_does(trained, project):
    predict(trained, project / "videos", "h5=true")
    pd.testing.assert_frame_equal(pd.read_hdf("out/clip.h5"), table("out/clip.csv"), atol=1e-4)


@pytest.mark.slow
@pytest.mark.movement
@pytest.mark.parametrize("suffix", ["csv", "h5"])
def test_movement_loads_the_predictions(trained, project, suffix):
    if not os.environ.get("POSEFEED_MOVEMENT"):
        pytest.skip("POSEFEED_MOVEMENT does not name a Python that has movement")
    predict(trained, project / "videos", "h5=true")
    program = f"""
import numpy as np
from movement.io.load_poses import from_dlc_file
poses = from_dlc_file("out/clip.{suffix}")
axis = next(name for name in poses.dims if name.startswith("keypoint"))
points = poses.position.squeeze().transpose("time", axis, "space")
np.savez("read.npz", points=points, confidence=poses.confidence.squeeze(), names=list(map(str, poses[axis].values)))
"""
    subprocess.run(
        [os.environ["POSEFEED_MOVEMENT"], "-c", program], check=True, env=os.environ | {"HOME": str(Path.cwd())}
    )
    theirs, ours = np.load("read.npz"), read_tracks("out/clip.csv")
    assert theirs["names"].tolist() == projects.NAMES
    np.testing.assert_allclose(theirs["points"], ours.keypoints[:, 0], atol=1e-3)
    np.testing.assert_allclose(theirs["confidence"], ours.confidence[:, 0], atol=1e-3)
