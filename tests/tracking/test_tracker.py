import numpy as np
import pytest

from posefeed.tracking.motion import Motion, pose_distance
from posefeed.tracking.tracker import Tracker
from posefeed.tracks import BLOCK_FRAMES
from tests.tracking.animals import as_tracks, assert_same_tracks, filmed, shuffled, walking


def track(points, animals=None, frames=None, **settings):
    return Tracker(**settings)(as_tracks(shuffled(points), frames), animals)[0].keypoints


@pytest.mark.parametrize("animals", [3, None])
@pytest.mark.parametrize("seed", range(3))
def test_animals_that_cross_keep_their_identities_through_dropped_poses(animals, seed):
    truth = filmed(walking(seed=seed))
    nearest = np.sort(np.linalg.norm(truth[:, :, None] - truth[:, None], axis=-1).mean(axis=-1))[..., 1]
    assert nearest.min() < 25  # An animal is 100 long, so one is then right on top of another, and is not dropped.
    truth[(np.random.default_rng(seed).random(truth.shape[:2]) < 0.1) & (nearest > 25)] = np.nan
    assert_same_tracks(track(truth, animals), truth)


@pytest.mark.parametrize("seed", range(3))
def test_poses_that_mix_two_animals_while_they_touch_stay_with_the_one_that_has_most_of_their_points(seed):
    truth, random = filmed(walking(2, seed=seed)), np.random.default_rng(seed)
    apart = truth[:, 0] - truth[:, 1]
    are_two = np.linalg.norm(apart, axis=-1).mean(axis=1) > 25  # Generated animals may walk right through each other.
    touching = np.flatnonzero(are_two & (np.linalg.norm(apart.mean(axis=1), axis=-1) < 60))
    assert len(touching) > 20
    for frame in touching[touching > 5]:
        mixed = random.choice(10, 3, replace=False)
        truth[frame][:, mixed] = truth[frame][::-1, mixed]
    assert_same_tracks(track(truth, 2), truth)


def test_single_points_that_pass_each_other_are_told_apart_by_their_motion():
    x = 6.0 * np.arange(41) + 2
    truth = np.stack([np.c_[x, np.full(41, 50)], np.c_[240 - x, np.full(41, 51)]], axis=1)[:, :, None]
    tracks, swaps = Tracker()(as_tracks(shuffled(truth)), 2)
    assert_same_tracks(tracks.keypoints, truth)
    assert len(swaps) == 1
    assert abs(swaps.frame[0] - 20) <= 1
    assert swaps.loc[0, ["individual", "other", "cause"]].tolist() == ["animal1", "animal2", "close together"]


def test_false_poses_are_left_out():
    truth, random = filmed(walking(2, arena=3), arena=3), np.random.default_rng(0)
    false = filmed(walking(1, seed=5)) + random.uniform(0, 600, (600, 1, 1, 2))
    false[random.random(600) > 0.1] = np.nan
    for animals in (2, None):
        assert_same_tracks(track(np.hstack([truth, false]), animals), truth)


def test_an_animal_that_leaves_for_long_takes_a_free_track_which_is_listed_unless_the_number_is_given():
    truth = filmed(walking(2, arena=3), arena=3)
    truth[200:400, 1] = np.nan
    for animals, listed in ((2, []), (None, [400])):
        tracks, swaps = Tracker(swaps=0)(as_tracks(shuffled(truth)), animals)
        assert_same_tracks(tracks.keypoints, truth)
        assert swaps.frame.tolist() == listed
    assert np.isnan(tracks.keypoints[399, tracks.individuals.index(swaps.individual[0])]).all()


def test_animals_that_keep_coming_back_add_no_tracks_and_every_return_is_listed():
    truth = filmed(walking(2, 800, arena=3), arena=3) + np.array([0, 2000])[:, None, None]
    truth[np.arange(800) % 100 >= 60] = np.nan
    tracks, swaps = Tracker()(as_tracks(shuffled(truth)))
    assert_same_tracks(tracks.keypoints, truth)
    returns = swaps[swaps.cause == "came back, or is another animal"]
    expected = [[frame, name] for frame in range(100, 800, 100) for name in tracks.individuals]
    assert sorted(returns[["frame", "individual"]].to_numpy().tolist()) == expected


def test_an_animal_that_arrives_elsewhere_just_as_another_leaves_has_a_track_of_its_own():
    truth = filmed(walking(2, 200, arena=3), arena=3) + np.array([0, 2000])[:, None, None]
    truth[100:, 0], truth[:105, 1] = np.nan, np.nan
    assert_same_tracks(track(truth), truth)


def test_a_moment_when_both_were_lost_is_listed():
    truth = filmed(walking(2))
    truth[300:340] = np.nan
    _, swaps = Tracker(swaps=3)(as_tracks(truth), 2)
    assert swaps.loc[0, ["frame", "cause"]].tolist() == [340, "both were lost"]
    assert swaps.risk.is_monotonic_decreasing


def test_there_are_exactly_as_many_tracks_as_asked_for():
    truth = filmed(walking(3, 100, arena=3), arena=3)
    truth[30:, 2] = np.nan
    assert_same_tracks(track(truth, 2), truth[:, :2])
    more = track(truth, 5)
    assert_same_tracks(more[:, :3], truth)
    assert np.isnan(more[:, 3:]).all()


@pytest.mark.parametrize("animals", [2, None])
@pytest.mark.parametrize("frames", [1, 2, 9])
def test_short_and_empty_videos(animals, frames):
    truth = filmed(walking(2, frames, arena=3), arena=3)
    assert_same_tracks(track(truth, animals), truth)
    empty = track(truth * np.nan, animals)
    assert empty.shape == (frames, animals or 1, 10, 2)
    assert np.isnan(empty).all()


def test_the_order_of_the_input_the_unit_of_length_and_the_stride_change_nothing():
    truth = filmed(walking(frames=200))
    usual = track(truth)
    np.testing.assert_array_equal(track(truth[:, ::-1]), usual)
    np.testing.assert_allclose(track(20 * truth), 20 * usual)
    np.testing.assert_array_equal(track(truth, frames=7 + 50 * np.arange(200)), usual)


def test_identities_cross_the_blocks_in_which_a_file_is_read():
    truth = filmed(walking(2, BLOCK_FRAMES + 50))
    assert_same_tracks(track(truth, 2), truth)


def test_stretches_give_the_tracks_and_the_swaps_that_one_pass_does(monkeypatch):
    points = filmed(walking(3, BLOCK_FRAMES + 700), noise=3)
    points[np.random.default_rng(0).random(points.shape[:2]) < 0.2] = np.nan
    poses = as_tracks(shuffled(points))
    with monkeypatch.context() as patch:
        patch.setattr("posefeed.tracking.chains._STRETCH", len(points))
        whole, whole_swaps = Tracker(swaps=50)(poses)
    monkeypatch.setattr("posefeed.tracking.tracker._MOST_BLOCKS", 1)
    tracks, swaps = Tracker(swaps=50)(poses)
    np.testing.assert_array_equal(tracks.keypoints, whole.keypoints)
    np.testing.assert_allclose(swaps.risk, whole_swaps.risk, atol=0.001)
    assert swaps.frame[:10].tolist() == whole_swaps.frame[:10].tolist()


def test_a_few_stray_points_change_the_distance_little_and_poses_need_share_no_keypoint():
    pose = np.arange(20.0).reshape(10, 2)
    strayed, front, back = pose.copy(), pose.copy(), pose.copy()
    strayed[:2] += 100
    front[5:], back[:5] = np.nan, np.nan
    assert pose_distance(pose, strayed, 2) < 5
    assert pose_distance(front, back, 0) == pytest.approx(10 * np.sqrt(2))


def test_motion_is_measured_on_the_poses():
    steady = [(2 * t, np.array([[[5.0 * t, 0]]])) for t in range(50)]
    shaking = [(t, np.array([[[5.0 * (t % 2), 0]]])) for t in range(50)]
    assert (Motion.fitted_to(steady).step, Motion.fitted_to(steady).persistence) == (2, pytest.approx(1))
    assert Motion.fitted_to(shaking).persistence == 0


def test_a_pose_in_mid_jump_is_kept():
    truth = filmed(walking(2, 60, arena=3), arena=3)
    truth[30, 0] += 30
    assert_same_tracks(track(truth), truth)


@pytest.mark.parametrize("keypoints", [1, 5])
def test_animals_that_rest_for_long_are_followed_once_they_move(keypoints):
    moving = filmed(walking(2, 450, arena=3), arena=3, noise=0)[::3, :, :keypoints]
    truth = np.concatenate([moving[:1].repeat(1200, axis=0), moving])
    truth += np.random.default_rng(0).normal(0, 0.2, truth.shape)
    assert_same_tracks(track(truth), truth)


def test_a_stain_does_not_take_the_place_of_an_animal(caplog):
    truth = filmed(walking(2, 300, arena=3), arena=3)
    stain = truth[:1, :1].repeat(300, axis=0) + 400
    truth[100:110, 1] = np.nan
    assert_same_tracks(track(np.hstack([truth, stain]), 2), truth)
    assert "from frame 0 to 299" in caplog.text


def test_more_false_poses_than_true_ones_do_not_widen_the_reach():
    truth, random = filmed(walking(3, 200, arena=3), arena=3), np.random.default_rng(0)
    false = filmed(walking(5, 200, seed=5))[random.permutation(200)] + random.uniform(0, 900, (200, 5, 1, 2))
    clean, spoilt = (Motion.fitted_to(enumerate(each)) for each in (truth, np.hstack([truth, false])))
    assert spoilt.reach < 1.5 * clean.reach
