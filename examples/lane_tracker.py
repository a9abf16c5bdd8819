"""A tracker of your own, for animals that each have a lane. `tracker=lanes`, with conf/tracker/lanes.yaml."""

import numpy as np
import pandas as pd

from posefeed.errors import InputError
from posefeed.tracking.tracker import Identify
from posefeed.tracks import PoseTracks, animal_names


class LaneTracker:
    """Names each animal after its lane. The lanes lie one below the other, and meet at these `walls`, in pixels."""

    def __init__(self, walls: list[float]) -> None:
        self.walls = walls

    def __call__(self, poses: PoseTracks, animals: int | None) -> tuple[PoseTracks, pd.DataFrame]:
        """Return a track for each lane, and an empty table of likely swaps."""
        identify = self.live(animals or len(self.walls) + 1, len(poses.keypoint_names), 0)
        values = np.stack([identify(*pair) for pair in zip(poses.frame_index, poses.table(), strict=True)])
        names = animal_names(values.shape[1])
        tracks = poses.replace(keypoints=values[..., :2], confidence=values[..., 2], individuals=names)
        return tracks, pd.DataFrame(columns=["frame", "individual", "other", "risk", "cause"])

    def live(self, animals: int, keypoints: int, side: float) -> Identify:
        """Return what sorts one frame's poses into their lanes. Of two in one lane, the first is kept."""
        if animals != len(self.walls) + 1:
            raise InputError(f"animals is {animals}, but there are {len(self.walls) + 1} lanes.")

        def identify(frame: int, found: np.ndarray) -> np.ndarray:
            by_lane = np.full((animals, keypoints, 3), np.nan)
            for pose in reversed(found[np.isfinite(found[..., 1]).any(axis=1)]):
                by_lane[np.searchsorted(self.walls, np.nanmean(pose[:, 1]))] = pose
            return by_lane

        return identify
