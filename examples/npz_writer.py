"""A writer of your own: the tracks as NumPy arrays. `writers=[csv,npz]`, with conf/writers/npz.yaml."""

from pathlib import Path

import numpy as np

from posefeed.tracks import PoseTracks


class NpzWriter:
    """Writes `<video>.npz`, with NaN for the points that have less than `min_confidence`."""

    suffix = ".npz"

    def __init__(self, min_confidence: float) -> None:
        self.min_confidence = min_confidence

    def write(self, tracks: PoseTracks, path: Path) -> None:
        """Write `tracks` to `path`."""
        points = np.where(tracks.confidence[..., None] >= self.min_confidence, tracks.keypoints, np.nan)
        np.savez(path, keypoints=points, frame_index=tracks.frame_index, names=tracks.keypoint_names)
