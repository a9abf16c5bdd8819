"""`model=multi_animal`, on small frames of two darts and a feeder that belongs to neither."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml

import posefeed
from examples.lane_tracker import LaneTracker
from posefeed.demo.scene import camera_for
from posefeed.formats.calibration import write_calibration
from posefeed.formats.thumbnails import ThumbnailFile
from posefeed.formats.tracks import open_tracks
from posefeed.inference.predictor import Predictor
from posefeed.jobs.tables import GrowingTable
from posefeed.pipelines.resample import resample, resample_in_float
from posefeed.tracking.thumbnails import with_thumbnails
from posefeed.video.index import index_video
from posefeed.video.reader import VideoReader
from tests.cli.commands import (
    REPOSITORY,
    assert_same_weights,
    command,
    predict,
    read,
    script,
    signalled_at,
    train,
    training,
)
from tests.darts import FEEDER, MULTI, NAMES, dart, labelled_poses, render, video_poses, write_darts
from tests.marked_videos import write_frames


@pytest.fixture(scope="module")
def darts(tmp_path_factory):
    return write_darts(tmp_path_factory.mktemp("darts"))


@pytest.fixture(scope="module")
def run(darts, tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("runs") / "darts"
    train(darts, run_dir, *MULTI, "optimizer.lr=0.01", "detection.anchor=middle", "detection.scale=0.6", steps=200)
    return run_dir


def assert_near(found, truth):
    """The tracks may come in either order."""
    found = found if found[0, 0, 0, 0] < found[0, 1, 0, 0] else found[:, ::-1]
    np.testing.assert_array_equal(np.isnan(found), np.isnan(truth))
    assert np.nanmean(np.linalg.norm(found - truth, axis=-1)) < 2


def test_one_file_holds_both_stages_and_validation_runs_both(run):
    detection, validation = Predictor.load(run, runtime="torch").card.detection, read(run / "metrics.json")["val"]
    assert (detection.most_animals, detection.unique_parts) == (2, ["feeder"])
    assert (validation["missed_animals"], validation["false_animals"]) == (0, 0)
    assert validation["pixel_error_median"] < 2


def test_a_video_is_decoded_once_and_becomes_a_track_for_each_animal(darts, run, monkeypatch):
    converted, usual = [], VideoReader.to_rgb
    monkeypatch.setattr(VideoReader, "to_rgb", lambda *args, **keys: converted.append(1) or usual(*args, **keys))
    predict(run, darts / "clip.mp4")
    assert len(converted) == 40
    tracks = posefeed.read_tracks("out/clip.csv")
    assert (tracks.individuals, tracks.keypoint_names, tracks.video) == (
        ["animal1", "animal2"],
        NAMES,
        darts / "clip.mp4",
    )
    assert_near(tracks.keypoints, video_poses())
    assert np.abs(tracks.unique_points[:, 0, :2] - FEEDER).max() < 2
    assert len(tracks.time) == 40
    assert "skipped" in predict(run, darts / "clip.mp4")
    assert "tracked again" in predict(run, darts / "clip.mp4", "animals=1")
    assert len(converted) == 40
    assert posefeed.read_tracks("out/clip.csv").individuals == ["animal1"]


def test_smoothing_and_the_writers_take_every_animal(darts, run):
    predict(run, darts / "clip.mp4", "animals=2", "postprocess=smooth", "writers=[csv,h5,overlay]")
    raw, smoothed = (posefeed.read_tracks(f"out/{folder}clip.csv") for folder in ("", "smoothed/"))
    np.testing.assert_allclose(smoothed.keypoints[:28], raw.keypoints[:28], atol=3)
    assert smoothed.std.shape == (40, 2, 3, 2)
    pd.testing.assert_frame_equal(pd.read_hdf("out/clip.h5"), raw.to_dataframe())
    with VideoReader(index_video(Path("out/clip_overlay.mp4"))) as reader:
        first, second = (reader[2][round(y), round(x)].astype(int) for x, y in raw.keypoints[2, :, 0])
    assert np.abs(first - second).max() > 80  # The same keypoint has another colour on the other animal.


def test_it_continues_after_a_kill_with_the_same_tracks(darts, run, monkeypatch):
    def die_in_the_third_window(csv, block):
        if csv.rows == 32:
            raise KeyboardInterrupt
        usual(csv, block)

    usual = GrowingTable.append
    with monkeypatch.context() as patch:
        patch.setattr(GrowingTable, "append", die_in_the_third_window)
        predict(run, darts / "clip.mp4", status=130)
    assert not Path("out/clip.csv").exists()
    assert "continuing after 32" in predict(run, darts / "clip.mp4")
    predict(run, darts / "clip.mp4", "output_dir=unbroken")
    assert Path("out/clip.csv").read_bytes() == Path("unbroken/clip.csv").read_bytes()


def test_a_calibration_gives_each_animal_a_3d_file(darts, run):
    write_calibration(
        Path("rig.toml"),
        [
            replace(camera_for("top"), name=name, size=(112, 80), translation=camera_for("top").translation + shift)
            for name, shift in (("a", 0), ("b", np.array([1, 0, 0])))
        ],
    )
    for name, shift in (("a", 0), ("b", 4)):
        frames = [render(poses + np.array([shift, 0])) for poses in video_poses()[:16]]
        write_frames(Path(f"day_{name}.mp4"), frames, codec="libx264", options={"crf": "4"}, pix_fmt="yuv444p")
    predict(run, "[day_a.mp4,day_b.mp4]", "calibration=rig.toml", "animals=2", "triangulation.max_error=4")
    assert [len(pd.read_csv(path).dropna()) for path in Path("out").glob("day_*_3d.csv")] == [16, 16]


def test_images_may_have_no_animal_more_than_were_labelled_or_another_size(run):
    five = np.array([dart((14 + 20 * place, 30 + 25 * (place % 2)), 1) for place in range(5)])
    wider = np.pad(render(five[:1]), [(0, 30), (0, 50), (0, 0)], constant_values=30)
    poses = Predictor.load(run, runtime="torch").predict([render([]), render(five), wider])
    assert np.isfinite(poses.keypoints).all(axis=(2, 3)).sum(axis=1).tolist() == [0, 5, 1]
    found = poses.keypoints[1, :5]
    assert np.abs(found[np.argsort(found[:, 1, 0])] - five).mean() < 2
    assert np.abs(poses.keypoints[2, 0] - five[0]).mean() < 2


def test_label_files_and_folders_of_images_go_through_both_stages(darts, run):
    metrics = posefeed.evaluate(checkpoint=run, labels=darts / "CollectedData.csv", resamples=0)
    assert metrics["missed_animals"] + metrics["false_animals"] <= 3  # Of 120, of which 10 have no anchor.
    predict(run, darts / "labeled-data/day")
    assert pd.read_csv("out/day_images.csv", header=[0, 1, 2, 3], index_col=0).shape == (60, 3 * (8 * 3 + 1))
    predict(run, darts / "labeled-data/day")


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["openvino", "int8"])
def test_compiled_runtimes_find_the_same_animals(darts, run, runtime):
    predict(run, darts / "clip.mp4", f"runtime={runtime}", "device=cpu")
    assert read("out/clip.json")["paths"]["runtime"]["name"] == runtime
    assert_near(posefeed.read_tracks("out/clip.csv").keypoints, video_poses())


@pytest.mark.slow
def test_a_resumed_run_ends_with_the_same_weights(darts):
    train(darts, "whole", *MULTI, steps=4)
    with signalled_at(2):
        train(darts, "broken", *MULTI, steps=4, status=130)
    train(darts, "broken", *MULTI, "resume=true", steps=4)
    assert_same_weights("whole", "broken")


@pytest.mark.slow
def test_two_ranks_train_both_stages(darts):
    script("train", *training(darts, "run", *MULTI, "trainer=ddp", "trainer.devices=2", steps=3))
    assert json.loads(Path("run/metrics.json").read_text())["paths"]["ranks"] == 2


def test_mistakes_name_their_remedy(darts, run, project, trained):
    assert "The individuals are" in train(darts, "run", "detection.animals=none", status=1)
    assert "a frame has 2 animals" in train(darts, "run", "detection.animals=one", status=1)
    assert "detection.anchor" in train(darts, "run", *MULTI, "detection.anchor=nose", status=1)
    assert "makes its own crops" in train(darts, "run", *MULTI, "dataset.crop=keypoints", status=1)
    assert "finds its own boxes" in predict(run, darts / "clip.mp4", f"detector={trained}", status=1)
    assert "multi-animal" in command("export", f"checkpoint={run}", status=1)
    assert "model=multi_animal" in predict(trained, project / "videos", "animals=2", status=1)


def test_preview_and_the_cache_command_work(darts):
    command("preview", f"dataset.root={darts}", "dataset=project", *MULTI, "model.pretrained=false", "output=batch.png")
    assert Path("batch.png").exists()
    command("cache", f"dataset.root={darts}", "dataset=project", *MULTI, "action=warm")


@pytest.mark.parametrize("region", [None, (10, 20, 40, 40), (-15, 60, 40, 40)])
def test_the_resizing_that_a_gpu_uses_agrees_with_the_hosts(region):
    image = render(labelled_poses(1)[0])
    theirs = resample_in_float(torch.from_numpy(image), (32, 32), region).numpy()
    assert np.abs(theirs.astype(int) - resample(image, (32, 32), region)).max() <= 1


def test_live_frames_keep_their_identities_and_equal_the_offline_tracks(darts, run):
    predict(run, darts / "clip.mp4", "animals=2")
    with VideoReader(darts / "clip.mp4") as video:
        poses = Predictor.load(run, runtime="torch").stream(video[number] for number in range(40))
        found, offline = np.array([pose.keypoints for pose in poses]), posefeed.read_tracks("out/clip.csv").keypoints
    assert_near(found, video_poses())
    assert min(np.nanmax(np.abs(each - offline)) for each in (found, found[:, ::-1])) < 0.01


@pytest.mark.slow
def test_several_animals_can_be_distilled_and_handed_to_a_labelling_tool(darts, run):
    student = (
        "experiment=distil",
        "model.blocks=null",
        "model.width=1",
        f"teacher={run}",
        f"unlabelled.input={darts / 'clip.mp4'}",
    )
    train(darts, "student", *student, *MULTI)
    poses, truth = read("student/model_labels.json")["poses"], video_poses()
    points = np.array([[point or [np.nan] * 2 for point in pose["points"]] for pose in poses])
    errors = np.linalg.norm(points[:, None] - truth[[pose["frame"] for pose in poses]], axis=-1)
    assert len(poses) > 50
    assert np.nanmean(np.fmin.reduce(errors, axis=1)) < 2
    assert Predictor.load("student", runtime="torch").card.detection

    command("frames", f"input={darts / 'clip.mp4'}", "project=lab", f"checkpoint={run}", "count=8", "runtime=torch")
    filled = pd.read_hdf("lab/labeled-data/clip/machinelabels-iter0.h5")
    assert list(filled.columns.unique("individuals")) == ["animal1", "animal2"]
    assert filled.notna().all(axis=1).any()


def test_a_tracker_of_ones_own_serves_predicting_tracking_and_live_frames(darts, run):
    lanes = f"--config-dir={REPOSITORY / 'examples/conf'}", "tracker=lanes"
    predict(run, darts / "clip.mp4", *lanes)
    command("track", "input=out/detections/clip.csv", "output_dir=again", *lanes)
    command("track", "input=out/detections/clip.csv", "output_dir=one_lane", *lanes, "tracker.walls=[]")
    assert Path("again/clip.csv").read_bytes() == Path("out/clip.csv").read_bytes()
    assert posefeed.read_tracks("one_lane/clip.csv").individuals == ["animal1"]
    offline = posefeed.read_tracks("out/clip.csv").keypoints
    np.testing.assert_allclose(offline, video_poses(), atol=4)

    node = yaml.safe_load((REPOSITORY / "examples/conf/tracker/lanes.yaml").read_text())
    with VideoReader(darts / "clip.mp4") as video:
        frames, predictor = [video[number] for number in range(40)], Predictor.load(run, runtime="torch")
    for tracker in (node, LaneTracker([43])):
        np.testing.assert_allclose(
            [pose.keypoints for pose in predictor.stream(frames, tracker=tracker)], offline, atol=0.01
        )
    assert np.isnan(next(predictor.stream(frames, tracker=LaneTracker([200]))).keypoints[1]).all()


def test_the_thumbnails_outlast_a_kill_and_are_those_of_the_video(darts, run, monkeypatch):
    def die_in_the_third_window(csv, block):
        if csv.rows == 32:
            raise KeyboardInterrupt
        usual(csv, block)

    def kept(folder):
        poses = open_tracks(f"{folder}/detections/clip.csv")
        return ThumbnailFile(poses.path, poses.record.identity).added_to(poses).thumbnails

    usual = GrowingTable.append
    predict(run, darts / "clip.mp4", "output_dir=unbroken")
    with monkeypatch.context() as patch:
        patch.setattr(GrowingTable, "append", die_in_the_third_window)
        predict(run, darts / "clip.mp4", status=130)
    predict(run, darts / "clip.mp4")
    np.testing.assert_array_equal(kept("out"), kept("unbroken"))
    decoded = with_thumbnails(open_tracks("out/detections/clip.csv")).thumbnails[::3]
    np.testing.assert_array_equal(decoded > 0, kept("out")[::3] > 0)
    assert np.abs(decoded.astype(int) - kept("out")[::3])[decoded > 0].mean() < 0.2 * decoded[decoded > 0].std()
