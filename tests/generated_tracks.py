"""Tracks whose truth is known."""

import numpy as np

from posefeed import PoseTracks


def wandering(frames=300, keypoints=2):
    """Return (frames, keypoints, 2) points that move along smooth curves, by up to about 5 pixels a frame."""
    phases = np.arange(frames)[:, None, None] / np.array([17, 29]) + np.arange(keypoints)[:, None]
    return 200 + 80 * np.sin(phases)


def seen(points, noise=1.0, seed=0, names=None, **more):
    """Return one animal's tracks of (frames, keypoints, 2) `points`, as a confident but noisy model finds them."""
    found = (points + np.random.default_rng(seed).normal(0, noise, points.shape))[:, None]
    return PoseTracks(
        keypoints=found,
        confidence=np.where(np.isnan(found[..., 0]), np.nan, 0.9),
        keypoint_names=names or [f"point{k}" for k in range(points.shape[1])],
        **{"frame_index": np.arange(len(points))} | more,
    )


def errors(tracks, points):
    return np.linalg.norm(tracks.keypoints[:, 0] - points, axis=-1)
