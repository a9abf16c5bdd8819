import numpy as np
import pytest

from posefeed.geometry.boxes import BoxRule, jitter_reach, jittered, whole_pixels
from posefeed.jobs.boxes import BoxMaker

POSE = np.array([[100.0, 50], [140, 60], [120, 70]])


def test_relative_fixed_and_least_sizes_share_a_centre():
    assert BoxRule(ratio=2).around(POSE).tolist() == [80.5, 20.5, 80, 80]
    assert BoxRule(ratio=2, minimum=100).around(POSE).tolist() == [70.5, 10.5, 100, 100]
    assert BoxRule(size=(30, 50)).around(POSE).tolist() == [95.5, 45.5, 30, 50]


def follow(points, smoothing):
    return BoxMaker(BoxRule(), smoothing).from_blocks([np.dstack([points, np.ones(points.shape[:2])])], "a.csv")


def test_following_ignores_a_stray_point_and_bridges_a_gap():
    track = POSE + np.arange(40)[:, None, None] * [2, 0]
    spoilt = track.copy()
    spoilt[10, 0], spoilt[20:28] = [900, 900], np.nan
    np.testing.assert_allclose(follow(spoilt, 2), BoxRule().around(track), atol=3.5)


def test_following_steadies_a_shaking_track():
    shaking = POSE + np.random.default_rng(0).normal(0, 2, (200, 3, 2))
    rough, smooth = (np.diff(follow(shaking, frames), axis=0).std() for frames in (0, 2))
    assert smooth < rough / 4


def test_a_jittered_box_stays_within_the_reach():
    random = np.random.default_rng(0)
    boxes = random.uniform(1, 300, (5000, 4))
    inner, outer = whole_pixels(jittered(boxes, 0.2, random)), whole_pixels(jitter_reach(boxes, 0.2))
    assert (inner[:, :2] >= outer[:, :2]).all()
    assert (inner[:, :2] + inner[:, [3, 2]] <= outer[:, :2] + outer[:, [3, 2]]).all()
    assert np.abs(inner - boxes).mean() > 5


@pytest.mark.parametrize(
    "rule", [BoxRule(size=(30, 50)), BoxRule(ratio=2), BoxRule(ratio=1.3, square=False, minimum=1)]
)
def test_a_rule_is_recognised_from_its_boxes(rule):
    poses = POSE * np.random.default_rng(0).uniform(1, 3, (20, 1, 2))
    np.testing.assert_allclose(BoxRule.like(rule.around(poses), poses).around(poses), rule.around(poses))
