"""What `resume=true` leaves as it is, and which changed files it refuses."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from posefeed.demo.scene import VIEWS, camera_for
from posefeed.formats.calibration import write_calibration
from tests import projects
from tests.cli.commands import read, train
from tests.marked_videos import H264, write_frames


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*.*") if ".posefeed" not in path.parts}


def test_a_finished_run_stays_as_it_is_and_other_test_labels_leave_its_model_alone():
    table = projects.label_table(Path("data"), points=projects.make_points(40))
    for name, rows in (("CollectedData", table[:32]), ("heldout", table[32:]), ("other", table[36:])):
        rows.to_csv(f"data/{name}.csv")
    options = "resume=true", "dataset.test_labels=heldout.csv"
    train("data", "run", *options, "calibrate_confidence=false", "report=false")
    metrics = read("run/metrics.json")
    del metrics["test_digests"]  # The first release wrote none, and fitted no confidence.
    Path("run/metrics.json").write_text(json.dumps(metrics))
    before = contents("run")
    assert "had already finished" in train("data", "run", *options)
    assert contents("run") == before

    Path("run/metrics.json").write_text(json.dumps(metrics | {"test_digests": {}}))
    train("data", "run", "resume=true", "dataset.test_labels=other.csv", "report=false")
    assert read("run/metrics.json")["test"]["points"] < metrics["test"]["points"]
    assert Path("run/model.safetensors").read_bytes() == before[Path("run/model.safetensors")]


def test_a_changed_calibration_is_refused_by_name():
    projects.write_views(Path("data"), VIEWS[:2])
    cameras = [camera_for(view, 1) for view in VIEWS[:2]]
    write_calibration(Path("data/calibration.toml"), cameras)
    train("data", "run", "report=false", steps=1)
    write_calibration(Path("data/calibration.toml"), [cameras[0], camera_for(VIEWS[1], 2)])
    assert "the calibration calibration.toml has changed" in train("data", "run", "resume=true", status=1)


def test_a_replaced_video_of_the_same_length_is_refused_by_name_and_a_moved_one_is_not():
    projects.write_csv(Path("data"))
    Path("data/videos").mkdir()
    frames = [projects.render(pose) for pose in projects.POINTS]
    write_frames(Path("data/videos/day.mp4"), frames, **H264)
    options = "losses=semi_supervised", "resume=true", "report=false"
    train("data", "run", *options, steps=1)
    shutil.copytree("data", "moved")
    assert "had already finished" in train("moved", "run", *options, steps=1)
    write_frames(Path("data/videos/day.mp4"), list(np.flip(frames, axis=0)), **H264)
    assert "the unlabelled video day.mp4 has changed" in train("data", "run", *options, status=1)


def test_a_run_that_was_killed_just_before_its_report_gets_one():
    projects.write_csv(Path("data"))
    train("data", "run")
    Path("run/report.html").unlink()
    assert "had already finished" in train("data", "run", "resume=true")
    assert Path("run/report.html").exists()
