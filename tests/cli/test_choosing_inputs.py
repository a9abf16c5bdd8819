"""Which of a folder's files a command takes, among all that other tools and people leave there."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sleap_io
from PIL import Image

from posefeed.formats.sessions import video_name
from posefeed.jobs.inputs import Inputs, prediction_files
from tests.cli.commands import command, read
from tests.cli.test_results_are_kept import first_x, save_tracks

SCORER = "DLC_Resnet50_arenaMay4shuffle1_snapshot_200"


def names_in(folder):
    return sorted(path.name for path in Path(folder).glob("*.*") if path.suffix != ".json" and path.is_file())


def proofread(path, shift):
    labels = sleap_io.load_slp(path)
    for frame in labels:
        (pose,) = frame.instances
        frame.instances = [sleap_io.Instance.from_numpy(pose.numpy() + shift, pose.skeleton, track=pose.track)]
    sleap_io.save_slp(labels, path)


@pytest.mark.parametrize(
    ("name", "option", "result"), [("convert", "to=h5", "rec.h5"), ("smooth", "ensemble=false", "smoothed/rec.csv")]
)
def test_a_proofread_sleap_file_is_taken_for_the_table_beside_it(name, option, result):
    save_tracks("poses/rec.csv")
    command("convert", "input=poses/rec.csv", "to=[csv,slp]", "output_dir=out")
    assert prediction_files([Path("out")]) == [Path("out/rec.csv")]
    proofread("out/rec.slp", 5)
    assert f"Using {Path('out/rec.slp')}" in command(name, "input=out", option, "output_dir=new")
    assert first_x(Path("new", result)) == pytest.approx(125, abs=1)
    save_tracks("out/rec.csv", shift=1)
    assert "have each been changed" in command(name, "input=out", option, "output_dir=new", status=1)


def test_of_another_tools_two_formats_the_one_saved_later_is_taken():
    save_tracks("day.csv")
    pd.read_csv("day.csv", header=[0, 1, 2], index_col=0).to_hdf("day.h5", key="df_with_missing")
    for seconds, expected in ((1000, "day.csv"), (2000, "day.h5")):
        os.utime("day.csv", (1000, 1000))
        os.utime("day.h5", (seconds, seconds))
        assert prediction_files([Path()]) == [Path(expected)]


def test_tracks_are_taken_whatever_their_video_is_called():
    names = [f"day1_{ending}.csv" for ending in ("3d", "bbox", "images", "matches", "predictions_errors")]
    for name in names:
        save_tracks(f"poses/{name}")
    command("boxes", "input=poses/day1_3d.csv", "output_dir=poses")
    command("smooth", "input=poses", "output_dir=out")
    assert names_in("out/smoothed") == names


def test_deeplabcuts_raw_tracks_are_smoothed_and_its_filtered_ones_measured():
    save_tracks("true/day1.csv")
    save_tracks(f"poses/day1{SCORER}_filtered.csv", shift=1)
    raw = pd.read_csv("true/day1.csv", header=[0, 1, 2], index_col=0)
    raw.to_hdf(f"poses/day1{SCORER}.h5", key="df_with_missing")
    command("smooth", "input=poses", "output_dir=out")
    assert names_in("out/smoothed") == [f"day1{SCORER}.csv"]
    command("evaluate", "predictions=poses", "labels=true/day1.csv", "output_dir=measured")
    assert read("measured/metrics.json")["pixel_error_mean"] == pytest.approx(1)
    raw.to_hdf(f"poses/day1{SCORER.replace('shuffle1', 'shuffle2')}.h5", key="df_with_missing")
    command("convert", "input=poses", "to=csv", "output_dir=all")
    assert len(names_in("all")) == 3


def test_other_tools_tables_of_diagnostics_are_passed_over():
    save_tracks("true/day1.csv")
    save_tracks("video_preds/day1.csv", shift=5)
    for ending in ("temporal_norm", "pca_singleview_error"):
        pd.DataFrame(np.ones((40, 2)), columns=["nose", "tail"]).to_csv(f"video_preds/day1_{ending}.csv")
    bones = pd.MultiIndex.from_product([["nose_tail"], ["length", "orientation", "likelihood"]])
    pd.DataFrame(np.ones((40, 3)), columns=bones).to_csv(f"video_preds/day1{SCORER}_skeleton.csv")
    command("evaluate", "predictions=video_preds", "labels=true/day1.csv", "output_dir=out")
    assert read("out/metrics.json")["pixel_error_mean"] == pytest.approx(5)


def test_drawings_are_passed_over_and_recordings_with_names_like_theirs_are_not(tmp_path):
    recordings = ["day1.mp4", "day2_3d.mp4", "day3_labeled.mp4", "day4_overlay.mp4", "day1_full.mp4"]
    drawings = [f"day1{SCORER}_labeled.mp4", f"day5{SCORER}_full.mp4", "day1_labeled.mp4", "day1_overlay.mp4"]
    for name in (*recordings, *drawings, "day1_3d.mp4", "day1_3d.csv"):
        (tmp_path / name).touch()
    assert {video.name for video in Inputs.find([tmp_path]).videos} == set(recordings)


@pytest.mark.parametrize("pattern", ["", "*.png"])
def test_images_are_in_the_order_of_their_numbers(tmp_path, pattern):
    images = [tmp_path / f"frame{number}.png" for number in range(1, 13)]
    for image in images:
        Image.new("L", (8, 8)).save(image)
    assert Inputs.find([tmp_path / pattern]).images == images


@pytest.mark.parametrize("separator", ". ")
def test_an_ensembles_views_may_be_set_off_by_dots_or_spaces(separator):
    for view, shift in (("left", 0), ("right", 50)):
        for seed in range(3):
            save_tracks(f"poses/{separator.join(['day1', view, f'rng={seed}'])}.csv", shift + seed - 1)
    command("smooth", "input=poses", "ensemble=true", "views=[left,right]", "output_dir=out")
    found = [first_x(f"out/smoothed/day1{separator}{view}.csv") for view in ("left", "right")]
    assert found == pytest.approx([120, 170], abs=1)


@pytest.mark.parametrize(
    "name",
    [
        f"day1{SCORER}.h5",
        "day1_superanimal_quadruped_hrnet_w32.h5",
        "labels.v001.000_day1.analysis.h5",
        "day1.analysis.csv",
        "day1.mp4.predictions.slp",
    ],
)
def test_a_file_of_tracks_is_named_after_its_video(name):
    assert video_name(Path(name)) == "day1"


def test_corrections_are_found_in_a_copy_of_the_files():
    save_tracks("poses/rec.csv")
    command("convert", "input=poses/rec.csv", "to=slp", "output_dir=poses")
    proofread("poses/rec.slp", 5)
    shutil.copytree("poses", "copy", ignore=shutil.ignore_patterns(".*"), copy_function=shutil.copy)
    assert prediction_files([Path("copy")]) == [Path("copy/rec.slp")]


def test_a_column_of_timestamps_is_no_track():
    save_tracks("poses/rec.csv")
    Path("poses/rec_times.csv").write_text("time\n0.0\n0.1\n")
    assert prediction_files([Path("poses")]) == [Path("poses/rec.csv")]


def test_an_animated_preview_does_not_hide_a_folders_images(tmp_path):
    first, second = (Image.new("L", (8, 8), level) for level in (0, 255))
    first.save(tmp_path / "frame1.png")
    first.save(tmp_path / "preview.gif", save_all=True, append_images=[second])
    assert Inputs.find([tmp_path]).images == [tmp_path / "frame1.png"]
