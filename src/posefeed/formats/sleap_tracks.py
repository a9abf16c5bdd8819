"""One video's tracks in a SLEAP file, where they can be proofread."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from posefeed import __version__
from posefeed.core.extras import import_extra
from posefeed.errors import InputError, some_of
from posefeed.formats.labels.sleap import find_moved, read_sleap_frames, read_sleap_header
from posefeed.tracks import ONLY_ANIMAL, PoseTracks
from posefeed.video.index import index_video

log = logging.getLogger(__name__)


def import_sleap_io() -> Any:
    """Return the library, or raise an error that says how to install it."""
    return import_extra("sleap_io", "sleap", "Writing a SLEAP file")


def sleap_skeleton(names: Sequence[str], edges: Sequence[tuple[str, str]]) -> Any:
    """Return sleap-io's skeleton with these keypoint `names` and `edges` between them."""
    return import_sleap_io().Skeleton(list(names), edges=list(map(tuple, edges)), name="posefeed")


def sleap_video(path: Path) -> Any:
    """Return sleap-io's video for the file at `path`, which need not exist."""
    facts: dict[str, Any] = {"type": "MediaVideo", "filename": str(path.absolute())}
    if path.is_file():
        video = index_video(path)
        facts |= {"shape": [video.frame_count, video.height, video.width, 3], "grayscale": False}
    return import_sleap_io().Video(facts["filename"], backend_metadata=facts, open_backend=False)


def predicted_instance(values: np.ndarray, skeleton: Any, track: Any = None) -> Any:
    """Return sleap-io's instance of (K, 3) `values`: x, y and confidence, NaN if absent."""
    scores = np.nan_to_num(values[:, 2])
    return import_sleap_io().PredictedInstance.from_numpy(
        values[:, :2].astype(float), skeleton, point_scores=scores, score=float(scores.mean()), track=track
    )


def write_sleap_tracks(tracks: PoseTracks, video: Path, path: Path) -> None:
    """Write `tracks` to `path`, as predicted instances on the frames of `video`. An empty frame is listed too."""
    sleap = import_sleap_io()
    skeleton, source = sleap_skeleton(tracks.keypoint_names, tracks.skeleton), sleap_video(video)
    identities, frames = [sleap.Track(name) for name in tracks.individuals], []
    for block in tracks.blocks():
        for number, poses in zip(block.frame_index.tolist(), block.table(), strict=True):
            instances = [
                predicted_instance(pose, skeleton, identity)
                for pose, identity in zip(poses, identities, strict=True)
                if np.isfinite(pose[:, 0]).any()
            ]
            frames.append(sleap.LabeledFrame(source, number, instances))
    provenance = {"posefeed": __version__, "model": tracks.model}
    labels = sleap.Labels(frames, [source], [skeleton], identities, provenance=provenance)
    sleap.save_slp(labels, str(path), verbose=False)


def read_sleap_tracks(path: Path) -> PoseTracks:
    """Read the tracks in the file at `path`. A person's instance replaces the prediction that it corrects."""
    frames = sorted(read_sleap_frames(path, with_labels=True), key=lambda frame: frame[0].frame or 0)
    poses, videos = [pose for _, own in frames for pose in own], {image.path for image, _ in frames}
    if not poses:
        raise InputError(f"{path} holds no instance.")
    if len(videos) > 1 or frames[0][0].frame is None:
        raise InputError(f"{path} must hold the tracks of one video, but has {some_of(sorted(videos), 3)}.")
    skeleton = poses[0].skeleton
    if any(pose.skeleton is not skeleton for pose in poses):
        raise InputError(f"{path} has animals with different skeletons, which cannot share a table.")
    (listed, provenance), used = read_sleap_header(path), {pose.track for pose in poses}
    names = [name for name in dict.fromkeys(listed) if name in used or "posefeed" in provenance] or [ONLY_ANIMAL]

    values, left_out = np.full((len(frames), len(names), len(skeleton.node_names), 3), np.nan), 0
    for row, (image, own) in enumerate(frames):
        if len(names) == 1:
            own = [pose for pose in own if pose.is_placed] or own
        tracks = [pose.track or (names[0] if len(names) == 1 else None) for pose in own]
        if repeated := [name for name in tracks if name and tracks.count(name) > 1]:
            raise InputError(
                f"{path}: frame {image.frame} has several instances that may be {repeated[0]}. Give each its own track "
                "in SLEAP, or with `posefeed track`."
            )
        left_out += tracks.count(None)
        for pose, name in zip(own, tracks, strict=True):
            if name:
                values[row, names.index(name)] = pose.values
    if left_out:
        log.warning("%s: %d instances have no track, and are left out.", path, left_out)
    return PoseTracks(
        keypoints=values[..., :2],
        confidence=values[..., 2],
        frame_index=np.array([image.frame for image, _ in frames]),
        keypoint_names=skeleton.node_names,
        individuals=names,
        skeleton=[tuple(edge) for edge in skeleton.edge_names],
        video=find_moved(str(videos.pop()), [path.absolute().parent, path.absolute().parent.parent]),
        model=provenance.get("model") if "posefeed" in provenance else None,
    )
