"""The rule that picks one pose, with a stand-in for the network that is sure only near an animal."""

import numpy as np
import pytest

from posefeed.geometry.detection import Detection
from posefeed.inference.one_pose import followed_poses, surest_poses

DETECTION = Detection(anchor=None, crop_side=41, scale=1, channels=8, most_animals=1, one_animal=True)
ANIMAL, HAND, SHADOW = (200, 100), (50, 50), (300, 40)


def posed(*frames):
    """Return the candidates of the one keypoint in each of the `frames` of peaks, and the middles of the crops."""
    seen = []

    def pose(rows, crops):
        middles = crops[:, :2] + 20
        seen.extend(map(tuple, middles.tolist()))
        distances = np.linalg.norm(middles - ANIMAL, axis=1)
        found = np.zeros((len(rows), 1, 5, 4), np.float32)
        found[:, 0, 0, :2] = np.where(distances[:, None] < 20, ANIMAL, middles)
        found[:, 0, 0, 2] = np.maximum(1 - distances / 40, 0.1)
        return found

    return surest_poses(np.array(frames, float), pose, DETECTION, (240, 320), None, 0.3)[:, 0], seen


def test_a_sure_frame_is_posed_once():
    found, seen = posed([(*ANIMAL, 0.9), (*HAND, 0.4)])
    assert (found[0, 0, :3].tolist(), seen) == ([*ANIMAL, 1], [ANIMAL])


def test_the_network_overrules_a_fooled_detector_and_the_loser_stays_a_candidate():
    found, seen = posed([(*HAND, 0.9), (52, 55, 0.8), (*SHADOW, 0.5), (*ANIMAL, 0.4), (10, 200, 0.3)])
    assert seen == [HAND, SHADOW, ANIMAL]
    np.testing.assert_allclose(found[0, [0, -1], :3], [[*ANIMAL, 1], [*HAND, 0.1]])


def test_a_crop_that_is_off_the_animal_is_moved_onto_it():
    found, seen = posed([(212, 100, 0.9)])
    assert (found[0, 0, 2], seen) == (1, [(212, 100), ANIMAL])


def test_a_faint_peak_is_posed_only_if_it_is_the_best_and_lowers_the_confidence():
    found, seen = posed([(*ANIMAL, 0.015), (*HAND, 0.01)])
    assert (found[0, 0, 2], seen) == (pytest.approx(0.05), [ANIMAL])


def test_a_pose_does_not_depend_on_the_other_frames():
    frames = [[(*HAND, 0.9), (210, 100, 0.1)], [(*ANIMAL, 0.9), (*HAND, 0)], [(*SHADOW, 0.1), (*HAND, 0.05)]]
    np.testing.assert_array_equal(posed(*frames)[0], [posed(frame)[0][0] for frame in frames])


def followed(path):
    """Return the poses of an animal that walks along the (T, 2) `path`, and the frames that the detector has seen."""
    searched = []

    def detect(rows):
        searched.extend(rows.tolist())
        return np.array([[(*path[row], 0.9), (*HAND, 0.1)] for row in rows], float)

    def pose(rows, crops):
        is_shown = np.abs(crops[:, :2] + 20 - path[rows]).max(axis=1) < 20
        found = np.zeros((len(rows), 1, 5, 4), np.float32)
        found[:, 0, 0, :2] = np.where(is_shown[:, None], path[rows], crops[:, :2] + 20)
        found[:, 0, 0, 2] = np.where(is_shown, 0.9, 0.1)
        return found

    return followed_poses(len(path), detect, pose, DETECTION, (240, 320), None, 0.3)[:, 0, 0, :2], sorted(searched)


@pytest.mark.parametrize("count", [1, 2, 16])
def test_an_animal_that_walks_evenly_is_searched_for_only_at_both_ends(count):
    path = ANIMAL + np.arange(count)[:, None] * [2, 1]
    found, searched = followed(path)
    assert (found.tolist(), searched) == (path.tolist(), sorted({0, count - 1}))


def test_an_animal_is_searched_for_wherever_it_leaves_the_middle_of_its_crop():
    path = np.tile(ANIMAL, (16, 1))
    path[5], path[9] = (210, 100), (100, 200)
    found, searched = followed(path)
    assert (found.tolist(), searched) == (path.tolist(), [0, 5, 9, 15])


def test_a_peak_that_cannot_beat_a_sure_pose_is_not_posed():
    assert posed([(*ANIMAL, 0.45), (*HAND, 0.3)])[1] == [ANIMAL]
