"""A result outlives a later command on other inputs, and nothing outdated stays beside a new one."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from posefeed import read_tracks
from posefeed.core.ownership import OutputFolder
from posefeed.formats.track_tables import keypoint_csv
from posefeed.tracks import Columns
from tests import projects
from tests.cli.commands import command, predict, read, train
from tests.cli.test_nothing_lost import interrupt
from tests.marked_videos import marked_frame, write_frames, write_marked

NAMES = ["nose", "neck", "tail"]


def save_tracks(path, shift=0, animals=(), frames=40):
    """Each animal walks to the right in a lane of its own."""
    columns, values = Columns(NAMES, animals), np.full((frames, max(len(animals), 1), 3, 3), 0.9)
    values[..., 0] = 100 + shift + np.arange(frames)[:, None, None] % 400 + [20, 10, 0]
    values[..., 1] = 100 + 200 * np.arange(values.shape[1])[:, None]
    with keypoint_csv(Path(path), columns) as write:
        write(range(frames), values.reshape(frames, -1, 3))
    return values


def first_x(path):
    return read_tracks(path).keypoints[0, 0, 0, 0]


def record_over(video):
    write_frames(video, [marked_frame(50 + number) for number in range(30)], codec="mpeg4", options={})


def earlier(folder="out"):
    """Return the files that were set aside, by the names that they had."""
    files = (path for path in Path(folder, "earlier").rglob("*") if path.is_file())
    return {path.relative_to(folder).parts[2:]: path.read_bytes() for path in files}


def results(folder="out"):
    files = (path.relative_to(folder) for path in Path(folder).rglob("*") if path.is_file())
    kept = (file for file in files if not {".posefeed", "earlier", "candidates"} & set(file.parts))
    return {file.parts: Path(folder, file).read_bytes() for file in kept}


def test_a_new_recording_at_the_same_path_leaves_the_old_ones_results_whole(trained):
    write_marked("rec.mp4", 40)
    predict(trained, "rec.mp4", "h5=true", "postprocess=smooth")
    command("convert", "input=out/rec.csv", "to=slp", "output_dir=out")
    before = results()
    record_over("rec.mp4")
    predict(trained, "rec.mp4")
    assert {("rec.csv",), ("rec.json",), ("rec.h5",), ("rec.slp",), ("smoothed", "rec.h5")} <= before.keys()
    assert earlier() == before
    assert results()["rec.csv",] != before["rec.csv",]


def test_another_model_keeps_the_first_ones_track_and_more_frames_do_not(project, trained):
    write_marked("rec.mp4", 9)
    predict(trained, "rec.mp4", "stop=5", "frames_to_label=0")
    predict(trained, "rec.mp4", "frames_to_label=0")
    os.utime("rec.mp4", (0, 0))
    predict(trained, "rec.mp4", "frames_to_label=0")
    assert not earlier()
    projects.write_images(Path("day"))
    predict(trained, "day")
    before = results()
    train(project, "other")
    predict("other", "[rec.mp4,day]")
    assert earlier() == before


def test_the_rows_of_an_unfinished_recording_are_kept_too(trained):
    write_marked("rec.mp4", 40)
    interrupt(trained, "rec.mp4")
    rows = Path("out/rec.partial.csv").read_bytes()
    record_over("rec.mp4")
    predict(trained, "rec.mp4")
    assert earlier()["rec.partial.csv",] == rows


def test_overwriting_makes_again_what_is_asked_for_and_moves_the_rest_aside(trained):
    write_marked("rec.mp4", 40)
    predict(trained, "rec.mp4", "h5=true", "postprocess=smooth")
    record_over("rec.mp4")
    predict(trained, "rec.mp4", "h5=true", "postprocess=smooth", "overwrite=true")
    assert not earlier()
    np.testing.assert_allclose(read_tracks("out/rec.h5").keypoints, read_tracks("out/rec.csv").keypoints, atol=1e-3)
    before = results()
    write_marked("rec.mp4", 40)
    predict(trained, "rec.mp4", "overwrite=true")
    assert earlier()["smoothed", "rec.csv"] == before["smoothed", "rec.csv"]
    assert ("rec.csv",) not in earlier()
    assert not [name for name in results() if name[0] == "smoothed" or name == ("rec.h5",)]


def test_an_edit_that_keeps_a_large_tables_size_is_not_undone():
    save_tracks("day.csv", animals=["a", "b"], frames=12_000)
    command("track", "input=day.csv", "output_dir=out", "animals=2")
    table = Path("out/day.csv")
    content = table.read_bytes()
    at = content.index(b",0.9000", 70_000)  # Between the first two samples that a quick look at the file takes.
    table.write_bytes(edited := content[:at] + b",0.1000" + content[at + 7 :])
    assert "has been changed" in command("track", "input=day.csv", "output_dir=out", "animals=3", status=1)
    assert table.read_bytes() == edited


@pytest.mark.parametrize("is_archived", [False, True])
@pytest.mark.parametrize(
    ("name", "option", "result"),
    [("convert", "to=h5", "{}.h5"), ("smooth", "ensemble=false", "smoothed/{}.csv"), ("track", "animals=1", "{}.csv")],
)
def test_two_recordings_of_one_name_each_get_their_result(name, option, result, is_archived):
    save_tracks("mon/cam.csv")
    save_tracks("tue/cam.csv", shift=50)
    command(name, "input=mon/cam.csv", option, "output_dir=out")
    if is_archived:
        shutil.move("mon", "archive")
    for overwrite in ("false", "true"):
        command(name, "input=tue/cam.csv", option, "output_dir=out", f"overwrite={overwrite}")
        found = [first_x(Path("out", result.format(stem))) for stem in ("cam", "tue_cam")]
        assert found == pytest.approx([120, 170], abs=1)


def test_boxes_keep_their_videos_name_so_the_earlier_ones_are_set_aside():
    for day, shift in (("mon", 0), ("tue", 50)):
        save_tracks(f"{day}/cam.csv", shift)
        before = results()
        command("boxes", f"input={day}/cam.csv", "output_dir=out")
    assert earlier() == before != results()


def test_an_input_that_is_replaced_in_place_leaves_its_earlier_result():
    for shift in (0, 50):
        save_tracks("cam.csv", shift)
        command("convert", "input=cam.csv", "to=h5", "output_dir=out")
    assert [first_x(path) for path in (*Path("out/earlier").glob("*/cam.h5"), "out/cam.h5")] == [120, 170]


def test_each_evaluation_is_kept():
    save_tracks("true/cam.csv")
    for day, shift in (("mon", 1), ("tue", 2)):
        save_tracks(f"{day}/cam.csv", shift)
        command("evaluate", f"predictions={day}/cam.csv", "labels=true/cam.csv", "output_dir=out")
    files = (*Path("out/earlier").glob("*/metrics.json"), "out/metrics.json")
    assert [read(file)["pixel_error_mean"] for file in files] == pytest.approx([1, 2])


def test_predicting_and_smoothing_do_not_write_one_table_at_once(trained):
    write_marked("rec.mp4", 9)
    predict(trained, "rec.mp4")
    with OutputFolder(Path("out/smoothed")).lock("rec.csv"):
        assert "Another process is writing" in predict(trained, "rec.mp4", "postprocess=smooth", status=1)
        assert "Another process is writing" in command("smooth", "input=out/rec.csv", "output_dir=out", status=1)
    assert not Path("out/smoothed/rec.csv").exists()


def test_two_recordings_do_not_share_a_name_in_two_formats():
    for day, shift, suffix in (("mon", 0, "h5"), ("tue", 50, "slp")):
        save_tracks(f"{day}/cam.csv", shift)
        command("convert", f"input={day}/cam.csv", f"to={suffix}", "output_dir=out")
    assert [first_x(f"out/{name}") for name in ("cam.h5", "tue_cam.slp")] == [120, 170]


def test_settings_that_two_results_share_do_not_make_their_sources_one():
    for day in ("mon", "tue"):
        save_tracks(f"{day}/cam.csv", len(results()))
        folder = OutputFolder(Path("out")).keeping_earlier([Path(day, "cam.csv")], calibration="the same")
        with folder.writing(folder.name_for("day1", ["_3d.csv"]) + "_3d.csv") as path:
            path.write_text(day)
    assert results() == {("day1_3d.csv",): b"mon", ("tue_day1_3d.csv",): b"tue"}
