from itertools import islice

import numpy as np
import pytest

from posefeed.errors import InputError
from posefeed.formats.ensemble_tracks import EnsembleTracks
from posefeed.geometry.consensus import merge_candidates
from posefeed.geometry.mirrors import mirrored_keypoints
from posefeed.postprocess.smoother import Smoother
from posefeed.postprocess.windows import sample_of
from posefeed.tracks import BLOCK_FRAMES, RADIUS_95, joined
from tests.generated_tracks import errors, seen, wandering


def smoothed_views(views, **settings):
    return [joined(blocks) for blocks in zip(*Smoother(**settings)(views), strict=True)]


def smoothed(tracks, **settings):
    return smoothed_views([tracks], **settings)[0]


def with_decoy(tracks, rows, k, offset):
    """Make a wrong place the model's own point in some rows, and the right one its second candidate."""
    candidates = np.zeros((*tracks.confidence.shape, 2, 4))
    candidates[..., 0, :3] = tracks.table()
    candidates[rows, 0, k, 1] = candidates[rows, 0, k, 0] * [1, 1, 0.25, 1]
    candidates[rows, 0, k, 0] += [*offset, -0.4, 0]
    return tracks.replace(keypoints=candidates[..., 0, :2], confidence=candidates[..., 0, 2], candidates=candidates)


def test_jitter_is_lowered_and_the_interval_holds_the_truth():
    truth = wandering(1000)
    found = smoothed(raw := seen(truth, noise=2), model_error=0)
    assert errors(found, truth).mean() < 0.6 * errors(raw, truth).mean()
    distances = np.linalg.norm((found.keypoints[:, 0] - truth) / found.std[:, 0], axis=-1)
    assert 0.9 < (distances < RADIUS_95).mean() < 0.995


@pytest.mark.parametrize(("frames", "length", "noise"), [(3, 60, 1), (5, 150, 0.3), (10, 100, 1), (4, 15, 1)])
def test_a_rare_fast_stroke_survives(frames, length, noise):
    share, truth = np.linspace(0, 1, frames + 1), np.full((600, 2, 2), 200.0)
    out = length * (10 * share**3 - 15 * share**4 + 6 * share**5)  # The smoothest way from rest to rest.
    for start in range(50, 550, 100):
        truth[start : start + 2 * frames + 1, :, 0] += np.concatenate([out, out[-2::-1]])[:, None]
    found, is_moving = smoothed(raw := seen(truth, noise)), truth[..., 0] > 200
    assert errors(found, truth)[is_moving].mean() < 1.05 * errors(raw, truth)[is_moving].mean()
    assert errors(found, truth)[~is_moving].mean() < 0.5 * errors(raw, truth)[~is_moving].mean()


@pytest.mark.parametrize(("rows", "distance"), [(1, 12), (1, 200), (3, 80)])
def test_a_confident_jump_is_removed(rows, distance):
    raw = seen(truth := wandering())
    raw.keypoints[100 : 100 + rows, 0, 0, 0] += distance
    assert errors(smoothed(raw), truth)[95:110].max() < 3


@pytest.mark.parametrize("distance", [5, 200])
def test_a_jump_in_the_first_or_last_frame_leaves_no_frame_empty(distance):
    raw = seen(truth := wandering(100), noise=0)
    raw.keypoints[[0, -1], ..., 0] += distance
    assert errors(smoothed(raw), truth).max() < 5.5


def test_the_path_takes_the_second_peak_for_longer_than_a_gap_could_be_filled():
    found = smoothed(with_decoy(seen(truth := wandering()), slice(100, 125), 0, (90, 0)))
    assert errors(found, truth).max() < 4
    np.testing.assert_allclose(found.confidence[100:125, 0, 0], 0.225)


def test_short_gaps_are_filled_and_long_ones_and_the_ends_stay_empty():
    points = (truth := wandering()).copy()
    for rows in (slice(3), slice(50, 60), slice(100, 111), slice(298, None)):
        points[rows, 0] = np.nan
    raw = seen(points)
    raw.confidence[200:230, 0, 0] = 0.01
    found = smoothed(raw, model_error=0)
    empty = [0, 1, 2, *range(100, 111), *range(200, 230), 298, 299]
    for values in (found.keypoints[..., 0], found.keypoints[..., 1], found.confidence, found.std[..., 0]):
        assert np.flatnonzero(np.isnan(values[:, 0, 0])).tolist() == empty
    assert errors(found, truth)[50:60, 0].max() < 4
    assert found.std[55, 0, 0, 0] > 1.5 * found.std[30, 0, 0, 0]
    np.testing.assert_allclose(found.confidence[50:60, 0, 0], 0.45)
    assert np.isfinite(smoothed(raw, max_gap=11).keypoints[100:111]).all()


@pytest.mark.parametrize("frames", [1, 2, 3, 5])
def test_very_short_tracks_and_keypoints_that_are_never_seen(frames):
    truth = wandering(frames)
    truth[:, 1] = np.nan
    found = smoothed(seen(truth, noise=0))
    np.testing.assert_allclose(found.keypoints[:, 0], truth, atol=0.2)


def test_a_point_is_found_again_after_most_of_a_block_without_it():
    truth = wandering(BLOCK_FRAMES)
    truth[40:-40, 0], truth[:-40, 1] = np.nan, np.nan
    found = smoothed(seen(truth), model_error=0)
    np.testing.assert_allclose(found.keypoints[:, 0], truth, atol=3)
    assert 0.2 < np.nanmin(found.std) < np.nanmax(found.std) < 2


def test_uneven_times_are_used():
    rows = np.sort(np.random.default_rng(0).choice(900, 400, replace=False))
    truth = wandering(900)[rows]
    timed, numbered, blind = (
        errors(smoothed(seen(truth, **known)), truth).mean()
        for known in ({"time": rows / 30}, {"frame_index": rows}, {})
    )
    assert timed == pytest.approx(numbered, rel=1e-3)
    assert timed < 0.8 * blind


@pytest.mark.parametrize("pause", [10**4, 10**9])
def test_long_pauses_between_frames_do_no_harm(pause):
    truth, steps = wandering(), np.where(np.arange(300) % 50, 1, pause)
    assert errors(smoothed(seen(truth, frame_index=steps.cumsum())), truth).max() < 4


def two_views():
    """Return the truth in two views that share their x."""
    top = wandering(400, 3)
    return top, np.dstack([top[..., 0], wandering(800, 3)[::-2, :, 1]])


def test_another_camera_settles_what_time_cannot():
    top, side = two_views()
    views = [with_decoy(seen(top), slice(100, 300), 0, (60, 0)), seen(side, seed=1)]
    assert errors(smoothed_views(views, use_views=False)[0], top)[200, 0] > 50
    assert errors(smoothed_views(views)[0], top).max() < 4


def test_a_mirror_is_found_by_name_and_narrows_a_gap_along_x():
    names = [f"{part}_{mirror}" for mirror in ("top", "bot") for part in "abc"]
    top, bottom = two_views()
    points = (truth := np.hstack([top, bottom + np.array([0, 1000])])).copy()
    points[100:160, 0] = np.nan
    raw = seen(points, names=names, model_error=0)
    alone, helped = (smoothed(raw, use_views=use, max_gap=60) for use in (False, True))
    assert (
        abs(helped.keypoints[130, 0, 0, 0] - truth[130, 0, 0])
        < 2
        < abs(alone.keypoints[130, 0, 0, 0] - truth[130, 0, 0])
    )
    assert helped.std[130, 0, 0, 0] < 0.5 * helped.std[130, 0, 0, 1]


def test_the_top_and_the_bottom_of_a_pupil_are_not_taken_for_mirrors():
    pupil = seen(wandering(300, 1) + np.array([[0, -8], [0, 8]]), names=["pupil_top", "pupil_bottom"])
    np.testing.assert_array_equal(smoothed(pupil).keypoints, smoothed(pupil, use_views=False).keypoints)


def test_views_without_a_relation_are_left_alone():
    random = np.random.default_rng(0)
    views = [seen(200 + random.normal(0, 30, (400, 3, 2))) for _ in range(2)]
    for together, view in zip(smoothed_views(views), views, strict=True):
        np.testing.assert_allclose(together.keypoints, smoothed(view).keypoints)


def test_the_models_own_error_and_an_ensembles_spread_do_not_average_out():
    raw = seen(wandering(), model_error=3.0)
    assert np.median(smoothed(raw).std) == pytest.approx(3 / 0.9**0.5, rel=0.05)
    assert np.median(smoothed(raw, model_error=0).std) < 0.7
    candidates = np.zeros((300, 1, 2, 1, 4))
    candidates[100:150, ..., 3] = 4
    assert smoothed(raw.replace(candidates=candidates), model_error=0).std[100:150].min() > 4


def test_an_interval_is_given_only_where_the_models_error_is_known_and_then_holds_an_error_that_drifts():
    truth = wandering(1000)
    drifted = truth + 2 * 2**0.5 * np.sin(np.arange(1000)[:, None, None] / np.array([[11, 13], [19, 23]]))
    bare, known = seen(drifted, noise=0.3), seen(drifted, noise=0.3, seed=1, model_error=2.0)
    assert smoothed(bare).std is None
    assert smoothed(EnsembleTracks({"a.csv": known, "b.csv": bare})).std is None
    assert [view.std is None for view in smoothed_views([bare, known])] == [True, False]
    for found in (smoothed(known), smoothed(bare, model_error=2)):
        assert (np.abs(found.keypoints[:, 0] - truth) < 1.96 * found.std[:, 0]).mean() > 0.95


def test_blocks_join_without_a_seam_and_resume_exactly():
    raw = seen(truth := wandering(BLOCK_FRAMES + 300, 1), model_error=0)
    (first,), (second,) = Smoother()([raw])
    assert errors(joined([first, second]), truth)[BLOCK_FRAMES - 5 : BLOCK_FRAMES + 5].max() < 1.5
    assert second.std[0].mean() < 1.3 * second.std[5:50].mean()
    ((again,),) = islice(Smoother().resume([raw], 1), 2)
    np.testing.assert_array_equal(again.table(), second.table())


def test_resuming_is_exact_within_and_between_the_blocks_that_are_smoothed_together(monkeypatch):
    monkeypatch.setattr("posefeed.postprocess.smoother._MOST_BLOCKS", 2)
    raw = seen(wandering(3 * BLOCK_FRAMES + 10, 1))
    whole = [block for (block,) in Smoother()([raw])]
    assert [len(block) for block in whole] == [BLOCK_FRAMES] * 3 + [10]
    for done in (2, 3):
        rest = [block for (block,) in Smoother().resume([raw], done)]
        np.testing.assert_array_equal(joined(rest).table(), joined(whole[done:]).table())


def test_stretches_give_what_one_pass_over_the_track_does(monkeypatch):
    points = wandering(1500)
    points[440:450, 0], points[700:1000, 1] = np.nan, np.nan
    raw = with_decoy(seen(points, model_error=0), slice(820, 845), 0, (90, 0))
    in_stretches = smoothed(raw)
    monkeypatch.setattr("posefeed.postprocess.stretches._OWN_ROWS", len(points))
    whole = smoothed(raw)
    np.testing.assert_allclose(in_stretches.table(), whole.table(), atol=0.01)
    np.testing.assert_allclose(in_stretches.std, whole.std, rtol=0.01)


def test_the_sample_is_bounded_and_spread_over_the_track():
    starts = [view.frame_index[0] for (view,) in sample_of([seen(wandering(100_000, 1))])]
    assert 16 <= len(starts) <= 32
    assert len(set(np.diff(starts))) == 1
    assert starts[-1] > 90_000


def test_frames_must_be_in_order():
    with pytest.raises(InputError, match="frame 1 is repeated or out of order"):
        smoothed(seen(wandering(3), frame_index=np.array([0, 1, 1])))


def test_views_are_matched_by_the_numbers_of_their_frames():
    truth = wandering(60)
    early, late = smoothed_views([seen(truth[:50], noise=0), seen(truth[7:], noise=0, frame_index=np.arange(7, 60))])
    for found, rows in ((early, range(50)), (late, range(7, 60))):
        assert np.flatnonzero(errors(found, truth).max(axis=1) < 0.5).tolist() == list(rows)


def test_members_that_agree_outvote_a_more_confident_one():
    members = np.array([[[10, 20, 0.6]], [[14, 20, 0.6]], [[90, 90, 0.9]], [[np.nan] * 3]])
    expected = [[12, 20, 0.3, 2**0.5], [90, 90, 0.225, 0], [0, 0, 0, 0]]
    np.testing.assert_allclose(merge_candidates(members, 10, 3), expected, atol=1e-6)


def test_members_that_disagree_widen_the_deviation():
    truth = wandering()
    members = {f"{seed}.csv": seen(truth, seed=seed, model_error=0) for seed in range(3)}
    members["0.csv"].keypoints[100:150] += 60
    members["1.csv"].keypoints[100:150] -= 60
    found = smoothed(EnsembleTracks(members))
    assert found.std[110:140].min() > 20 > 2 > found.std[200:].max()


def test_another_tools_guesses_during_a_long_occlusion_stay_empty():
    tracks, random = seen(wandering()), np.random.default_rng(0)
    tracks.keypoints[100:200] = random.uniform(0, 400, (100, 1, 2, 2))
    tracks.confidence[100:200] = random.uniform(0, 0.1, (100, 1, 2))
    assert np.isnan(smoothed(tracks).keypoints[100:200]).all()


def test_no_movement_is_invented_towards_a_lone_point_far_away():
    points = wandering(100)
    points[50:], points[58] = np.nan, (700, 500)
    assert np.isnan(smoothed(seen(points)).keypoints[50:58]).all()


def test_front_and_back_legs_are_not_taken_for_mirrors():
    names = ["left_front", "left_back", "right_front", "right_back"]
    assert mirrored_keypoints(names, None, "key", poses := wandering(50, 4)) == []
    assert mirrored_keypoints(names, ["front", "back"], "key", poses) == [[0, 1], [2, 3]]
