"""What the animals' looks add to their motion, as IDF1.

    POSEFEED_DATA=... python benchmarks/appearance.py

The mice's truth is those of SLEAP's poses that lie within 40 px of their track's running median. The flies are turned
about their midpoint in every other 100 frames, in the poses and in the video, so that they trade places.
"""

import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from tracking import DATA, proofread, words

from posefeed.formats.tracks import open_poses, read_tracks
from posefeed.tracking.tracker import MotionTracker, Tracker
from posefeed.tracks import PoseTracks
from posefeed.video.reader import VideoReader
from posefeed.video.writer import write_video

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.marked_animals import MARKS, as_poses, hiding


def mice() -> tuple[np.ndarray, PoseTracks]:
    file = DATA / "two-mice/mice.tracked.slp"
    tracks, (poses,) = read_tracks(file), open_poses(file).values()
    points = pd.DataFrame(tracks.keypoints.transpose(0, 1, 3, 2).reshape(-1, len(tracks.keypoint_names)))
    centres = pd.DataFrame(points.mean(axis=1).to_numpy().reshape(len(tracks), -1))
    offsets = (centres - centres.rolling(15, center=True, min_periods=1).median()).to_numpy().reshape(-1, 2, 2)
    return np.where((np.linalg.norm(offsets, axis=-1) < 40)[..., None, None], tracks.keypoints, np.nan), poses


def turned_flies(video: Path) -> tuple[np.ndarray, PoseTracks]:
    truth = proofread(file := next(DATA.glob("fly-pair/reference/*.slp")), ["1", "2"])
    is_turned, middles = np.arange(len(truth)) // 100 % 2 == 1, np.nanmean(truth, axis=(1, 2))
    truth[is_turned] = 2 * middles[is_turned, None, None] - truth[is_turned]
    with VideoReader(next(DATA.glob("fly-pair/**/*.mp4"))) as source:

        def frame(number: int) -> np.ndarray:
            image, turn = source[number], cv2.getRotationMatrix2D(middles[number].tolist(), 180 * is_turned[number], 1)
            return cv2.warpAffine(image, turn, image.shape[1::-1])

        write_video(video, map(frame, range(len(truth))), 30)
    return truth, PoseTracks(
        keypoints=truth,
        confidence=np.ones(truth.shape[:3]),
        frame_index=np.arange(len(truth)),
        keypoint_names=read_tracks(file).keypoint_names,
        individuals=["1", "2"],
        video=video,
    )


def compare(name: str, cases: list[tuple[np.ndarray, PoseTracks]]) -> None:
    for tracker in (MotionTracker(), Tracker()):
        results = [tracker(poses, truth.shape[1])[0].keypoints for truth, poses in cases]
        print(f"{name}, {type(tracker).__name__}: {words([truth for truth, _ in cases], results)[1]}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        compare("Two mice", [mice()])
        compare("Flies that trade places", [turned_flies(Path(name, "flies.mp4"))])
        for title, is_marked in (("Marked, in any order", True), ("Alike, where they hid", False)):
            truths = [hiding(count, 8, seed, in_any_order=is_marked) for count in (2, 3, 5) for seed in (100, 101, 102)]
            marks = MARKS if is_marked else MARKS[:1] * 5
            compare(
                title, [(each, as_poses(each, Path(name, f"{title}{n}.mp4"), marks)) for n, each in enumerate(truths)]
            )
