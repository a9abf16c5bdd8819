"""The verdicts on videos, runs and sweeps, and the list of wrong labels."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from posefeed import read_tracks
from posefeed.evaluation.comparison import Comparison
from posefeed.evaluation.wrong_labels import suspect_labels
from posefeed.formats.baseline import NEW_SESSIONS, Baseline, glimpse, novelty
from posefeed.formats.labels import Labels
from posefeed.formats.recordings import VideoFinder
from posefeed.formats.records import Record
from posefeed.geometry.proportions import Proportions
from posefeed.report.advice import RunVerdict
from posefeed.report.predictions import PredictionsReport
from posefeed.report.sweeps import describe_sweep, write_summary
from posefeed.report.verdicts import Verdict
from posefeed.video.reader import VideoReader
from posefeed.video.writer import write_video
from posefeed.viz.draw import draw_frame_number
from tests.cli.commands import command, predict, read
from tests.scenes_3d import as_tracks, walking

NAMES = ["nose", "left_ear", "right_ear", "back", "tail"]
BODY = np.array([50, 30 - 12j, 30 + 12j, 0, -50])


def mouse(frames=3000):
    """Return (T, 1, 5, 3) x, y and confidence of an animal that walks in a circle."""
    turn = np.exp(1j * np.arange(frames) / 100)[:, None]
    points = 250 + 250j + (BODY - 150j) * turn + np.random.default_rng(0).normal(0, 0.5, (frames, 5))
    return np.dstack([points.real, points.imag, np.full(points.shape, 0.8)])[:, None]


def verdict_of(values, **record):
    return Verdict.of(as_tracks(values, NAMES), Record(**record))


def baseline(hidden=0.0, error=2.0):
    return Baseline(Proportions.fit(mouse()[:, 0, :, :2], 0.02), [0, 0, 0, 0, hidden], error, 0.8)


def reversed_at_times(values):
    values[::60] = values[::60, :, [4, 3, 3, 1, 0]]


def with_ears_traded(values):
    values[500:1000] = values[500:1000, :, [0, 2, 1, 3, 4]]


def with_an_unsure_tail_in_a_corner(values):
    values[::40, 0, 4], values[1::40, 0, 4, 2], values[39::40, 0, 4, 2] = [600, 0, 0.1], 0.1, 0.1


def with_a_stuck_tail(values):
    values[1000:1120, 0, 4, :2] = 700


def without_a_mouse(values):
    values[..., 2] = 0.05


@pytest.mark.parametrize(
    ("spoil", "check", "reason"),
    [
        (reversed_at_times, "reversals", "back to front"),
        (with_ears_traded, "sides", "changed sides in 16.7%"),
        (with_an_unsure_tail_in_a_corner, "jumps", "a point has jumped"),
        (with_a_stuck_tail, "proportions", "In 4.0% of the poses"),
        (without_a_mouse, "absent", "No animal was found."),
    ],
)
def test_each_kind_of_trouble_is_named(spoil, check, reason):
    sound, values = verdict_of(mouse()), mouse()
    spoil(values)
    found = verdict_of(values)
    assert (sound.word, sound.figures[check], found.word != "good", found.figures[check] > 0) == ("good", 0, True, True)
    assert reason in found.reason


def test_empty_tracks_dilute_nothing_and_a_doubled_animal_shows():
    with_an_unsure_tail_in_a_corner(values := mouse())
    assert verdict_of(np.hstack([values, np.nan * values, np.nan * values])).figures == verdict_of(values).figures
    pair = np.hstack([mouse(), np.roll(mouse(), 300, axis=0)[:, :, :]])[300:]
    assert verdict_of(pair).word == "good"
    pair[1000:1400, 1] = pair[1000:1400, 0]
    assert "another track's animal" in verdict_of(pair).reason


def test_wild_steps_are_trouble_unless_the_frames_are_far_apart_in_time():
    values = mouse(300)
    values[::2] = values[::2, :, [4, 3, 3, 1, 0]]
    assert verdict_of(values).word == "bad"
    assert Verdict.of(as_tracks(values, NAMES, time=np.arange(300.0)), Record()).figures["jumps"] is None


def test_one_animal_of_several_is_missed():
    pair = np.hstack([mouse(), np.roll(mouse(), 300, axis=0)])[300:]
    pair[1080:, 1] = np.nan
    assert verdict_of(pair).reason == "An animal is missing in 60% of the frames."
    pair[:, 1] = np.nan
    assert (verdict_of(pair).word, verdict_of(pair, made_from={"animals": 2}).word) == ("good", "doubtful")


def test_the_model_says_what_is_usual():
    values = mouse()
    values[::2, 0, 4] = [600, 0, 0.05]
    assert verdict_of(values, baseline=baseline(hidden=0.5)).word == "good"
    assert verdict_of(values, baseline=baseline()).word == "bad"
    assert "50% less confident" in verdict_of(mouse() * [1, 1, 0.5], baseline=baseline()).reason
    assert "own validation frames" in verdict_of(mouse(), baseline=baseline(error=200)).reason
    images = np.random.default_rng(0).integers(0, 255, (2, 12, 12, 3), np.uint8)
    known = [glimpse(images[0]), glimpse(images[0] // 2)]
    assert (novelty([glimpse(images[0] // 3)], known), novelty([glimpse(images[1])], known)) == pytest.approx(
        (0, 1), abs=0.15
    )


def test_the_table_of_verdicts_never_says_0_for_what_was_not_checked():
    Path("out").mkdir()
    as_tracks(mouse(300), NAMES).to_dataframe().to_csv("out/=sound.csv")
    as_tracks(mouse(300) * np.nan, NAMES).to_dataframe().to_csv("out/empty.csv")
    as_tracks(mouse(1)[:, :, :1], NAMES[:1]).to_dataframe().to_csv("out/point.csv")
    as_tracks(np.pad(walking(99), [(0, 0), (0, 0), (0, 1)], constant_values=1)[:, None]).to_dataframe().to_csv(
        "out/day_3d.csv"
    )
    Path("out/cut.csv").write_text("scorer,a")
    for _ in range(2):
        command("report", "input=out")
    table = pd.read_csv("out/quality.csv", index_col="video")
    expected = {"cut": "bad", "empty": "bad", "'=sound": "good", "point": "good", "day_3d": "good"}
    assert table["verdict"].to_dict() == expected
    assert set(table.loc[["empty", "point"], ["jumps", "proportions", "novelty"]].to_numpy().ravel()) == {"not checked"}
    assert float(table.loc["day_3d", "jumps"]) == 0


def test_one_confident_point_that_is_far_off_is_shown_in_another_tools_video():
    values = mouse(120)
    values[77, 0, 0], values[30:40, 0, :, 2], values[50, 0, 1, 2] = [20, 20, 0.99], 0.4, 0.01
    as_tracks(values, NAMES).to_dataframe().to_csv(table := Path("dayDLC_resnet50_shuffle1_9.csv"))
    Path("films").mkdir()
    write_video(Path("films/day.mp4"), np.zeros((120, 400, 400, 3), np.uint8), 25)
    assert "no video called day was found" in PredictionsReport()([table])["videos"][0]["no_pictures"]
    (video,) = PredictionsReport(find_video=VideoFinder(Path("films")))([table])["videos"]
    worst = video["moments"][0]
    assert (video["video"], worst["what"], worst["when"]) == ("day.mp4", "nose has jumped", "frame 77, at 0:03.08")
    assert worst["picture"].startswith("data:image")
    assert " 109" in video["charts"][0].paths["lowest"]  # That is a confidence of 0.01.


def test_predicting_ends_with_the_verdict_and_another_video_is_not_drawn_on(trained, project):
    shutil.copy(project / "videos/clip.MP4", "clip.mp4")
    last_lines = predict(trained, "clip.mp4").splitlines()[-2:]
    (video,) = PredictionsReport()([Path("out/clip.csv")])["videos"]
    assert f"{video['word']:8} clip: {video['reason']}" in " ".join(last_lines)
    assert video["figures"]["model_error"] == pytest.approx(
        read(trained / "metrics.json")["val"]["pixel_error_mean"] / read(trained / "metrics.json")["animal_size"]
    )
    assert (video["figures"]["novelty"] is None, video["no_pictures"]) == (False, None)
    write_video(Path("clip.mp4"), np.zeros((99, 64, 64, 3), np.uint8), 25)
    assert (
        "is not the video that was predicted" in PredictionsReport()([Path("out/clip.csv")])["videos"][0]["no_pictures"]
    )


@pytest.mark.parametrize(("name", "word"), [("flipping", "bad"), ("sound", "good")])
def test_the_real_mouse_that_turns_back_to_front(real_data, name, word):
    found = Verdict.of(read_tracks(real_data / f"openfield-tracks/{name}.csv"), Record())
    assert (found.word, found.figures["reversals"] * 2330) == (word, pytest.approx(22 if word == "bad" else 0, rel=0.1))


@pytest.mark.parametrize(
    ("held_out", "learnt", "wrong", "where", "word", "first"),
    [
        (200, 190, 9, NEW_SESSIONS, "bad", "Train longer"),
        (10, 2, 0, NEW_SESSIONS, "doubtful", "Label other sessions"),
        (10, 2, 0, "other frames", "doubtful", "Label more frames"),
        (3, 2.5, 9, NEW_SESSIONS, "good", "Mend labels"),
        (2, 1.8, 0, NEW_SESSIONS, "good", "If the error is small enough"),
    ],
)
def test_the_advice_follows_from_the_evidence(held_out, learnt, wrong, where, word, first):
    keypoints = {"nose": {"pixel_error_mean": 1}, "tail": {"pixel_error_mean": 7}}
    metrics = {
        "val": {"pixel_error_mean": held_out, "instances": 20, "keypoints": keypoints},
        "measured_on": {"val": where},
    }
    metrics |= {"learnt": {"pixel_error_mean": learnt, "likely_wrong": wrong, "sessions": 9}}
    verdict = RunVerdict(metrics | {"animal_size": 100, "steps": 50})
    assert (verdict.word, next(verdict.advice(""))[0][: len(first)]) == (word, first)
    grounds = " ".join(verdict.sentences())
    assert (f"{held_out}.0% of the animal's size" in grounds, where in grounds, "tail (7.0 px)" in grounds) == (
        True,
    ) * 3


def test_a_sweep_ranks_its_settings_by_name_and_knows_the_noise():
    jobs = []
    for model, errors in {"small": [5.0, 5.2], "wide": [3.1, 3.3], "deep": [3.0, 3.2], "huge": [None]}.items():
        for seed, error in enumerate(errors):
            (folder := Path(str(len(jobs)))).mkdir()
            if error:
                (folder / "metrics.json").write_text(
                    json.dumps({"val": {"pixel_error_mean": error}, "train_seconds": 1})
                )
            overrides = [f"model={model}", f"seed={seed}", "dataset=demo"]
            jobs.append({"job": len(jobs), "folder": str(folder), "overrides": overrides, "error": None})
    write_summary(Path(), jobs)
    rows = describe_sweep([Path(job["folder"]) for job in jobs])["settings"]
    assert [row["settings"] for row in rows] == ["model=deep", "model=wide", "model=small", "model=huge"]
    assert [row["against_best"] for row in rows] == ["the lowest", "within the noise", "worse", "unfinished"]
    assert (rows[0]["mean"], rows[0]["std"]) == pytest.approx((3.1, 0.02**0.5))


@pytest.mark.parametrize("is_learnt_by_heart", [False, True])
def test_wrong_labels_come_first_even_if_the_model_has_learnt_them(is_learnt_by_heart):
    truth = mouse()[::30, 0]
    points = truth[..., :2] + np.random.default_rng(0).normal(0, 1, (100, 5, 2))
    points[::7, 3] = np.nan
    points[10, [1, 2]], points[20, 4] = points[10, [2, 1]], points[20, 4] + 25
    labels = Labels.from_arrays(NAMES, [f"day/{number}.png" for number in range(100)], points)
    if is_learnt_by_heart:
        truth[..., :2] = np.nan_to_num(points)
    first = suspect_labels(Comparison.row_by_row(labels, truth)).head(3)
    assert set(first["image"] + " " + first["keypoint"]) == {
        "day/10.png left_ear",
        "day/10.png right_ear",
        "day/20.png tail",
    }
    assert is_learnt_by_heart or "swapped with left_ear" in set(first["cause"])


def test_an_overlay_shows_each_frames_number():
    write_video(Path("day.mp4"), np.zeros((12, 400, 400, 3), np.uint8), 25)
    as_tracks(mouse(12) * np.nan, NAMES).to_dataframe().to_csv("day.csv")
    command("convert", "input=day.csv", "to=overlay", "output_dir=out")
    numbered = np.zeros((12, 400, 400, 3), np.uint8)
    for number, image in enumerate(numbered):
        draw_frame_number(image, number)
    with VideoReader("out/day_overlay.mp4") as overlay:
        differences = [np.abs(numbered - overlay[number].astype(int)).sum(axis=(1, 2, 3)) for number in range(12)]
    assert np.argmin(differences, axis=1).tolist() == list(range(12))
