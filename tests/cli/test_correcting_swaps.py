"""`corrections=FILE`, in `posefeed track` and in predict.py."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from posefeed import read_tracks
from posefeed.formats.corrections import Correction
from posefeed.inference.predictor import Predictor
from posefeed.tracking.corrected import corrected
from tests.cli.commands import REPOSITORY, predict
from tests.cli.test_tracking import saved, track
from tests.darts import render, video_poses
from tests.marked_videos import H264, write_frames
from tests.tracking.animals import as_tracks, filmed, walking

DARTS = REPOSITORY / "tests/releases/8915c18/animals"
THREE = filmed(walking(3, 60, arena=3), arena=3)


def corrections(*rows):
    Path("swaps.csv").write_text("\n".join(["frame,animal,other", *rows, ""]))
    return "corrections=swaps.csv"


def points(path="out/day.csv"):
    return read_tracks(path).table()


def traded(tracks, frame, order):
    return np.concatenate([tracks[:frame], tracks[frame:, order]])


@pytest.fixture
def before():
    track(saved(points=THREE), "animals=3")
    return points()


def test_rows_apply_in_the_order_of_their_frames_and_name_the_tracks_as_they_are_then(before):
    track("day.csv", "animals=3", corrections("40,animal2,animal3", "20,animal1,animal2"))
    np.testing.assert_array_equal(points(), traded(traded(before, 20, [1, 0, 2]), 40, [0, 2, 1]))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Frame;Animal;Other;Note\r\n\r\n20,0; Animal1 ;animal2;Mäuse\r\n;;;\r\n", "cp1252"),
        ("frame\tindividual\tother\trisk\n20\tanimal1\tanimal2\t0.4", "utf-16"),
        ("other,animal,frame\nanimal1,animal2,20", "utf-8-sig"),
    ],
)
def test_a_file_as_people_save_it(before, text, encoding):
    Path("swaps.csv").write_bytes(text.encode(encoding))
    track("day.csv", "animals=3", "corrections=swaps.csv")
    np.testing.assert_array_equal(points(), traded(before, 20, [1, 0, 2]))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("20,animal1,animal4", "names 'animal4', but the tracks are animal1"),
        ("20,animal1,animal1", "line 2: a correction needs the names of two"),
        ("20,animal1", "line 2: a correction needs the names of two"),
        ("60,animal1,animal2", "the last frame is 59"),
        ("2.5,animal1,animal2", "line 2: a frame has the number 2.5"),
        ("soon,animal1,animal2", "line 2: frame is 'soon'"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(before, row, cause):
    log = track("day.csv", "animals=3", corrections(row), status=1)
    assert ("swaps.csv" in log, cause in log) == (True, True), log
    np.testing.assert_array_equal(points(), before)


def test_one_videos_corrections_are_not_applied_to_several(before):
    log = track(f"[day.csv,{saved('night.csv')}]", corrections("20,animal1,animal2"), status=1)
    assert "is for one video, but the input has day, night" in log


def test_a_correction_is_never_lost(before):
    track("day.csv", "animals=3", corrections("20,animal1,animal2"))
    Path("swaps.csv").unlink()
    assert "skipped" in track("day.csv", "animals=3")
    Path("day.csv").touch()
    track("day.csv", "animals=3", "overwrite=true")
    for keys in (["animals=2"], ["animals=2", "overwrite=true"], ["animals=3", "tracker.max_gap=3"]):
        assert "has corrected swaps" in track("day.csv", *keys, status=1)
    np.testing.assert_array_equal(mended := points(), traded(before, 20, [1, 0, 2]))

    assert "other numbers of animals" in track("day.csv", "animals=2", corrections("20,animal1,animal2"), status=1)
    Path("out/day.json").rename("out/day.partial.json")  # As after a kill between the two renames.
    track("day.csv", "animals=3", "overwrite=true")
    np.testing.assert_array_equal(points(), mended)

    track("day.csv", "animals=3", corrections())
    np.testing.assert_array_equal(points(), before)
    assert any(np.array_equal(points(path), mended, equal_nan=True) for path in Path("out").glob("earlier/*/day.csv"))


def test_the_table_that_the_person_saw_is_corrected_without_tracking_again(before, monkeypatch):
    monkeypatch.setattr("posefeed.tracking.tracker.Linker", None)
    track("day.csv", "animals=3", corrections("20,animal1,animal2"))
    track("day.csv", "animals=3", corrections("10,animal2,animal3", "30,animal1,animal2"))
    np.testing.assert_array_equal(points(), traded(traded(before, 10, [0, 2, 1]), 30, [1, 0, 2]))


def test_the_likely_swaps_follow_their_animals():
    swaps = pd.DataFrame({"frame": [19, 20, 30], "individual": "animal1", "other": ["animal3", "animal3", ""]})
    renamed = corrected(as_tracks(THREE), [Correction(20, "animal1", "animal2")]).renamed(swaps)
    assert renamed.to_numpy().tolist() == [[19, "animal1", "animal3"], [20, "animal2", "animal3"], [30, "animal2", ""]]


def test_predicting_makes_every_derived_file_again_without_the_model(monkeypatch):
    write_frames("day.mp4", list(map(render, video_poses()[:28])), **H264)
    keys = "animals=2", "h5=true", "overlay=true", "postprocess=smooth"
    predict(DARTS, "day.mp4", *keys)
    raw, overlay = points(), Path("out/day_overlay.mp4").read_bytes()
    monkeypatch.setattr(Predictor, "windows", None)
    monkeypatch.setattr("posefeed.inference.predictor.AnimalPredictor.windows", None)
    predict(DARTS, "day.mp4", *keys, corrections("10,animal1,animal2"))
    expected = traded(raw, 10, [1, 0])
    np.testing.assert_array_equal(points(), expected)
    np.testing.assert_allclose(points("out/day.h5"), expected, atol=1e-3)
    np.testing.assert_allclose(points("out/smoothed/day.csv")[20:, ..., :2], expected[20:, ..., :2], atol=3)
    assert Path("out/day_overlay.mp4").read_bytes() != overlay
    assert "skipped" in predict(DARTS, "day.mp4", *keys)
    assert "has corrected swaps" in predict(DARTS, "day.mp4", *keys, "stride=2", "overwrite=true", status=1)
    assert len(points("out/detections/day.csv")) == 28
    np.testing.assert_array_equal(points(), expected)
