"""An ensemble's animals are matched by where they are."""

import numpy as np
import pytest

from posefeed.formats.ensemble_tracks import EnsembleTracks
from posefeed.tracks import BLOCK_FRAMES
from tests.generated_tracks import wandering
from tests.postprocess.test_smoother import smoothed
from tests.tracking.animals import as_tracks

TRUTH = wandering(100, 3)[:, None] + np.array([0, 140, 280])[:, None, None]


def members_of(truth, count):
    return list(truth + np.random.default_rng(0).normal(0, 1, (count, *truth.shape)))


def ensemble(members):
    tracks = [as_tracks(each) if isinstance(each, np.ndarray) else each for each in members]
    return EnsembleTracks({f"{number}.csv": each for number, each in enumerate(tracks)})


def assert_all_agree(members, truth):
    found = ensemble(members)
    np.testing.assert_allclose(found.keypoints, truth, atol=4)
    np.testing.assert_allclose(found.confidence, 0.9)


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("names", [["animal1", "animal2", "animal3"], ["track_0", "track_1", "track_2"]])
def test_animals_in_another_order_get_the_first_members_names(names, count):
    first, *others = members_of(TRUTH, count)
    members = [first, *(as_tracks(each[:, [1, 2, 0]]).replace(individuals=names) for each in others)]
    assert_all_agree(members, TRUTH)
    found = smoothed(ensemble(members))
    assert found.individuals == ["animal1", "animal2", "animal3"]
    np.testing.assert_allclose(found.keypoints, TRUTH, atol=3)


@pytest.mark.parametrize(("count", "swapping"), [(2, [0]), (2, [1]), (3, [0]), (3, [1, 2])])
def test_members_that_swap_two_animals_midway_are_put_right(count, swapping):
    members = members_of(TRUTH, count)
    for number in swapping:
        members[number][40:] = members[number][40:, [1, 0, 2]]
    assert_all_agree(members, TRUTH)


@pytest.mark.parametrize("speed", [1, 40])
@pytest.mark.parametrize("swapping", [[], [0], [2]])
def test_animals_that_cross_go_on_as_most_members_say(speed, swapping):
    x = speed * (np.arange(100.0) - 49.5)
    truth = np.stack([np.c_[x, 0 * x], np.c_[-x, 0 * x]], axis=1)[:, :, None]
    members = members_of(truth, 3)
    for number in swapping:
        members[number][50:] = members[number][50:, ::-1]
    np.testing.assert_allclose(ensemble(members).keypoints, truth, atol=5)


def test_members_may_lack_an_animal_lose_one_for_a_while_or_go_on_under_a_new_name():
    few, whole, pieces = members_of(TRUTH, 3)
    whole[20:30, 0] = np.nan
    pieces[:, 0] = np.nan
    pieces[60:] = pieces[60:, [1, 0, 2]]
    found = ensemble([few[:, [2, 0]], whole, pieces])
    np.testing.assert_allclose(found.keypoints, TRUTH, atol=4)
    np.testing.assert_allclose(found.confidence[[0, 25, 80], :, 0] / 0.3, [[2, 2, 3], [1, 2, 3], [2, 2, 3]])


def test_the_match_is_kept_from_one_block_to_the_next():
    truth = wandering(BLOCK_FRAMES + 10, 1)[:, None] + np.array([0, 140])[:, None, None]
    first, second = members_of(truth, 2)
    first[100:] = first[100:, ::-1]
    assert_all_agree([first, second], truth)
