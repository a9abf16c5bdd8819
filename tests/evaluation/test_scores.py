from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from posefeed.errors import InputError
from posefeed.evaluation.comparison import Comparison
from posefeed.evaluation.scores import Scorer, reliability_curve
from posefeed.formats.images import ImageRef
from posefeed.formats.labels import Labels

NAN = np.nan


def small():
    """Three frames in two sessions. The errors are 5, 0 and 13; one point is missed and two are hidden."""
    points = np.array([[[0, 0], [100, 0]], [[0, 0], [NAN, NAN]], [[NAN, NAN], [100, 0]]])
    labels = Labels.from_arrays(["a", "b"], ["one/0.png", "one/1.png", "two/0.png"], points)
    poses = [[[3, 4, 0.9], [100, 0, 0.5]], [[5, 12, 0.7], [9, 9, 0.8]], [[1, 1, 0.1], [NAN] * 3]]
    return Comparison.row_by_row(replace(labels, hidden=np.isnan(points[..., 0])), np.array(poses))


def test_each_figure_by_hand():
    metrics = Scorer(pck_pixels=5)(small())
    expected = {"pixel_error_mean": 6, "pixel_error_median": 5, "pck": 2 / 4, "visibility_precision": 2 / 3}
    expected |= {"visibility_recall": 2 / 4, "frames": 3, "points": 4, "missing": 1, "hidden": 2}
    assert {key: metrics[key] for key in expected} == pytest.approx(expected)
    assert metrics["keypoints"]["a"]["pixel_error_median"] == 9
    assert metrics["sessions"]["one"]["pck"] == pytest.approx(2 / 3)
    two = metrics["sessions"]["two"]
    assert (two["pixel_error_mean"], two["pixel_error_median"], two["pck"], two["intervals"]["pck"]) == (
        None,
        None,
        0,
        None,
    )


def test_a_session_has_the_figures_that_it_would_have_alone():
    random = np.random.default_rng(0)
    points = random.uniform(0, 100, (30, 4, 2))
    poses = np.dstack([random.normal(points, 2), random.random((30, 4))])
    labels = Labels.from_arrays(list("abcd"), [f"day{n % 3}/{n}.png" for n in range(30)], points)
    among_others = Scorer()(Comparison.row_by_row(labels, poses))["sessions"]["day1"]
    alone = Scorer()(Comparison.row_by_row(labels.take(range(1, 30, 3)), poses[1::3]))
    assert 0 < alone["oks_map"] < 1
    assert among_others == {key: alone[key] for key in among_others}


def test_pck_follows_the_animals_size_and_precision_needs_hidden_points():
    comparison = small()
    assert [Scorer(pck_fraction=share)(comparison)["pck"] for share in (0.04, 0.05, 0.5)] == [0.25, 0.5, 0.75]
    unknown = replace(comparison, labels=replace(comparison.labels, hidden=np.zeros((3, 2), bool)))
    assert Scorer()(unknown)["visibility_precision"] is None
    with pytest.raises(InputError, match="oks_sigma has no value for b"):
        Scorer(oks_sigma={"a": 0.1})(comparison)


def test_the_reliability_curve_counts_hidden_points_as_wrong():
    expected = [[0.1, 0, 1], [0.5, 1, 1], [0.7, 0, 1], [0.8, 0, 1], [0.9, 1, 1]]
    np.testing.assert_allclose(reliability_curve(small(), 5), expected)


def test_the_interval_resamples_frames_and_not_points():
    errors = np.random.default_rng(0).uniform(0, 10, 100)
    labels = Labels.from_arrays(list("abcd"), [f"{n}.png" for n in range(100)], np.zeros((100, 4, 2)))
    metrics = Scorer()(Comparison.row_by_row(labels, errors[:, None, None] * np.array([[1, 0, 0]] * 4)))
    low, high = metrics["intervals"]["pixel_error_mean"]
    assert (high - low) / 2 == pytest.approx(1.96 * errors.std() / 10, rel=0.1)
    assert metrics["pixel_error_median"] == pytest.approx(np.median(errors))
    assert all(
        low <= metrics[key] <= high for key, (low, high) in filter(lambda item: item[1], metrics["intervals"].items())
    )


@pytest.mark.parametrize("seed", range(4))
def test_oks_map_equals_faster_coco_eval(seed):
    from faster_coco_eval import COCO, COCOeval_faster

    random, names, sigmas = np.random.default_rng(seed), list("abcde"), [0.03, 0.05, 0.08, 0.1, 0.04]
    of_label = np.sort(np.concatenate([np.arange(25), random.integers(0, 25, 30)]))
    points = random.uniform(50, 150, (55, 5, 2)) + random.uniform(0, 60, (55, 1, 2))
    copied = random.integers(0, 55, 70)  # Some animals are found twice, and some never.
    places = points[copied] + random.normal(size=(70, 5, 2)) * random.uniform(1, 12, (70, 1, 1))
    poses = np.dstack([places, random.uniform(size=(70, 5))])
    points[:, 1:][random.uniform(size=(55, 4)) < 0.2] = NAN
    labels = Labels.from_arrays(names, [f"/{image}.png" for image in of_label], points)
    comparison = Comparison.nearest_first(
        labels, poses, [ImageRef(Path(f"/{image}.png").absolute()) for image in of_label[copied]]
    )

    truth = COCO(
        {
            "images": [{"id": image} for image in range(25)],
            "categories": [{"id": 1, "keypoints": names}],
            "annotations": [
                {
                    **{"id": row + 1, "image_id": int(of_label[row]), "category_id": 1, "iscrowd": 0},
                    **{"area": size.prod(), "bbox": [0, 0, *size], "num_keypoints": int(np.isfinite(pose[:, 0]).sum())},
                    "keypoints": np.nan_to_num(np.c_[pose, 2 + 0 * pose[:, 0]]).ravel().tolist(),
                }
                for row, (pose, size) in enumerate(zip(points, comparison.sizes, strict=True))
            ],
        }
    )
    found = [
        {"image_id": int(image), "category_id": 1, "keypoints": pose.ravel().tolist(), "score": pose[:, 2].mean()}
        for image, pose in zip(of_label[copied], poses, strict=True)
    ]
    oracle = COCOeval_faster(truth, truth.loadRes(found), "keypoints", kpt_oks_sigmas=sigmas)
    oracle.run()
    ours = Scorer(oks_sigma=dict(zip(names, sigmas, strict=True)), resamples=0)(comparison)["oks_map"]
    assert 0.05 < ours < 0.9
    assert ours == pytest.approx(oracle.stats[0], abs=1e-9)
