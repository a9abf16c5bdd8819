"""No command replaces a result that it did not make, or publishes one that is wrong."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from posefeed import Predictor, read_tracks
from posefeed.core.files import digest_of
from posefeed.jobs.tables import GrowingTable
from tests import projects
from tests.cli.commands import command, predict, read, train, training
from tests.cli.test_faults import files_limited_to
from tests.marked_videos import marked_frame, write_frames, write_marked
from tests.platforms import needs_proc


def interrupt(run, video):
    """Leave a partial CSV with one window of rows."""

    def write_and_stop(csv, *rows):
        write(csv, *rows)
        raise KeyboardInterrupt

    write = GrowingTable.append
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(GrowingTable, "append", write_and_stop)
        predict(run, video, status=130)


@pytest.mark.parametrize("fewer", ["stop=5", "start=1", "stride=2"])
def test_fewer_frames_replace_neither_a_finished_track_nor_a_partial_one(trained, fewer):
    write_marked("a.mp4", 40)
    interrupt(trained, "a.mp4")
    assert "a.partial.csv holds 16 frames" in predict(trained, "a.mp4", fewer, status=1)
    predict(trained, "a.mp4")
    assert "a.csv holds 40 frames" in predict(trained, "a.mp4", fewer, status=1)
    assert len(read_tracks("out/a.csv")) == 40
    predict(trained, "a.mp4", fewer, "overwrite=true")
    assert len(read_tracks("out/a.csv")) < 40
    predict(trained, "a.mp4")
    assert len(read_tracks("out/a.csv")) == 40


def test_a_corrected_csv_is_kept(trained):
    write_marked("a.mp4", 5)
    predict(trained, "a.mp4")
    table = pd.read_csv("out/a.csv", header=[0, 1, 2], index_col=0)
    table.round(1).to_csv("out/a.csv")
    corrected = Path("out/a.csv").read_bytes()
    assert "a.csv has been changed" in predict(trained, "a.mp4", status=1)
    assert Path("out/a.csv").read_bytes() == corrected


@pytest.mark.parametrize(
    ("option", "name", "limit"), [("h5", "a.h5", 10_000), ("h5", "a.h5", 40_000), ("overlay", "a_overlay.mp4", 4000)]
)
def test_a_write_that_fails_publishes_nothing(trained, option, name, limit):
    write_marked("a.mp4", 100)
    predict(trained, "a.mp4")
    with files_limited_to(limit):
        assert f"out/{name} cannot be written" in predict(trained, "a.mp4", f"{option}=true", status=1)
    assert not Path("out", name).exists()
    predict(trained, "a.mp4", f"{option}=true")
    assert Path("out", name).stat().st_size > limit


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("a.mp4", "a_overlay.mp4"),
        ("a.mp4", "a.h5"),
        ("a.mp4", "diagnostics/a_to_label.tsv"),
        ("pictures", "pictures_images.csv"),
        ("data/CollectedData.csv", "CollectedData_predictions.png"),
    ],
)
def test_somebody_elses_file_is_kept_and_our_own_is_replaced(trained, source, name):
    write_marked("a.mp4", 5)
    projects.write_images(Path("pictures"))
    projects.write_csv(Path("data"))
    options, path = ("h5=true", "overlay=true"), Path("out", name)
    path.parent.mkdir(parents=True)
    for _ in range(2):  # The second time, it has taken the place of a file of ours.
        path.write_text("mine")
        assert f"{path} is not posefeed's" in predict(trained, source, *options, status=1)
        assert path.read_text() == "mine"
        predict(trained, source, *options, "overwrite=true")
        assert path.read_bytes() != b"mine"
        write_marked("a.mp4", 6)
        predict(trained, source, *options)


def test_files_of_earlier_predictions_are_set_aside_and_later_made_again(trained):
    write_marked("a.mp4", 9)
    predict(trained, "a.mp4", "stop=5", "h5=true")
    predict(trained, "a.mp4")
    assert [path.parts[1] for path in Path("out").rglob("a.h5")] == ["earlier"]
    predict(trained, "a.mp4", "h5=true")
    assert len(read_tracks("out/a.h5")) == 9


@pytest.mark.parametrize("junk", ["junk", "1e9", "1.2.3", "12.", " "])
def test_a_partial_csv_is_continued_from_its_first_bad_row(trained, junk):
    write_marked("a.mp4", 40)
    predict(trained, "a.mp4", "output_dir=unbroken")
    interrupt(trained, "a.mp4")
    rows = [line.split(",") for line in Path("out/a.partial.csv").read_text().splitlines()]
    rows[3 + 7][2] = junk
    Path("out/a.partial.csv").write_text("".join(",".join(row) + "\n" for row in rows), newline="")
    assert "continuing after 7 of 40" in predict(trained, "a.mp4")
    assert Path("out/a.csv").read_bytes() == Path("unbroken/a.csv").read_bytes()


def test_rows_get_the_hash_of_the_model_that_made_them(project, trained, monkeypatch):
    def load_and_replace(*arguments, **options):
        predictor = load(*arguments, **options)
        shutil.copy("other/model.safetensors", "model.safetensors")
        return predictor

    train(project, "other")
    shutil.copy(trained / "model.safetensors", "model.safetensors")
    load = Predictor.load
    monkeypatch.setattr(Predictor, "load", load_and_replace)
    predict("model.safetensors", project / "videos")
    assert read("out/clip.json")["model"]["xxh3"] == digest_of(trained / "model.safetensors")
    assert "skipped" not in predict("model.safetensors", project / "videos")


def test_a_video_that_is_overwritten_meanwhile_is_not_published(trained, monkeypatch):
    def record(path, first):
        write_frames(path, [marked_frame(first + n) for n in range(100)], codec="rawvideo", options={})

    def write_and_overwrite(csv, *rows):
        write(csv, *rows)
        with Path("a.avi").open("r+b") as file:
            file.write(Path("b.avi").read_bytes())

    record("a.avi", 0), record("b.avi", 100)
    write = GrowingTable.append
    monkeypatch.setattr(GrowingTable, "append", write_and_overwrite)
    assert "a.avi changed while it was being read" in predict(trained, "a.avi", status=1)
    assert not list(Path("out").glob("a.*"))


def test_one_missing_input_does_not_stop_the_others(trained):
    write_marked("a.mp4", 5)
    Path("empty").mkdir()
    log = predict(trained, "[absent.mp4,a.mp4,empty]", status=1)
    assert "absent.mp4 does not exist" in log
    assert "2 of 3 did not finish" in log
    assert len(read_tracks("out/a.csv")) == 5


@needs_proc
def test_no_file_is_renamed_while_it_is_open(project, monkeypatch):
    """Windows refuses that."""
    renamed = []

    def replace_if_closed(source, target, **options):
        assert str(Path(source).resolve()) not in [os.path.realpath(each) for each in Path("/proc/self/fd").iterdir()]
        renamed.append(Path(target).name)
        replace(source, target, **options)

    replace = os.replace
    monkeypatch.setattr(os, "replace", replace_if_closed)
    train(project, "run", "cache.dir=cache")
    predict("run", project / "videos", "h5=true", "overlay=true")
    assert {"last.ckpt", "model.safetensors", "clip.csv", "clip.h5", "clip_overlay.mp4"} <= set(renamed)


def test_grey_frames_are_predicted_as_a_grey_video_is(trained):
    frames = np.stack([projects.render(pose).max(axis=-1) for pose in projects.POINTS])
    predictor = Predictor.load(trained, runtime="torch")
    expected = predictor.predict(frames[..., None].repeat(3, axis=-1)).table()
    for grey in (frames, frames[..., None], list(frames)):
        np.testing.assert_array_equal(predictor.predict(grey).table(), expected)


def test_a_track_of_unknown_origin_and_a_longer_table_of_images_are_kept(trained):
    write_marked("a.mp4", 9)
    first, *_ = projects.write_images(Path("day"))
    predict(trained, "[a.mp4,day]")
    assert "also has rows for img001.png" in predict(trained, first, status=1)
    os.utime("a.mp4", (0, 0))
    assert "a.csv holds 9 frames" in predict(trained, "a.mp4", "stop=5", status=1)
    Path("out/a.json").write_text('{"mine": 1}')
    assert "is not posefeed's" in predict(trained, "a.mp4", status=1)
    assert (read("out/a.json"), len(read_tracks("out/a.csv"))) == ({"mine": 1}, 9)


def test_training_previewing_and_exporting_keep_other_peoples_files(project, trained):
    Path("mine").mkdir()
    files = [Path("mine", name) for name in ("config.yaml", "a.png", "a.onnx")]
    for file in files:
        file.write_text("bodyparts: [nose]")
    assert "config.yaml is not posefeed's" in train(project, "mine", status=1)
    assert "a.png is not posefeed's" in command("preview", *training(project, "run"), "output=mine/a.png", status=1)
    assert "a.onnx is not posefeed's" in command("export", f"checkpoint={trained}", "output=mine/a.onnx", status=1)
    assert {file.read_text() for file in files} == {"bodyparts: [nose]"}
