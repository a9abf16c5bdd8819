"""Tracks as sleap-io itself writes them."""

import numpy as np
import pytest

NAMES = ["nose", "neck", "tail"]


def two_animals(frames=20):
    """Return (frames, 2, 3, 2) points of two animals that walk side by side, 100 pixels apart."""
    pose = np.array([[10.0, 10], [25, 12], [45, 16]])
    return pose + np.arange(frames)[:, None, None, None] + np.array([0, 100])[:, None, None]


def sleap_labels(points, tracks=("black", "white"), video="day1.mp4", frame_count=None):
    """Return predictions of (frames, animals, 3, 2) `points`. As in SLEAP, an empty frame is not listed."""
    sleap = pytest.importorskip("sleap_io")
    facts = {"filename": video, "shape": [frame_count, 200, 200, 1]} if frame_count else {}
    skeleton = sleap.Skeleton(list(NAMES), edges=[("nose", "neck")], name="mouse")
    source = sleap.Video(video, backend_metadata=facts, open_backend=False)
    identities, frames = [name and sleap.Track(name) for name in tracks], []
    for number, poses in enumerate(points):
        found = [
            sleap.PredictedInstance.from_numpy(pose, skeleton, np.full(3, 0.75), score=1, track=track)
            for pose, track in zip(poses, identities, strict=True)
            if np.isfinite(pose).any()
        ]
        frames += [sleap.LabeledFrame(source, number, found)] if found else []
    return sleap.Labels(frames, [source], [skeleton], list(filter(None, identities)))


def export(labels, path):
    """Save the `labels` at `path`, in the one of SLEAP's formats that its suffix stands for."""
    sleap = pytest.importorskip("sleap_io")
    if path.suffix == ".nwb":
        times = {"video_timestamps": np.arange(1000) / 32}
        pytest.importorskip("sleap_io.io.nwb_predictions").write_nwb(labels, str(path), None, times)
    else:
        {".slp": sleap.save_slp, ".h5": sleap.save_analysis_h5, ".csv": sleap.save_csv}[path.suffix](labels, str(path))
    return path
