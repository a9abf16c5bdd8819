"""What a run says of its validation frames."""

from pathlib import Path

import pytest
import yaml

from tests.cli.commands import read, train
from tests.marked_videos import write_frames
from tests.projects import POINTS, label_table, render

NEW = "sessions that were not trained on"


@pytest.fixture(autouse=True)
def three_days(tmp_path):
    for day in range(3):
        table = label_table(tmp_path / "data", f"day{day}", POINTS + day)
        table.to_csv(tmp_path / f"data/labeled-data/day{day}/CollectedData_me.csv")


def test_a_run_says_everywhere_that_it_held_out_a_session():
    log = " ".join(train("data", "run", "dataset.split=auto").split())
    assert f"Validation is on {NEW}" in log
    assert f"px, on {NEW}." in log
    assert read("run/metrics.json")["measured_on"] == read("run/split.json")["measured_on"] == {"val": NEW}
    assert yaml.safe_load(Path("run/config.yaml").read_text())["dataset"]["split"] == "session"
    assert f"validation error is measured on {NEW}" in Path("run/report.html").read_text()
    assert "Resuming from" in train("data", "run", "dataset.split=auto", "resume=true", steps=3)


def test_a_student_may_learn_from_the_only_video_though_its_session_is_held_out():
    train("data", "teacher", "dataset.split=auto", "report=false")
    video = Path(Path(read("teacher/split.json")["val"][0]).parent.name + ".mp4")
    write_frames(video, [render(pose) for pose in POINTS] * 4, codec="libx264", options={})
    student = "experiment=distil", "teacher=teacher", "model.blocks=null", "model.width=1", f"unlabelled.input={video}"
    unsure = "distillation.labeller.min_confidence=0", "distillation.labeller.max_spread=1000"
    train("data", "run", *student, *unsure, "dataset.split=auto", "report=false")
    assert read("run/metrics.json")["measured_on"] == {"val": "other frames of sessions that were trained on"}
    assert "holds out every video" in train("data", "named", *student, "dataset.split=session", status=1)
