"""A project of several animals: small frames of two darts, and a feeder that belongs to neither."""

import cv2
import numpy as np

from posefeed.tracks import PoseTracks
from tests.marked_videos import write_frames

NAMES, COLOURS = ["head", "middle", "tail"], [(255, 40, 40), (40, 255, 40), (60, 60, 255)]
SIZE, FEEDER = (80, 112), np.array([100.0, 10.0])
MULTI = "model=multi_animal", "image_side=32", "detection.channels=8"


def dart(centre, angle):
    return np.asarray(centre) + np.outer([7, 0, -7], [np.cos(angle), np.sin(angle)])


def render(poses):
    image = np.full((*SIZE, 3), 30, np.uint8)
    cv2.circle(image, (16 * FEEDER).astype(int).tolist(), 64, (255, 255, 255), -1, cv2.LINE_AA, 4)
    for pose in poses:
        for point, colour in zip(pose, COLOURS, strict=True):
            if np.isfinite(point).all():
                cv2.circle(image, (16 * point).round().astype(int).tolist(), 56, colour, -1, cv2.LINE_AA, 4)
    return image


def labelled_poses(count=60):
    random, poses = np.random.default_rng(0), []
    while len(poses) < count:
        centres = random.uniform((12, 22), (100, 68), (2, 2))
        if np.linalg.norm(centres[0] - centres[1]) > 14:
            poses.append([dart(centre, random.uniform(0, 2 * np.pi)) for centre in centres])
    return np.array(poses)


def video_poses():
    """Two pass each other, and one leaves. Then the arena is empty."""
    poses = np.array([[dart((14 + 2 * t, 32), 0), dart((98 - 2 * t, 54), np.pi)] for t in range(40)], dtype=float)
    poses[28:, 1], poses[36:] = np.nan, np.nan
    return poses


def write_darts(root):
    poses = labelled_poses()
    (root / "labeled-data/day").mkdir(parents=True)
    paths = [f"labeled-data/day/img{10 * number:03}.png" for number in range(len(poses))]
    for path, own in zip(paths, poses, strict=True):
        cv2.imwrite(str(root / path), render(own)[..., ::-1])
    poses[::6, 0, 1] = np.nan  # The anchor is left blank.
    table = PoseTracks(
        keypoints=poses,
        confidence=np.ones(poses.shape[:-1]),
        frame_index=np.array(paths),
        keypoint_names=NAMES,
        individuals=["ann", "bob"],
        unique_parts=["feeder"],
        unique_points=np.tile([*FEEDER, 1], (len(poses), 1, 1)),
    ).to_dataframe()
    table.drop(columns="likelihood", level="coords").to_csv(root / "CollectedData.csv")
    frames = list(map(render, video_poses()))
    write_frames(root / "clip.mp4", frames, codec="libx264", options={"crf": "4"}, pix_fmt="yuv444p")
    return root
