"""A generated animal with rigid limbs, and what cameras see of it."""

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from posefeed.tracks import PoseTracks

NAMES = ["hip", "shoulder", "elbow", "paw", "knee", "foot"]
LIMBS = [("hip", "shoulder"), ("shoulder", "elbow"), ("elbow", "paw"), ("hip", "knee"), ("knee", "foot")]
LENGTHS = [40, 20, 20, 22, 18]
STROKE = 8  # Frames, out and back.


def walking(frames, seed=0, strokes=()):
    """Return (T, 6, 3) millimetres. At each frame in `strokes`, the paw swings out by a right angle and back."""
    random = np.random.default_rng(seed)

    def wandering(size, rows):
        steps = gaussian_filter1d(random.normal(size=(frames + 200, 3)), rows, axis=0)[100:-100]
        return size * np.sqrt(3.5 * rows) * steps

    swing = sum(np.sin(np.pi * ((np.arange(frames) - at) / STROKE + 0.5).clip(0, 1)) ** 2 for at in strokes)
    points = {"hip": wandering(12, 30) - [20, 0, 0]}
    for (start, end), length in zip(LIMBS, LENGTHS, strict=True):
        turns = wandering(0.15, 25) if end == "shoulder" else wandering(0.4, 8)
        turns[:, 2] += np.pi / 2 * swing if end == "paw" else 0
        points[end] = points[start] + Rotation.from_rotvec(turns).apply(
            [length, 0, 0] if end == "shoulder" else [0, length, 0]
        )
    return np.stack([points[name] for name in NAMES], axis=1)


def filmed(world, cameras, seed=0, noise=1.5, outliers=0.03, hidden=0.1, lasting=0):
    """Return (T, V, K, 3) x, y and confidence. Outliers are confident, and a view loses a point for 15 frames.

    `noise` pixels change in every frame, and `lasting` ones within a dozen frames.
    """
    random = np.random.default_rng(seed)
    points = np.stack([camera.project(world) for camera in cameras], axis=1)
    points += random.normal(0, noise, points.shape)
    points += random.normal(0, 40, points.shape) * (random.random((*points.shape[:3], 1)) < outliers)
    points += lasting * np.sqrt(3.5 * 6) * gaussian_filter1d(random.normal(size=points.shape), 6, axis=0)
    values = np.concatenate([points, random.uniform(0.7, 1, (*points.shape[:3], 1))], axis=-1)
    for start, view, keypoint in np.argwhere(random.random(points.shape[:3]) < hidden / 15):
        values[start : start + 15, view, keypoint] = np.nan
    return values


def as_tracks(values, names=NAMES, **more):
    """Return (T, A, K, 3 or 4) `values` as tracks."""
    about = {"keypoint_names": list(names), "individuals": [f"animal{n + 1}" for n in range(values.shape[1])]}
    if values.shape[1] == 1:
        del about["individuals"]
    return PoseTracks(
        keypoints=values[..., :-1], confidence=values[..., -1], frame_index=np.arange(len(values)), **about | more
    )


def lengths_of(world, limbs=LIMBS, names=NAMES):
    """Return the (T, L) lengths of the `limbs` in (T, K, 3) points."""
    return np.stack([np.linalg.norm(world[:, names.index(a)] - world[:, names.index(b)], axis=-1) for a, b in limbs], 1)
