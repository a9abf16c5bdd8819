"""The commands around a model of two stages for one animal. tests/inference/test_zooming.py checks its points."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from posefeed import Predictor
from posefeed.demo.scene import camera_for
from posefeed.formats.calibration import write_calibration
from tests import projects
from tests.cli.commands import command, predict, read, train
from tests.darts import NAMES, render
from tests.inference.test_zooming import FRAMES, POSES, film, one_animal

ZOOM = "detection.animals=one", "image_side=32", "detection.channels=8"
SPLIT = "dataset.test_labels=heldout.csv", "dataset.split_method=shuffle"
STUDENT = (
    "experiment=distil",
    "model.blocks=null",
    "model.width=1",
    "prefer_int8=false",
    "distillation.labeller.count=8",
)


@pytest.fixture(scope="module")
def run(project, tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("runs") / "zoom"
    train(project, run_dir, *ZOOM, *SPLIT)
    return run_dir


def test_training_and_evaluate_measure_every_point_alike_though_the_detector_is_untrained(project, run):
    command("evaluate", f"checkpoint={run}", f"labels='{project / 'heldout.csv'}'", "output_dir=out", "runtime=torch")
    trained, evaluated = read(run / "metrics.json")["test"], read("out/metrics.json")
    assert (trained["points"], trained["missing"]) == (evaluated["points"], 0)
    assert trained["pixel_error_mean"] == pytest.approx(evaluated["pixel_error_mean"])


def test_it_fills_in_a_project_of_one_animal(project, run):
    options = "project=lab", "count=2", "runtime=torch", "min_confidence=0"
    command("frames", f"input={project / 'videos'}", f"checkpoint={run}", *options)
    filled = pd.read_hdf("lab/labeled-data/clip/machinelabels-iter0.h5")
    assert filled.columns.names == ["scorer", "bodyparts", "coords"]
    assert filled.notna().all(axis=None)


def test_a_session_gets_one_3d_file_and_its_tables_make_boxes_and_a_report():
    top, shifts = camera_for("top"), {"a": 0, "b": 1}
    cameras = [
        replace(top, name=name, size=(112, 80), translation=top.translation + np.array([shift, 0, 0]))
        for name, shift in shifts.items()
    ]
    write_calibration(Path("rig.toml"), cameras)
    for name, shift in shifts.items():
        film(Path(f"day_{name}.mp4"), [render([pose + np.array([4 * shift, 0])]) for pose in POSES[:8]])
    predict(one_animal(Path("run")), "[day_a.mp4,day_b.mp4]", "calibration=rig.toml", "triangulation.max_error=4")
    assert len(pd.read_csv("out/day_3d.csv").dropna()) == 8
    command("boxes", "input=out/day_a.csv", "output_dir=boxes")
    predict("run", "day_a.mp4", "bbox=boxes", "output_dir=boxed")
    found = pd.read_csv("boxed/day_a.csv", header=[0, 1, 2], index_col=0).to_numpy().reshape(8, -1, 3)
    assert np.linalg.norm(found[..., :2] - POSES[:8], axis=-1).mean() < 2
    command("report", "input=out")


@pytest.mark.slow
def test_int8_poses_the_crops(run):
    frames = [projects.render(pose) for pose in projects.POINTS[:2]]
    assert Predictor.load(run, device="cpu", runtime="int8").predict(frames).keypoints.shape == (2, 3, 2)


@pytest.mark.slow
def test_a_teacher_and_its_student_may_each_have_one_stage_or_two(project, trained):
    student = *STUDENT, "distillation.max_error_rise=null"  # After two steps, it would lose to its teacher.
    train(project, "zoom", *student, *ZOOM, *SPLIT, f"teacher={trained}")
    poses = read("zoom/model_labels.json")["poses"]
    assert len(poses) == 8
    assert Predictor.load("zoom", runtime="torch").card.detection.one_animal

    Path("darts/labeled-data/day").mkdir(parents=True)
    names = [f"labeled-data/day/img{number:03}.png" for number in range(len(POSES))]
    for name, frame in zip(names, FRAMES, strict=True):
        Image.fromarray(frame).save(f"darts/{name}")
    columns = pd.MultiIndex.from_product([["me"], NAMES, ["x", "y"]], names=["scorer", "bodyparts", "coords"])
    pd.DataFrame(POSES.reshape(len(names), -1), names, columns).to_csv("darts/CollectedData.csv")
    video = f"unlabelled.input={film(Path('later.mp4'), FRAMES)}"
    train("darts", "whole", *student, f"teacher={one_animal(Path('teacher'))}", video)
    poses = read("whole/model_labels.json")["poses"]
    found = np.array([[point or [np.nan] * 2 for point in pose["points"]] for pose in poses])
    assert np.nanmean(np.linalg.norm(found - POSES[[pose["frame"] for pose in poses]], axis=-1)) < 2
