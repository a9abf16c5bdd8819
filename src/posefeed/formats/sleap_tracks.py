"""Tracks in a SLEAP file, where they can be proofread."""

from collections import defaultdict
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from posefeed.core.extras import import_extra
from posefeed.errors import InputError
from posefeed.formats.labels.sleap import SleapFrame, is_placed, sleap_frames
from posefeed.formats.listed_poses import (
    MAX_FRAMES,
    NO_TRACK,
    Layout,
    ListedPoses,
    ListedTracks,
    check_frame_number,
    pose_table,
    video_near,
)
from posefeed.formats.pandas_h5 import reading_as
from posefeed.tracks import PoseTracks
from posefeed.video.index import index_video


class _Header(NamedTuple):
    skeletons: list[Any]
    tracks: list[Any]
    provenance: dict[str, Any]

    @property
    def is_ours(self) -> bool:
        return "posefeed" in self.provenance


def import_sleap_io() -> Any:
    """Return the library, or raise an error that says how to install it."""
    return import_extra("sleap_io", "sleap", "Writing a SLEAP file")


def sleap_skeleton(names: Sequence[str], edges: Sequence[tuple[str, str]]) -> Any:
    """Return sleap-io's skeleton with these keypoint `names` and `edges` between them."""
    return import_sleap_io().Skeleton(list(names), edges=list(map(tuple, edges)), name="posefeed")


def sleap_video(path: Path) -> Any:
    """Return sleap-io's video for the file at `path`, which need not exist."""
    facts: dict[str, Any] = {"type": "MediaVideo", "filename": str(path.absolute() if path.is_file() else path)}
    if path.is_file():
        video = index_video(path)
        facts |= {"shape": [video.frame_count, video.height, video.width, 3], "grayscale": False}
    return import_sleap_io().Video(facts["filename"], backend_metadata=facts, open_backend=False)


def predicted_instance(values: np.ndarray, skeleton: Any) -> Any:
    """Return sleap-io's instance of (K, 3) `values`: x, y and confidence, NaN if absent."""
    scores = np.nan_to_num(values[:, 2])
    return import_sleap_io().PredictedInstance.from_numpy(
        values[:, :2].astype(float), skeleton, point_scores=scores, score=float(scores.mean())
    )


def read_sleap_tracks(path: Path, layout: Layout) -> dict[Path, PoseTracks]:
    """Read each video that has frames in the file at `path`, with its poses in this `layout`."""
    by_video: dict[Path, list[SleapFrame]] = defaultdict(list)
    for frame in sleap_frames(path):
        check_frame_number(frame[1], path)
        by_video[_video_path(frame[0], path)].append(frame)
    if not by_video:
        raise InputError(f"{path} holds no instance.")
    with reading_as(path, "a SLEAP file"):
        slp, name = import_module("sleap_io.io.slp"), str(path)
        header = _Header(
            slp.read_skeletons(name), slp.read_tracks(name), slp.read_provenance(name, slp.read_metadata(name))
        )
        listed = {video: _listed(frames, video, header, path) for video, frames in by_video.items()}
    if layout != "predictions":
        for image in (each.images[0] for each in listed.values() if each.images):
            raise InputError(f"{path} holds poses in still images, such as {image}, and not the tracks of a video.")
        listed = {video: each for video, each in listed.items() if len(each.poses)} or listed
    return {video: ListedTracks(each, layout) for video, each in listed.items()}


def _video_path(video: dict[str, Any], path: Path) -> Path:
    """The videos that share a file, as those in a package do, get their dataset's name after a `#`."""
    stored = video["filename"][0] if isinstance(video["filename"], list) else video["filename"]
    file = path if stored == "." else video_near(path, stored) or path
    is_packaged = file.suffix == ".slp" and video.get("dataset")
    return Path(f"{file}#{video['dataset'].partition('/')[0]}") if is_packaged else file


def _listed(frames: list[SleapFrame], video: Path, header: _Header, path: Path) -> ListedPoses:
    animals, facts = [(number, animal) for _, number, own in frames for animal in own], frames[0][0]
    skeletons = list({id(animal.skeleton): animal.skeleton for _, animal in animals}.values()) or header.skeletons[:1]
    if len(skeletons) != 1:
        raise InputError(f"{path} has animals with different skeletons, which cannot share a table.")
    tracks = [_track_of(animal) for _, animal in animals]
    names, place_of = _places(tracks, header)
    mended = {id(animal.from_predicted) for _, animal in animals if is_placed(animal)}
    rows = [
        (number, place_of.get(id(track), NO_TRACK), is_placed(animal), id(animal) in mended)
        for (number, animal), track in zip(animals, tracks, strict=True)
    ]
    images = facts.get("filenames") or facts["filename"]
    return ListedPoses(
        path=path,
        poses=pose_table(rows),
        values=np.array([_values_of(animal) for _, animal in animals]).reshape(len(rows), len(skeletons[0]), 3),
        keypoint_names=skeletons[0].node_names,
        track_names=names,
        frames=_own_frames(frames, header) if header.is_ours else None,
        frame_count=len(images) if isinstance(images, list) else (facts.get("shape") or [0])[0],
        skeleton=[tuple(edge) for edge in skeletons[0].edge_names],
        video=None if isinstance(images, list) or video.suffix.startswith(".slp") else video,
        model=header.provenance.get("model") if header.is_ours else None,
        images=images if isinstance(images, list) else (),
    )


def _places(tracks: list[Any], header: _Header) -> tuple[list[str], dict[int, int]]:
    """Return the names of a video's `tracks` in the file's order, and each one's place by its `id`."""
    free: dict[str, list[int]] = defaultdict(list)  # Several tracks may have one name.
    for number, track in enumerate(header.tracks):
        free[track.name].append(number)
    numbers = {key: free[track.name].pop(0) for key, track in {id(each): each for each in tracks if each}.items()}
    # In posefeed's own file, even an animal that is never found keeps its columns.
    kept = list(range(len(header.tracks))) if header.is_ours else sorted(numbers.values())
    return [header.tracks[number].name for number in kept], {key: kept.index(own) for key, own in numbers.items()}


def _own_frames(frames: list[SleapFrame], header: _Header) -> list[int]:
    """posefeed may have predicted only some frames. It lists the empty ones too, but SLEAP drops those as it saves."""
    predicted = range(MAX_FRAMES)[slice(*header.provenance.get("frames", [0]))]
    return sorted({*predicted, *(number for _, number, _ in frames)})


def _track_of(animal: Any) -> Any:
    """A correction that has no track of its own stays in that of the prediction that it was made from."""
    return animal.track or (animal.from_predicted and animal.from_predicted.track)


def _values_of(animal: Any) -> np.ndarray:
    return np.insert(animal.numpy(), 2, 1, axis=1) if is_placed(animal) else animal.numpy(scores=True)
