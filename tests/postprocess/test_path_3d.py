import numpy as np
import pytest

from posefeed.geometry.triangulation import triangulate
from posefeed.postprocess.smoother import Smoother
from posefeed.tracks import joined
from tests.boards import CAMERAS
from tests.scenes_3d import LENGTHS, LIMBS, NAMES, STROKE, as_tracks, filmed, lengths_of, walking

PAW = NAMES.index("paw")


def smoothed(values, limbs=LIMBS, **more):
    cameras = CAMERAS[: values.shape[1]] if values.shape[-1] == 3 else []
    return joined(list(Smoother().in_3d(as_tracks(values, **more), cameras, limbs)))


def errors(tracks, world):
    return np.linalg.norm(tracks.keypoints[:, 0] - world, axis=-1)


def plain(world, views=3, **more):
    return filmed(world, CAMERAS[:views], **{"outliers": 0, "hidden": 0} | more)


@pytest.mark.parametrize("views", [2, 3])
def test_it_halves_the_error_and_steadies_the_limbs_across_windows(views):
    world = walking(2700, seed=views)
    values = filmed(world, CAMERAS[:views])
    raw, found = triangulate(CAMERAS[:views], values[..., :2], max_error=15).within(15).world, smoothed(values)
    assert np.nanmean(errors(found, world)) < 0.4 * np.nanmean(np.linalg.norm(raw - world, axis=-1))
    assert np.isfinite(found.confidence).mean() > 0.97
    assert np.nanmedian(np.abs(lengths_of(found.keypoints[:, 0]) / LENGTHS - 1), axis=0).max() < 0.02


@pytest.mark.parametrize("limbs", [LIMBS, []])
def test_a_fast_stroke_keeps_its_reach(limbs):
    world = walking(200, strokes=[100])
    way = np.linalg.norm(world[100, PAW] - world[100 - STROKE // 2, PAW])
    assert errors(smoothed(plain(world), limbs), world)[100, PAW] < 0.1 * way


@pytest.mark.parametrize("shift", [[12, 0], [0, 12], [60, 0]])
def test_a_view_that_is_displaced_for_a_while_is_not_followed(shift):
    world = walking(300) / 4
    values = plain(world, noise=0.2)
    values[100:130, 1, :, :2] += shift
    assert errors(smoothed(values), world).max() < 1


def test_a_second_peak_is_taken_where_the_first_is_wrong():
    world = walking(300)
    values = plain(world, 2)
    candidates = np.zeros((300, 2, len(NAMES), 5, 4))
    candidates[:, :, :, 1, :2], candidates[100:200, 0, PAW, 1, 2] = values[..., :2], 0.2
    values[100:200, 0, PAW, 1] += 70
    assert errors(smoothed(values, candidates=candidates), world)[:, PAW].max() < 6
    assert np.isnan(errors(smoothed(values), world)[125:175, PAW]).all()


def test_one_camera_carries_a_point_for_a_short_while_only():
    world = walking(400)
    values = plain(world, 2, noise=0.5)
    lone = np.add.outer([10, 60, 110, 160], range(25))
    values[lone, 0, PAW] = values[200:300, 0, PAW] = values[350:380, :, PAW] = np.nan
    found = smoothed(values)
    assert np.median(errors(found, world)[lone, PAW]) < 2  # A straight line through such a gap is about 7 mm off.
    assert (found.confidence[lone, 0, PAW] <= 0.5).all()
    assert found.reprojection[lone, 0, PAW, 1].max() == 1
    blank = set(np.isnan(found.confidence[:, 0]).nonzero()[0].tolist())
    assert {*range(220, 280), *range(350, 380)} <= blank <= {*range(210, 290), *range(350, 380)}


def test_only_the_steady_edges_of_a_skeleton_are_limbs(caplog):
    caplog.set_level("INFO")
    world = walking(300)
    found = smoothed(plain(world, noise=0.5), None, skeleton=[("elbow", "paw"), ("paw", "foot")])
    assert "length: elbow to paw." in caplog.text
    assert errors(found, world).mean() < 0.5


def test_a_limb_that_was_only_guessed_gives_way_when_it_stretches():
    world = walking(400)
    world[200:230, PAW] += np.hanning(30)[:, None] * (world[200:230, PAW] - world[200:230, PAW - 1])
    assert errors(smoothed(plain(world, noise=0.5), None, skeleton=LIMBS), world).max() < 2


@pytest.mark.parametrize("unit", [1, 1e-3])
def test_3d_tracks_are_smoothed_without_cameras_in_any_unit(unit):
    world = walking(300)
    noisy = world + np.random.default_rng(0).normal(0, 1, world.shape)
    noisy[::37, PAW] += 30
    values = np.pad(unit * noisy, [(0, 0), (0, 0), (0, 1)], constant_values=1)[:, None]
    assert np.nanmean(errors(smoothed(values), unit * world)) / unit < 0.8


@pytest.mark.parametrize("frames", [1, 2, 3, 8])
@pytest.mark.parametrize("blank", [np.s_[:0], np.s_[:, :, PAW], np.s_[:, 1:], np.s_[:]])
def test_short_and_empty_tracks_give_what_two_views_saw(frames, blank):
    world = walking(frames)
    values = plain(world, noise=0)
    values[blank] = np.nan
    expected = triangulate(CAMERAS, values[..., :2]).world
    np.testing.assert_allclose(smoothed(values).keypoints[:, 0], expected, atol=0.3)


@pytest.mark.parametrize("limbs", [LIMBS, []])
def test_a_still_point_does_not_jump_when_a_view_that_disagrees_loses_it(limbs):
    values = plain(walking(1).repeat(120, axis=0), noise=0.1)
    values[:, 2, :, 1] += 12
    values[60:70, 2, PAW] = values[90:, 2, PAW] = np.nan
    raw, found = (
        each[:, PAW] for each in (triangulate(CAMERAS, values[..., :2]).world, smoothed(values, limbs).keypoints[:, 0])
    )
    assert np.ptp(found, axis=0).max() < np.ptp(raw, axis=0).max() / 3
