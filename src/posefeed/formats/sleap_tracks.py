"""Tracks in a SLEAP file, where they can be proofread."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from posefeed import __version__
from posefeed.core.extras import import_extra
from posefeed.errors import InputError
from posefeed.formats.labels.sleap import SleapPose, find_moved, read_sleap_frames, read_sleap_header
from posefeed.tracks import ONLY_ANIMAL, PoseTracks, animal_names
from posefeed.video.index import index_video

log = logging.getLogger(__name__)

_Frames = dict[int, list[SleapPose]]  # By the frame's number.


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


def read_sleap_tracks(path: Path, identities: bool) -> dict[Path, PoseTracks]:
    """Read each video in the file at `path`. A person's instance replaces the prediction that it corrects.

    With `identities`, each track has its own column. Without, a frame's poses are in any order, and there is a row for
    every frame up to the last with a pose.
    """
    by_video: dict[Path, _Frames] = defaultdict(lambda: defaultdict(list))
    for image, poses in read_sleap_frames(path, with_labels=True):
        if image.frame is None:
            raise InputError(f"{path} holds poses in still images, such as {image}, and not the tracks of a video.")
        if poses or identities:
            by_video[image.path][image.frame] += poses
    if not any(any(frames.values()) for frames in by_video.values()):
        raise InputError(f"{path} holds no instance.")
    arrange = _by_track if identities else _by_place
    return {video: arrange(frames, video, path) for video, frames in by_video.items() if any(frames.values())}


def _by_place(frames: _Frames, _video: Path, path: Path) -> PoseTracks:
    names = animal_names(max(map(len, frames.values())))
    return _as_tracks([dict(enumerate(frames.get(number, []))) for number in range(max(frames) + 1)], names, path)


def _by_track(frames: _Frames, video: Path, path: Path) -> PoseTracks:
    (listed, provenance), used = read_sleap_header(path), {pose.track for own in frames.values() for pose in own}
    names = [name for name in dict.fromkeys(listed) if name in used or "posefeed" in provenance] or [ONLY_ANIMAL]
    rows, left_out = [], 0
    for number, own in sorted(frames.items()):
        if len(names) == 1:
            own = [pose for pose in own if pose.is_placed] or own
        tracks = [pose.track or (names[0] if len(names) == 1 else None) for pose in own]
        if repeated := [name for name in tracks if name and tracks.count(name) > 1]:
            raise InputError(
                f"{path}: frame {number} has several instances that may be {repeated[0]}. Give each its own track "
                "in SLEAP, or with `posefeed track`."
            )
        left_out += tracks.count(None)
        rows.append({names.index(name): pose for pose, name in zip(own, tracks, strict=True) if name})
    if left_out:
        log.warning("%s: %d instances have no track, and are left out.", path, left_out)
    return _as_tracks(rows, names, path).replace(
        frame_index=np.array(sorted(frames)),
        video=find_moved(str(video), [path.absolute().parent, path.absolute().parent.parent]),
        model=provenance.get("model") if "posefeed" in provenance else None,
    )


def _as_tracks(rows: list[dict[int, SleapPose]], names: list[str], path: Path) -> PoseTracks:
    """Each of the `rows` has its poses by the place of their animal among the `names`."""
    skeletons = {id(pose.skeleton): pose.skeleton for row in rows for pose in row.values()}
    if len(skeletons) != 1:
        cause = (
            "animals with different skeletons, which cannot share a table" if skeletons else "no instance in a track"
        )
        raise InputError(f"{path} has {cause}.")
    (skeleton,) = skeletons.values()
    values = np.full((len(rows), len(names), len(skeleton.node_names), 3), np.nan)
    for number, row in enumerate(rows):
        for place, pose in row.items():
            values[number, place] = pose.values
    return PoseTracks(
        keypoints=values[..., :2],
        confidence=values[..., 2],
        frame_index=np.arange(len(rows)),
        keypoint_names=skeleton.node_names,
        individuals=names,
        skeleton=[tuple(edge) for edge in skeleton.edge_names],
    )
