"""Kills, full disks and broken videos lose nothing."""

import os
import random
import re
import time
from pathlib import Path

import pandas as pd
import pytest

from posefeed import Predictor
from tests.cli.commands import (
    assert_same_weights,
    finish,
    kill,
    predict,
    read,
    signalled_at,
    start,
    train,
    training,
    wait_until,
)
from tests.marked_videos import H264, marked_frame, write_frames, write_marked
from tests.platforms import files_limited_to

KILLS = int(os.environ.get("POSEFEED_KILLS", 3))


def files_in(folder):
    return sorted(
        str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file() and "logs" not in path.parts
    )


def seconds_between(first, last, process):
    wait_until(first.exists, process)
    began = time.monotonic()
    wait_until(last.exists, process)
    seconds = time.monotonic() - began
    finish(process)
    return seconds


def kill_after(seconds, first, process):
    wait_until(first.exists, process)
    time.sleep(seconds)
    kill(process)


@pytest.mark.slow
def test_training_that_is_killed_at_random_ends_the_same(project):
    def run(folder):
        options = "resume=true", "augment=dlc", "trainer.val_check_interval=10", "trainer.checkpoint_minutes=0.001"
        return start("train", *training(project, folder, *options, steps=60))

    span = seconds_between(Path("unbroken/config.yaml"), Path("unbroken/metrics.json"), run("unbroken"))
    for seed in range(KILLS):
        folder = Path(str(seed))
        kill_after(random.Random(seed).uniform(0, span), folder / "config.yaml", run(folder))
        if (folder / "model.safetensors").exists():
            Predictor.load(folder, runtime="torch")
        finish(run(folder))
        assert_same_weights(folder, "unbroken")
        assert read(folder / "metrics.json")["val"] == read("unbroken/metrics.json")["val"]
        assert files_in(folder) == files_in("unbroken")


@pytest.mark.slow
def test_predicting_that_is_killed_at_random_ends_the_same(trained):
    def run(folder):
        return start("predict", f"checkpoint={trained}", "input=[a.mp4,b.mp4]", f"output_dir={folder}", "h5=true")

    for name, count in (("a", 2500), ("b", 500)):
        write_frames(f"{name}.mp4", [marked_frame(n % 250) for n in range(count)], **H264)
    span = seconds_between(Path("unbroken/a.partial.csv"), Path("unbroken/diagnostics/b_to_label.tsv"), run("unbroken"))
    continued = 0
    for seed in range(KILLS):
        folder, partial = Path(str(seed)), Path(f"{seed}/a.partial.csv")
        process = run(folder)
        if seed == 0:  # One kill is sure to come in the middle of the rows.
            wait_until(lambda file=partial: file.exists() and file.stat().st_size > 2000, process)
        kill_after(random.Random(seed).uniform(0, span) if seed else 0, partial, process)
        rows = partial.read_text().count("\n") - 3 if partial.exists() else 0
        log = finish(run(folder))
        assert rows <= 0 or f"continuing after {rows:,} of 2,500" in log
        continued += rows > 0
        assert files_in(folder) == files_in("unbroken")
        for table in Path("unbroken").rglob("*.csv"):
            assert (folder / table.relative_to("unbroken")).read_bytes() == table.read_bytes()
    assert continued


@pytest.mark.parametrize("model", ["heatmap", "context"])
def test_a_full_disk_keeps_the_rows_and_the_same_command_continues(project, model):
    train(project, "run", f"model={model}")
    for name, count in (("a", 5), ("b", 200), ("c", 5)):
        write_marked(f"{name}.mp4", count)
    predict("run", "*.mp4")
    Path("out").rename("unbroken")
    with files_limited_to(8000):
        log = predict("run", "*.mp4", status=1)
    assert re.findall(r"(?m)^(done|failed|not run) ", log) == ["done", "failed", "not run"]
    assert "b.partial.csv cannot be written" in log
    with Path("out/b.partial.csv").open("ab") as file:
        file.write(b"12,3.\0\0\0")  # What a power cut leaves.
    log = predict("run", "*.mp4")
    assert "continuing after" in log
    assert re.findall(r"(?m)^(done|skipped) ", log) == ["skipped", "done", "done"]
    assert Path("out/b.csv").read_bytes() == Path("unbroken/b.csv").read_bytes()
    assert files_in("out") == files_in("unbroken")


def test_a_full_disk_leaves_the_last_checkpoint_whole(project):
    with signalled_at(1):
        train(project, "run", steps=4, status=130)
    before = {name: Path("run", name).read_bytes() for name in ("checkpoints/last.ckpt", "model.safetensors")}
    with files_limited_to(len(before["checkpoints/last.ckpt"]) // 2):
        assert "cannot be written" in train(project, "run", "resume=true", steps=4, status=1)
    assert before == {name: Path("run", name).read_bytes() for name in before}
    train(project, "run", "resume=true", steps=4)
    assert read("run/metrics.json")["steps"] == 4


def test_a_video_is_skipped_only_for_the_same_video_model_and_settings(project, trained):
    def status(checkpoint=trained, *overrides):
        return re.search(r"(?m)^(done|skipped) ", predict(checkpoint, "a.mp4", *overrides))[1]

    write_marked("a.mp4", 9)
    assert [status(), status(), status(trained, "overwrite=true")] == ["done", "skipped", "done"]
    assert status(trained, "batch_size=2", "h5=true") == "skipped"
    assert Path("out/a.h5").exists()
    assert [status(trained, "stride=2", "overwrite=true"), status()] == ["done", "done"]
    write_marked("a.mp4", 9, first=1)
    assert status() == "done"
    Path("out/a.csv").unlink()
    assert status() == "done"
    train(project, "other")
    assert status("other") == "done"


def test_a_video_that_breaks_midway_keeps_its_good_rows(trained):
    write_marked("whole.mp4", 120, **H264, muxing={"movflags": "faststart"})
    data = Path("whole.mp4").read_bytes()
    Path("cut.mp4").write_bytes(data[: len(data) * 2 // 3])
    log = predict(trained, "*.mp4", status=1)
    assert re.findall(r"(?m)^(done|partial) ", log) == ["partial", "done"]
    kept = Path("out/cut.partial.csv").read_text()
    assert kept.count("\n") > 40
    rows, whole = (pd.read_csv(f"out/{name}.csv", header=[0, 1, 2]) for name in ("cut.partial", "whole"))
    pd.testing.assert_frame_equal(rows, whole[: len(rows)], atol=0.01)
    assert (read("out/cut.partial.json")["status"], Path("out/cut.csv").exists()) == ("partial", False)


def test_frames_lost_from_a_transport_stream_shift_no_row(trained):
    data = bytearray(write_marked(Path("a.ts"), 200).read_bytes())
    data[len(data) // 2 : len(data) // 2 + 1500] = bytes(1500)
    Path("b.ts").write_bytes(data)
    assert "b.ts is damaged" in predict(trained, "*.ts", status=1)
    rows, whole = (pd.read_csv(f"out/{name}.csv", header=[0, 1, 2]) for name in ("b.partial", "a"))
    assert len(rows) > 60
    pd.testing.assert_frame_equal(rows, whole[: len(rows)], atol=0.01)
