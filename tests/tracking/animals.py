"""Generated animals that cross, as a camera above them sees their keypoints."""

import numpy as np

from posefeed.demo.animal import KEYPOINTS, walk
from posefeed.demo.scene import camera_for
from posefeed.tracks import PoseTracks, animal_names


def walking(animals=3, frames=600, seed=0, arena=1):
    random = np.random.default_rng(seed)
    return np.stack([walk(frames, random, arena) for _ in range(animals)], axis=1)


def filmed(world, view="top", arena=1, noise=1.0, seed=0):
    points = camera_for(view, arena).project(world)
    return points + np.random.default_rng(seed).normal(0, noise, points.shape)


def as_tracks(points, frames=None):
    return PoseTracks(
        keypoints=points,
        confidence=np.where(np.isnan(points[..., 0]), np.nan, 0.9),
        frame_index=np.arange(len(points)) if frames is None else frames,
        keypoint_names=KEYPOINTS[: points.shape[2]],
        individuals=animal_names(points.shape[1]),
    )


def shuffled(points, seed=0):
    random = np.random.default_rng(seed)
    return np.array([random.permutation(poses) for poses in points])


def assert_same_tracks(found, truth, atol=1e-3):
    """Each true animal is exactly one track, in whichever order."""
    assert found.shape == truth.shape
    is_same = np.isclose(truth[:, :, None], found[:, None], atol=atol, equal_nan=True).all(axis=(0, 3, 4))
    assert is_same.sum(axis=1).tolist() == [1] * truth.shape[1]
