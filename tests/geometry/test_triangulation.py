import json
import os
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from posefeed import read_tracks
from posefeed.demo.scene import VIEWS, camera_for
from posefeed.formats.calibration import cameras_for
from posefeed.geometry.rigs import fit_rig
from posefeed.geometry.triangulation import triangulate

CAMERAS = [camera_for(view) for view in VIEWS]
WORLD = np.random.default_rng(0).uniform(-7, 7, (40, 5, 3))
# The calibration, the start of each view's file name, the views, and the median reprojection error.
REAL = {
    "fly": ("fly-3d/calibration.toml", "fly-3d/fly4", ["Cam-A", "Cam-B", "Cam-C"], 1.3),
    "mouse": ("multiview-mouse/calibration.toml", "multiview-mouse/reference/session0", ["back", "mid", "top"], 3.6),
}
ANIPOSELIB = """
import json, sys, numpy as np
from aniposelib.cameras import CameraGroup
calibration, views, points = json.load(sys.stdin)
group, points = CameraGroup.load(calibration).subset_cameras_names(views), np.array(points)
world = group.triangulate(points, progress=False)
print(json.dumps([np.asarray(a).tolist() for a in (world, group.reprojection_error(world, points, mean=True))]))
"""


def seen_by(cameras):
    return np.stack([camera.project(WORLD) for camera in cameras], axis=1)


def disagreeing_camera(cameras, points):
    return fit_rig(cameras, [camera.size for camera in cameras], np.split(points, len(cameras), axis=1)).culprit


def real_points(folder, start, views):
    return np.stack([read_tracks(folder / f"{start}_{view}.csv").keypoints[:, 0] for view in views], axis=1)


@pytest.mark.parametrize("fisheye", [False, True])
def test_exact_views_give_the_world_back(fisheye):
    cameras = (
        [replace(c, fisheye=True, distortions=np.array([0.1, -0.02, 0, 0])) for c in CAMERAS] if fisheye else CAMERAS
    )
    found = triangulate(cameras, seen_by(cameras))
    np.testing.assert_allclose(found.world, WORLD, atol=1e-4)
    assert found.errors.max() < 1e-3


def test_two_views_are_enough_and_one_is_not():
    points = seen_by(CAMERAS)
    points[0, 0], points[1, :2] = np.nan, np.nan
    found = triangulate(CAMERAS, points)
    np.testing.assert_allclose(found.world[0], WORLD[0], atol=1e-4)
    assert np.isnan(found.world[1]).all()
    assert np.isnan(found.errors[1]).all()


def test_a_view_counts_as_much_as_its_weight():
    points, weights = seen_by(CAMERAS), np.ones((40, 3, 5))
    points[:, 1] += 5
    weights[:, 1] = 0.1
    even, weighted = (np.abs(triangulate(CAMERAS, points, w).world - WORLD).mean() for w in (None, weights))
    assert weighted < even / 10


def test_an_outlier_view_is_dropped():
    points = seen_by(CAMERAS)
    points[::2, 2] += [45, -70]
    found = triangulate(CAMERAS, points, max_error=5)
    np.testing.assert_allclose(found.world, WORLD, atol=1e-4)
    assert np.isnan(found.view_errors[::2, 2]).all()
    assert np.isfinite(found.view_errors[1::2]).all()


@pytest.mark.parametrize("moved", range(3))
def test_a_camera_that_has_been_knocked_is_named(moved):
    points = seen_by(CAMERAS) + np.random.default_rng(1).normal(0, 0.5, (40, 3, 5, 2))
    knocked = [replace(c, rotation=c.rotation + 0.15 * (v == moved)) for v, c in enumerate(CAMERAS)]
    assert disagreeing_camera(knocked, points) == VIEWS[moved]


@pytest.mark.parametrize("noise", [0.5, 8])
def test_noise_in_every_view_blames_no_camera(noise):
    assert (
        disagreeing_camera(CAMERAS, seen_by(CAMERAS) + np.random.default_rng(1).normal(0, noise, (40, 3, 5, 2))) is None
    )


@pytest.mark.parametrize("name", REAL)
def test_real_rigs(real_data, name):
    calibration, start, views, error = REAL[name]
    cameras, points = cameras_for(real_data / calibration, views), real_points(real_data, start, views)
    assert np.nanmedian(triangulate(cameras, points).view_errors) == pytest.approx(error, abs=0.05)
    assert disagreeing_camera(cameras, points) is None


@pytest.mark.slow
@pytest.mark.aniposelib
@pytest.mark.parametrize("name", REAL)
def test_it_agrees_with_aniposelib(real_data, name):
    if not os.environ.get("POSEFEED_ANIPOSELIB"):
        pytest.skip("POSEFEED_ANIPOSELIB does not name a Python that has aniposelib")
    calibration, start, views, _ = REAL[name]
    points = real_points(real_data, start, views)
    request = json.dumps([str(real_data / calibration), views, points.swapaxes(0, 1).reshape(3, -1, 2).tolist()])
    answer = subprocess.check_output([os.environ["POSEFEED_ANIPOSELIB"], "-c", ANIPOSELIB], input=request, text=True)
    world, errors = map(np.array, json.loads(answer.splitlines()[-1]))
    found = triangulate(cameras_for(real_data / calibration, views), points)
    np.testing.assert_allclose(found.world.reshape(-1, 3), world, atol=1e-3 * np.nanstd(world, axis=0).max())
    np.testing.assert_allclose(found.errors.ravel(), errors, atol=0.05)
