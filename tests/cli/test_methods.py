"""Context, unlabelled video, crops and views through the commands, on a small rig that films three coloured dots."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from pynwb import NWBHDF5IO

from posefeed import Predictor, read_labels, read_tracks
from posefeed.formats.boxes import read_boxes
from posefeed.formats.calibration import read_calibration, write_calibration
from posefeed.formats.track_tables import keypoint_csv
from posefeed.geometry.boxes import BoxRule
from posefeed.geometry.cameras import Camera
from posefeed.labelling.rounds import read_moments
from posefeed.runs.model_file import ModelFile
from posefeed.video.reader import VideoReader
from posefeed.writers.diagnostics import DiagnosticsWriter
from posefeed.writers.protocols import Session
from tests import projects
from tests.cli import commands
from tests.cli.commands import assert_same_weights, command, signalled_at, train
from tests.filmed_rig import CAMERAS, FRAMES, LEARN, WORLD


@pytest.fixture(scope="module")
def multiview(rig, tmp_path_factory):
    run = tmp_path_factory.mktemp("multiview")
    train(rig, run, "model=multiview", *LEARN, steps=120)
    return run


def predict(run, *overrides, **options):
    return commands.predict(run, None, *overrides, **options)


def error_2d(view):
    return np.linalg.norm(
        read_tracks(Path(f"out/day_{view}.csv")).keypoints[:, 0] - CAMERAS[view].project(WORLD), axis=-1
    ).mean()


def diagnostics(path):
    return pd.read_csv(path, sep="\t", header=[0, 1, 2], index_col=0)["posefeed"]["nose"]


def world_in(path):
    table = pd.read_csv(path)
    return np.stack([table[[f"{name}_{axis}" for axis in "xyz"]] for name in projects.NAMES], axis=1)


def test_a_multiview_model_gives_each_views_file_and_one_in_3d(rig, multiview):
    predict(multiview, f"input={rig / 'videos'}", "overlay=true")
    assert all(error_2d(view) < 1 for view in CAMERAS)
    assert np.linalg.norm(world_in("out/day_3d.csv") - WORLD, axis=-1).mean() < 1
    table = pd.read_csv("out/day_3d.csv")
    assert list(table.columns[:6]) == [f"nose_{part}" for part in ("x", "y", "z", "error", "ncams", "score")]
    assert (table["fnum"].tolist(), set(table["nose_ncams"]), set(table["M_11"])) == (list(range(FRAMES)), {3}, {1})
    with VideoReader("out/day_3d.mp4") as drawing:
        assert len(drawing) == FRAMES
        assert np.abs(drawing[0].astype(int) - drawing[9]).max() > 100

    command("triangulate", "input=out", f"calibration={rig}", "output_dir=again")
    assert Path("again/day_3d.csv").read_text() == Path("out/day_3d.csv").read_text()


def test_validation_reports_each_view_and_the_reprojection_error(multiview):
    errors = json.loads((multiview / "metrics.json").read_text())["val"]
    assert np.mean([errors["views"][view]["pixel_error_mean"] for view in CAMERAS]) == pytest.approx(
        errors["pixel_error_mean"]
    )
    assert errors["reprojection_error_median_of_labels"] < 0.01 < errors["reprojection_error_median"] < 1
    logged = pd.read_csv(multiview / "logs/version_0/metrics.csv").columns
    assert {"val/pixel_error_mean/side", "val/reprojection_error_median", "train/reprojection"} <= set(logged)


def test_training_names_a_camera_that_disagrees(rig):
    shutil.copytree(rig, "data")
    write_calibration(
        Path("data/calibrations/day.toml"),
        [*list(CAMERAS.values())[:2], Camera(**vars(CAMERAS["side"]) | {"translation": np.array([25.0, 25, 100])})],
    )
    assert "day.toml: the camera 'side' disagrees" in train("data", "run", "model=multiview")
    assert list(json.loads(Path("run/metrics.json").read_text())["val"]["disagreeing_cameras"].values()) == ["side"]


def test_without_a_calibration_no_calibration_code_runs(rig, monkeypatch):
    shutil.copytree(rig, "data", ignore=shutil.ignore_patterns("*.toml"))
    monkeypatch.delattr(Camera, "__init__")
    assert "The reprojection loss is left out" in train("data", "run", "model=multiview")
    assert "no 3D file" in predict("run", "input=data/videos")
    assert len(list(Path("out").glob("*.csv"))) == 3


def test_an_incomplete_session_is_named_and_the_others_are_predicted(rig, multiview):
    shutil.copytree(rig / "videos", "in")
    shutil.copy("in/day_cam10.mp4", "in/night-cam10.mp4")
    assert "Session night is incomplete: it lacks cam1, side" in predict(multiview, "input=in", status=1)
    assert sorted(path.stem for path in Path("out").glob("*.csv")) == ["day_cam1", "day_cam10", "day_side"]


def test_a_table_groups_videos_of_any_name(rig, multiview):
    for number, view in enumerate(CAMERAS):
        Path(f"in/{number}").mkdir(parents=True)
        shutil.copy(rig / f"videos/day_{view}.mp4", f"in/{number}/movie.mp4")
    Path("in/sessions.csv").write_text("Session;side;cam1;cam10\r\nday;2/movie.mp4;0\\movie.mp4;1/movie.mp4\r\n")
    predict(multiview, "sessions=in/sessions.csv", f"calibration={rig / 'calibration.toml'}")
    assert np.linalg.norm(world_in("out/day_3d.csv") - WORLD, axis=-1).mean() < 1


def test_the_smoothed_3d_file_is_fitted_to_the_raw_views_and_their_candidates(rig, multiview):
    calibration = f"calibration={rig / 'calibration.toml'}"
    line = f"input={rig / 'videos'}", calibration, "postprocess=smooth"
    assert "limbs names 'wing'" in predict(multiview, *line, "limbs=[[wing,tail]]", status=1)
    assert not list(Path().glob("out/*.csv"))
    angle = ",".join(read_labels(rig).keypoint_names[:3])
    predict(multiview, *line, f"angles={{own:[{angle}]}}")
    assert len(list(Path("out").rglob("day_angles.csv"))) == 2
    predict(multiview, *line)
    assert all("earlier" in path.parts for path in Path("out").rglob("day_angles.csv"))
    command("triangulate", "input=out", calibration, "postprocess=smooth", "output_dir=again")
    np.testing.assert_array_equal(*(world_in(f"{folder}/smoothed/day_3d.csv") for folder in ("out", "again")))
    assert np.linalg.norm(world_in("out/smoothed/day_3d.csv") - WORLD, axis=-1).mean() < 1


@pytest.mark.slow
def test_a_detector_and_a_crop_model_in_one_command_or_in_three(rig, multiview):
    train(rig, "zoom", "dataset.crop=keypoints", "boxes.ratio=2", "image_size=[48,48]", *LEARN, steps=120)
    predict("zoom", f"input={rig / 'videos'}", f"detector={multiview}")
    assert all(error_2d(view) < 1 for view in CAMERAS)
    assert not list(Path("out").rglob("*.mp4"))
    one = read_boxes("out/boxes/day_side_bbox.csv")
    assert np.abs(one - BoxRule(ratio=2).around(CAMERAS["side"].project(WORLD))).mean() < 2

    zoom, truth = Predictor.load("zoom", runtime="torch"), CAMERAS["side"].project(WORLD)
    shifts = np.arange(FRAMES)[:, None] * [3, 2] + [30, 20]
    shifts[20:] = shifts[20:] - [80, 50]  # The animal leaps out of its crop.
    live = [projects.render(pose + shift, (160, 200)) for pose, shift in zip(truth, shifts, strict=True)]
    found = np.array([pose.keypoints for pose in zoom.stream(live)]) - shifts[:, None]
    assert np.linalg.norm(found - truth, axis=-1)[[*range(20), *range(23, FRAMES)]].mean() < 1.5

    predict(multiview, f"input={rig / 'videos'}")
    command("boxes", "input=out", "output_dir=boxes", "boxes.ratio=2")
    np.testing.assert_allclose(read_boxes("boxes/day_side_bbox.csv"), one, atol=1)
    assert "must be a model of whole frames" in predict(multiview, f"input={rig / 'videos'}", "detector=zoom", status=1)


@pytest.mark.parametrize(
    "options",
    [
        "model=context",
        "model=context losses=semi_supervised dataset.crop=keypoints loader.num_workers=1",
        "losses=multiview augment=top_down dataset.repeat=2",
        "model=multiview losses=multiview trainer.precision=bf16-mixed",
        "model=multiview_context losses=semi_supervised dataset.bbox=bboxes",
    ],
)
def test_the_methods_combine(rig, options):
    train(
        rig,
        "run",
        *options.split(),
        "image_size=[32,48]",
        "unlabelled.frames=3",
        "+trainer.lightning.log_every_n_steps=1",
        steps=3,
    )
    logged = pd.read_csv("run/logs/version_0/metrics.csv").filter(like="train/").dropna(how="all")
    expected = {
        "train/loss",
        *(f"train/{name}" for name in yaml.safe_load(Path("run/config.yaml").read_text())["losses"]),
    }
    assert (set(logged), len(logged)) == (expected, 3)
    assert np.isfinite(logged).all(axis=None)
    if "semi_supervised" in options:
        assert (logged[["train/pose_pca", "train/multiview_pca"]].iloc[-1] > 0).all()
    boxes = [f"bbox={rig / 'bboxes'}"] if "dataset.crop" in options or "bbox" in options else []
    lenient = "triangulation.min_confidence=0", "triangulation.max_error=1000"  # The model has hardly been trained.
    predict("run", f"input={rig / 'videos'}", f"calibration={rig}", *lenient, *boxes)
    is_solved = np.isfinite(world_in("out/day_3d.csv")).all(axis=(1, 2))  # Points behind a camera are blank.
    assert len(is_solved) == FRAMES < 2 * is_solved.sum()


@pytest.mark.cpu_only
@pytest.mark.slow
def test_a_semi_supervised_run_resumes_to_the_same_weights(rig):
    options = "model=context", "losses=semi_supervised", "image_size=[32,32]", "resume=true"
    train(rig, "unbroken", *options, steps=10)
    with signalled_at(7):
        train(rig, "resumed", *options, steps=10, status=130)
    train(rig, "resumed", *options, steps=10)
    assert_same_weights("resumed", "unbroken")


def test_diagnostics_single_out_the_frame_that_is_wrong(multiview):
    for view, camera in CAMERAS.items():
        points = camera.project(WORLD)
        points[16, 0] += [35, 12] if view == "side" else 0
        with keypoint_csv(Path(f"{view}.csv"), projects.NAMES) as write:
            write(range(FRAMES), np.dstack([points, np.ones((FRAMES, 3))]))
    session = Session(name="day", stems=[*CAMERAS], cameras=[*CAMERAS], priors=ModelFile.open(multiview).card.priors)
    Path("diagnostics").mkdir()
    DiagnosticsWriter(3).write_session([read_tracks(f"{view}.csv") for view in CAMERAS], session, Path())
    errors = diagnostics("diagnostics/side_errors.tsv")
    assert errors["pose_pca"].idxmax() == errors["multiview_pca"].idxmax() == 16
    worst = pd.read_csv("diagnostics/side_to_label.tsv", sep="\t")["frame"]
    assert worst[0] == 16
    assert np.diff(sorted(worst)).min() > 2


def test_diagnostics_come_with_the_predictions(rig, multiview):
    predict(multiview, f"input={rig / 'videos'}", "frames_to_label=3")
    jumps = np.linalg.norm(np.diff(read_tracks(Path("out/day_side.csv")).keypoints[:, 0, 0], axis=0), axis=-1)
    np.testing.assert_allclose(
        diagnostics("out/diagnostics/day_side_errors.tsv")["temporal"], [np.nan, *jumps], atol=0.01
    )
    assert len(pd.read_csv("out/diagnostics/day_side_to_label.tsv", sep="\t")) == 3


def test_mistakes(rig, project, multiview):
    assert "boxes is ignored without dataset.crop=keypoints" in train(project, "plain", "boxes.ratio=3")
    assert "needs a project with two views" in train(project, "run", "model=multiview", status=1)
    assert "needs boxes for its unlabelled videos" in train(
        project, "run", "losses=semi_supervised", "dataset.crop=keypoints", status=1
    )
    assert "does not end in _<view>" in predict(multiview, f"input={project / 'videos'}", status=1)
    write_calibration(Path("two.toml"), list(CAMERAS.values())[:2])
    assert "no camera is called 'side'" in predict(
        multiview, f"input={rig / 'videos'}", "calibration=two.toml", status=1
    )
    assert "is not a frame number" in command("boxes", f"input={project / 'heldout.csv'}", status=1)
    assert not Path("out").exists()


def test_the_wrong_camera_of_a_real_rig_is_named(real_data):
    folder = real_data / "multiview-mouse/reference"
    wrong = folder / "calibration_side_is_wrong.toml"
    assert len(read_calibration(wrong)) == 4
    log = command("triangulate", f"input={folder}", f"calibration={wrong}")
    assert "the camera 'side' disagrees" in log
    assert "Median reprojection error 3.5" in log
    three = "views=[top,mid,back]", "output_dir=three"
    assert "disagrees" not in command("triangulate", f"input={folder}", f"calibration={wrong}", *three)


def test_3d_points_go_to_nwb_when_predicting_and_afterwards(rig, multiview):
    predict(multiview, f"input={rig / 'videos'}", "writers=[csv,nwb]", "writers.nwb.unit_3d=millimeters")
    command("convert", "input=out", "to=nwb", "output_dir=later", "writers.nwb.unit_3d=millimeters")
    for folder in ("out", "later"):
        with NWBHDF5IO(f"{folder}/day_3d.nwb") as io:
            nose = io.read().processing["behavior"]["PoseEstimation"]["nose"]
            assert (nose.unit, nose.rate) == ("millimeters", pytest.approx(30))
            np.testing.assert_allclose(nose.data[:], world_in("out/day_3d.csv")[:, 0], atol=1e-4)
    command("report", "input=out")
    assert Path("out/report.html").read_text().count("<td>cam10</td>") == 3


def test_live_views_vote_as_they_do_offline(rig, multiview):
    predictor = Predictor.load(multiview, runtime="torch")
    videos = [rig / f"videos/day_{view}.mp4" for view in predictor.card.views]
    found = np.array([pose.keypoints for pose in predictor.stream(read_moments(videos, range(FRAMES)))])
    np.testing.assert_allclose(
        found.swapaxes(0, 1), [each.keypoints for each in predictor.predict_views(videos)], atol=0.01
    )
