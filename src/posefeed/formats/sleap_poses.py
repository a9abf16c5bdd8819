"""The poses in a SLEAP file, frame by frame and without their identities."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from posefeed.errors import InputError
from posefeed.formats.labels.sleap import SleapPose, read_sleap_predictions
from posefeed.tracks import PoseTracks, animal_names


def read_sleap_poses(path: Path) -> dict[Path, PoseTracks]:
    """Return the poses of each video in the file at `path`, with a row for every frame up to the last with a pose."""
    by_video: dict[Path, dict[int, list[SleapPose]]] = defaultdict(lambda: defaultdict(list))
    for pose in read_sleap_predictions(path, with_labels=True):
        if pose.image.frame is None:
            raise InputError(f"{path} holds poses in still images, such as {pose.image}. Tracking needs a video's.")
        by_video[pose.image.path][pose.image.frame].append(pose)
    if not by_video:
        raise InputError(f"{path} holds no instance.")
    return {video: _as_tracks(frames, path) for video, frames in by_video.items()}


def _as_tracks(frames: dict[int, list[SleapPose]], path: Path) -> PoseTracks:
    skeleton, most = next(iter(frames.values()))[0].skeleton, max(map(len, frames.values()))
    values = np.full((max(frames) + 1, most, len(skeleton.node_names), 3), np.nan)
    for number, poses in frames.items():
        if any(pose.skeleton is not skeleton for pose in poses):
            raise InputError(f"{path} has animals with different skeletons, which cannot share a table.")
        values[number, : len(poses)] = [pose.values for pose in poses]
    return PoseTracks(
        keypoints=values[..., :2],
        confidence=values[..., 2],
        frame_index=np.arange(len(values)),
        keypoint_names=skeleton.node_names,
        individuals=animal_names(most),
        skeleton=[tuple(edge) for edge in skeleton.edge_names],
    )
