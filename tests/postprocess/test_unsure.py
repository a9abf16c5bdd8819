"""Points that the model is unsure of for long are empty, or have an interval that holds the truth."""

import numpy as np
import pytest

from tests.generated_tracks import errors, seen, wandering
from tests.postprocess.test_smoother import smoothed

TRUTH = wandering(200, 1) + np.array([[0, 0], [20, 5], [45, 0], [80, -5]])
CORNER, LOST = (630, 470), slice(50, 150)


def lost(place, confidence, rows=LOST, keypoints=3, **known):
    tracks = seen(TRUTH, **known)
    tracks.keypoints[rows, 0, keypoints], tracks.confidence[rows, 0, keypoints] = place, confidence
    return tracks


@pytest.mark.parametrize("model_error", [None, 2.0])
@pytest.mark.parametrize("confidence", [0.1, 0.15, 0.4])
def test_a_tail_in_the_far_corner_is_left_empty(confidence, model_error):
    wrong = errors(smoothed(lost(CORNER, confidence, model_error=model_error)), TRUTH)
    assert np.isnan(wrong[LOST, 3]).all()
    assert np.isnan(wrong).sum() == 100
    assert np.nanmax(wrong) < 4


@pytest.mark.parametrize("confidence", [0.1, 0.25, 0.45])
@pytest.mark.parametrize(
    ("place", "rows", "keypoints"),
    [(TRUTH[50, 3], LOST, 3), (TRUTH[LOST, 0], LOST, 3), (CORNER, slice(None), 3), (CORNER, LOST, slice(None))],
    ids=["stays behind", "on the snout", "never found", "the whole animal"],
)
def test_a_wrong_point_never_has_a_tight_interval(place, rows, keypoints, confidence):
    found = smoothed(lost(place, confidence, rows, keypoints, model_error=2.0))
    assert not (np.abs(found.keypoints[:, 0] - TRUTH) > 1.96 * found.std[:, 0]).any()
    assert not (found.std[found.confidence > 0.5] > 4).any()


def test_a_short_dip_in_confidence_costs_neither_the_point_nor_its_interval():
    found = smoothed(lost(TRUTH[50:58, 3], 0.15, slice(50, 58), model_error=2.0))
    assert errors(found, TRUTH).max() < 4
    assert found.std.max() < 6


def test_a_lower_min_confidence_keeps_points_that_stay_weak():
    weak = lost(TRUTH[LOST, 3], 0.15)
    assert np.isnan(smoothed(weak).keypoints[LOST, 0, 3]).all()
    assert errors(smoothed(weak, min_confidence=0.1), TRUTH).max() < 4
