"""The same poses get the same figures in every format, as predictions and as labels."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import posefeed
from tests.cli.commands import command
from tests.sleap_files import NAMES, export, sleap_labels, two_animals

SLEAP_FILES = ["day1.slp", "day1.analysis.h5", "day1.analysis.csv", "day1.nwb"]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(points):
    levels = {"scorer": ["lab"], "individuals": ["black", "white"], "bodyparts": NAMES, "coords": ["x", "y"]}
    columns = pd.MultiIndex.from_product(list(levels.values()), names=list(levels))
    return pd.DataFrame(points.reshape(len(points), -1), columns=columns)


def half_found():
    points = two_animals()
    points[:3] = points[8:11] = points[16:] = np.nan
    return points


def evaluate(predictions, labels):
    return posefeed.evaluate(predictions=predictions, labels=labels, resamples=0)


@pytest.mark.parametrize("name", SLEAP_FILES)
def test_a_frame_in_which_sleap_found_nothing_is_missed(name):
    table(two_animals()).to_csv("truth.csv")
    metrics = evaluate(export(sleap_labels(half_found()), Path(name)), "truth.csv")
    assert (metrics["pck"], metrics["missing"], metrics["identity_switches"]) == (0.5, 60, 0)


def test_a_frame_without_a_row_is_missed_only_if_its_tool_leaves_out_the_empty_ones():
    table(two_animals()).to_csv("truth.csv")
    for name, pck in (("day1DLC_Resnet50_arenashuffle1_200_el.csv", 0.5), ("excerpt.csv", 1)):
        table(two_animals())[5:15].to_csv(name)
        assert evaluate(name, "truth.csv")["pck"] == pck


def test_sleaps_predictions_of_still_images_find_their_labels_by_name():
    images = [f"day1/img{number}.png" for number in range(20)]
    table(two_animals()).set_axis(images).to_csv("truth.csv")
    labels = sleap_labels(half_found()[::-1], video=images[::-1])
    metrics = evaluate(export(labels, Path("stills.slp")), "truth.csv")
    assert (metrics["pck"], metrics["missing"]) == (0.5, 60)


def test_a_converted_file_gets_its_tables_figures():
    table(two_animals()).to_csv("truth.csv")
    table(half_found()).to_csv("day1.csv")
    command("convert", "input=day1.csv", "to=[slp,nwb,h5]", "frames_per_second=30", "output_dir=made")
    for path in ("day1.csv", "made/day1.slp", "made/day1.nwb", "made/day1.h5"):
        metrics = evaluate(path, "truth.csv")
        assert (metrics["pck"], metrics["missing"]) == (0.5, 60)


@pytest.mark.parametrize("name", SLEAP_FILES)
def test_tracks_in_any_format_can_be_the_labels(name):
    table(two_animals() + np.array([3, 4])).to_csv("found.csv")
    metrics = evaluate("found.csv", export(sleap_labels(two_animals()), Path(name)))
    assert (metrics["pixel_error_mean"], metrics["points"], metrics["idf1"]) == (5, 120, 1)


@pytest.mark.parametrize("mark", [0, -1])
@pytest.mark.parametrize("keys", [range(20), [f"day1/img{number}.png" for number in range(20)]])
def test_marks_for_missing_points_are_neither_labels_nor_predictions(mark, keys):
    truth, found = two_animals(), two_animals()
    truth[:5, 0, 0] = found[5:12, 1, 2] = mark
    table(truth).set_axis(keys).to_csv("truth.csv")
    table(found).set_axis(keys).to_csv("found.csv")
    metrics = evaluate("found.csv", "truth.csv")
    assert (metrics["pixel_error_mean"], metrics["points"], metrics["missing"]) == (0, 115, 7)


def test_a_model_gets_no_credit_for_the_labels_in_its_sleap_file():
    sleap, labels = pytest.importorskip("sleap_io"), sleap_labels(two_animals() + np.array([3, 4]), [None, None])
    for frame, poses in zip(labels, two_animals(), strict=True):
        pairs = list(zip(poses, frame.instances, strict=True))
        frame.instances += [sleap.Instance.from_numpy(pose, labels.skeleton, from_predicted=old) for pose, old in pairs]
    path = export(labels, Path("project.slp"))
    assert evaluate(path, path)["pixel_error_mean"] == 5


def test_a_pose_on_an_animal_that_has_only_a_box_is_not_false():
    table(two_animals(1)).set_axis(["img0.png"]).to_csv("found.csv")
    posed = {"keypoints": np.insert(two_animals()[0, 0], 2, 2, axis=1).ravel().tolist(), "bbox": [5, 5, 45, 15]}
    for box, false in (([105, 105, 45, 15], 0), ([5, 105, 45, 15], 1)):
        animals = [{"image_id": 1, "category_id": 1} | each for each in (posed, {"keypoints": [], "bbox": box})]
        coco = {
            "images": [{"id": 1, "file_name": "img0.png", "width": 200, "height": 200}],
            "categories": [{"id": 1, "name": "mouse", "keypoints": NAMES}],
            "annotations": [each | {"id": number} for number, each in enumerate(animals)],
        }
        Path("truth.json").write_text(json.dumps(coco))
        assert evaluate("found.csv", "truth.json")["false_animals"] == false
