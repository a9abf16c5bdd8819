"""`posefeed track`, and evaluating what it writes."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import posefeed
from posefeed.demo.animal import KEYPOINTS
from tests.cli.commands import command, read
from tests.tracking.animals import as_tracks, assert_same_tracks, filmed, shuffled, walking

TRUTH = filmed(walking(2, 120, arena=2), arena=2)
TRUTH[50:53, 1] = np.nan


def track(source, *overrides, **options):
    return command("track", f"input={source}", "output_dir=out", *overrides, **options)


def saved(name="day.csv", points=TRUTH, **changes):
    as_tracks(shuffled(points)).replace(**changes).to_dataframe().to_csv(name)
    return name


def test_a_table_with_wrong_identities_becomes_deeplabcuts_table_with_the_right_ones():
    track(saved(), "animals=2")
    table = pd.read_csv("out/day.csv", header=[0, 1, 2, 3], index_col=0)
    assert table.columns.names == ["scorer", "individuals", "bodyparts", "coords"]
    assert table.index.tolist() == list(range(120))
    assert_same_tracks(posefeed.read_tracks("out/day.csv").keypoints, TRUTH)
    assert list(pd.read_table("out/diagnostics/day_swaps.tsv")) == ["frame", "individual", "other", "risk", "cause"]


def test_one_animal_still_has_four_header_rows_and_can_be_smoothed():
    track(saved(points=TRUTH[:, :1]), "animals=1")
    command("smooth", "input=out/day.csv", "output_dir=out", "postprocess.model_error=1")
    for path in ("out/day.csv", "out/smoothed/day.csv"):
        assert Path(path).read_text().splitlines()[1].startswith("individuals,animal1,")
    assert posefeed.read_tracks("out/smoothed/day.csv").std.shape == (120, 1, 10, 2)


def test_unique_body_parts_pass_through_tracking_and_smoothing():
    feeder = np.tile([[[5.0, 6.0, 1.0]]], (120, 1, 1))
    track(saved(unique_parts=["=feeder"], unique_points=feeder))
    command("smooth", "input=out/day.csv", "output_dir=out", "postprocess.model_error=1")
    for path in ("out/day.csv", "out/smoothed/day.csv"):
        found = posefeed.read_tracks(path)
        assert (found.keypoint_names, list(found.unique_parts)) == (KEYPOINTS, ["=feeder"])
        np.testing.assert_array_equal(found.unique_points, feeder)
        assert pd.read_csv(path, header=[0, 1, 2, 3], index_col=0).columns[-1][1:3] == ("single", "'=feeder")
    assert found.std.shape == (120, 2, 10, 2)


def test_it_is_done_again_only_when_something_has_changed_and_replaces_nobodys_file():
    assert "done" in track(saved())
    assert "skipped" in track("day.csv")
    assert "done" in track("day.csv", "animals=3")
    assert "would replace its own input" in track("out/day.csv", "overwrite=true", status=1)
    Path("out/day.csv").write_text("proofread")
    assert "is not posefeed's, or has been changed" in track("day.csv", status=1)
    assert Path("out/day.csv").read_text() == "proofread"


def test_a_bad_file_is_named_and_does_not_stop_the_others():
    Path("broken.slp").write_text("not HDF5")
    log = track(f"[broken.slp,{saved('backwards.csv', frame_index=np.arange(120)[::-1])},{saved()}]", status=1)
    assert "broken.slp cannot be read as a SLEAP file" in log
    assert "backwards.csv: frame 118 is repeated or out of order" in log
    assert [path.name for path in Path("out").glob("*.csv")] == ["day.csv"]


def test_in_a_sleap_file_a_persons_correction_replaces_its_prediction_and_each_video_gets_a_table():
    import sleap_io

    skeleton, frames = sleap_io.Skeleton(list(KEYPOINTS)), []  # It changes the list that it is given.
    for video in (sleap_io.Video(name, open_backend=False) for name in ("a.mp4", "b.mp4")):
        for number, poses in list(enumerate(shuffled(TRUTH[:20])))[2:]:
            found = [sleap_io.PredictedInstance.from_numpy(pose, skeleton, np.full(10, 0.5), score=1) for pose in poses]
            mended = [sleap_io.Instance.from_numpy(poses[0], skeleton, from_predicted=found[0])] * (number == 7)
            frames.append(sleap_io.LabeledFrame(video, number, found + mended))
    sleap_io.Labels(frames).save("flies.slp")
    assert "left out" not in track(".")
    for name in "ab":
        found = posefeed.read_tracks(f"out/flies_{name}.csv")
        assert np.isnan(found.keypoints[:2]).all()
        assert_same_tracks(found.keypoints[2:], TRUTH[2:20])
        assert sorted(found.confidence[7, :, 0]) == [0.5, 1]


def test_evaluate_counts_missed_and_false_animals_and_switches():
    as_tracks(TRUTH).to_dataframe().drop(columns="likelihood", level="coords").to_csv("truth.csv")
    found = np.hstack([TRUTH, np.full_like(TRUTH[:, :1], np.nan)])
    found[60:] = found[60:, [1, 0, 2]]
    found[10:14, 0], found[20:25, 2] = np.nan, TRUTH[20:25, 0] + 1000
    as_tracks(found).to_dataframe().to_csv("found.csv")
    assert "Identity switches: 2" in command("evaluate", "predictions=found.csv", "labels=truth.csv", "output_dir=out")
    metrics = read("out/metrics.json")
    assert (metrics["missed_animals"], metrics["false_animals"], metrics["identity_switches"]) == (4, 5, 2)
    assert metrics["idf1"] == pytest.approx(2 * 120 / (237 + 238))
    assert "idf1" not in posefeed.evaluate(predictions="found.csv", labels="truth.csv", identities=False)


@pytest.mark.parametrize("name", ["flies13/two_flies", "flies13/three_flies", "zebrafish10/ten_zfish"])
def test_proofread_tracks_are_found_again(real_data, name):
    track(real_data / f"{name}.slp")
    metrics = posefeed.evaluate(predictions="out", labels=real_data / f"{name}.slp", resamples=0)
    assert (metrics["idf1"], metrics["identity_switches"]) == (1, 0)


@pytest.mark.slow
@pytest.mark.movement
def test_movement_loads_several_animals():
    if not os.environ.get("POSEFEED_MOVEMENT"):
        pytest.skip("POSEFEED_MOVEMENT does not name a Python that has movement")
    track(saved())
    program = """
import numpy as np
from movement.io.load_poses import from_dlc_file
points = from_dlc_file("out/day.csv").position
axes = [next(name for name in points.dims if name.startswith(word)) for word in ("individual", "keypoint")]
np.save("read.npy", points.transpose("time", *axes, "space"))
"""
    subprocess.run(
        [os.environ["POSEFEED_MOVEMENT"], "-c", program], check=True, env=os.environ | {"HOME": str(Path.cwd())}
    )
    assert_same_tracks(np.load("read.npy"), TRUTH)


def test_evaluate_is_not_misled_by_fragments_far_poses_or_repeats(trained):
    as_tracks(TRUTH[:40]).to_dataframe().to_csv("truth.csv")
    fragment = TRUTH[:40, :1].copy()
    fragment[:, :, 1:] = np.nan
    found = np.hstack([fragment, TRUTH[:40] + np.array([1, 0])])
    found[0, 2] += 1000
    as_tracks(found).to_dataframe().to_csv("found.csv")
    metrics = posefeed.evaluate(predictions="found.csv", labels="truth.csv", resamples=0)
    assert (metrics["pixel_error_mean"], metrics["missing"]) == (pytest.approx(1), 10)

    as_tracks(found, np.arange(40) % 20).to_dataframe().to_csv("twice.csv")
    for options, cause in {
        ("predictions=twice.csv", "labels=truth.csv"): "frame 0 is repeated",
        ("predictions=found.csv", "labels=[truth.csv,truth.csv]"): "would count twice",
        ("predictions=found.csv", "labels=truth.csv", f"output_dir={trained}"): "is a run folder",
    }.items():
        assert cause in command("evaluate", *options, status=1)


def test_animals_that_were_renamed_in_the_table_keep_their_new_names():
    track(saved())
    Path("out/day.csv").write_text(Path("out/day.csv").read_text().replace("animal1", "female1"))
    assert posefeed.read_tracks("out/day.csv").individuals == ["female1", "animal2"]
