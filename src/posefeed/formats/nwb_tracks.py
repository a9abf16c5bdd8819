"""Tracks in an NWB file with ndx-pose's types, whoever wrote it. It is read with h5py, and so needs no extra."""

import json
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import h5py
import numpy as np

from posefeed.errors import PosefeedError
from posefeed.formats.listed_poses import Layout, check_frame_number, is_given_name, video_near
from posefeed.formats.pandas_h5 import check_unpacked_size, opened_hdf5, texts_in
from posefeed.formats.sheet import Sheet, is_marked_missing
from posefeed.formats.sheet_header import Column
from posefeed.formats.track_tables import tracks_of
from posefeed.tracks import COORDS_3D, ONLY_ANIMAL, PREDICTION_COORDS, PoseTracks
from posefeed.video.index import frame_times, index_video

_SAME_TIME = 1e-4  # Seconds.
_AROUND_A_NAME = re.compile(r"^PoseEstimation_?|^track=(untracked$)?")
_OWN_DESCRIPTION = re.compile(r"The position of (.+), which is NaN.*", re.DOTALL)  # It has the name as it was given.


class _Series(NamedTuple):
    """One keypoint of one animal, with (N,) `times` in seconds and (N, 3) `values` of x, y, any z, and confidence."""

    individual: str | None
    name: str
    times: np.ndarray
    values: np.ndarray


def parts_of_type(group: h5py.Group, kind: str) -> list[h5py.Group]:
    """Return the parts at any depth of an NWB `group` whose `neurodata_type` is this `kind`."""
    parts: list[h5py.HLObject] = []
    group.visititems(lambda _, part: parts.append(part))
    return [part for part in parts if _text(part, "neurodata_type") == kind]


def read_nwb(path: Path, _layout: Layout) -> dict[Path, PoseTracks]:
    """Read each video in the file at `path`. Each of its `PoseEstimation`s is an animal.

    A file that has 2D and 3D poses gives the 2D ones.
    """
    with opened_hdf5(path, "an NWB file of poses") as file:
        by_video: dict[Path | str, list[h5py.Group]] = defaultdict(list)
        fewest = _dimensions_of(file) or 2
        for animal in parts_of_type(file, "PoseEstimation"):
            if _dimensions_of(animal) == fewest:
                by_video[_video_of(animal, path) or _camera_of(animal)].append(animal)
        if not by_video:
            raise ValueError("it holds none")
        videos = [_tracks(animals, path) for animals in by_video.values()]
    if len(videos) == 1:
        return {videos[0].video or path: videos[0]}
    return {each.video or Path(str(key)): each for key, each in zip(by_video, videos, strict=True)}


def _dimensions_of(group: h5py.Group) -> int | None:
    """Return 2 if a `group` has any 2D poses, or else 3 if it has 3D ones."""
    shapes = {series["data"].shape[1:] for series in parts_of_type(group, "PoseEstimationSeries")}
    return next((count for count in (2, 3) if (count,) in shapes), None)


def _tracks(animals: list[h5py.Group], path: Path) -> PoseTracks:
    # HDF5 sorts the animals by name, which puts animal10 before animal2.
    animals = sorted(animals, key=lambda animal: re.sub(r"\d+", lambda digits: digits[0].zfill(9), animal.name))
    series = [each for animal in animals for each in _series_of(animal, path, is_alone=len(animals) == 1)]
    first, video = animals[0], _video_of(animals[0], path)
    times = np.unique(np.concatenate([each.times for each in series]))
    times = times[np.diff(times, prepend=-np.inf) > _SAME_TIME]
    software = "".join(texts_in(first.get("source_software")))

    # SLEAP leaves out the moments at which it found nothing, and without a rate gives frame numbers as times.
    has_gaps = software == "SLEAP" or any(len(each.times) < len(times) for each in series)
    if "frame_index" in first.parent:
        frames = first.parent["frame_index/data"][:].astype(int)
    elif software == "SLEAP" and not (times % 1).any():
        frames = times.astype(int)
    else:
        frames = _frames_at(times, video, has_gaps=has_gaps, is_from_start=software in ("posefeed", "SLEAP"))
    check_frame_number(frames.max(), path)

    rows = np.arange(frames.max() + 1) if has_gaps else frames
    places = frames if has_gaps else np.arange(len(frames))
    coords = COORDS_3D if _dimensions_of(first) == 3 else PREDICTION_COORDS
    values = np.full((len(rows), len(series), len(coords)), np.nan)
    for number, each in enumerate(series):
        values[places[np.searchsorted(times, each.times, "right") - 1], number] = each.values
    columns: list[Column] = [(each.individual, each.name, coord) for each in series for coord in coords]
    sheet = Sheet(columns, list(map(str, rows)), [str(path)] * len(rows), values.reshape(len(rows), -1))
    tracks = tracks_of(sheet, path, is_ours=False)
    return tracks.replace(
        time=None if has_gaps else times - times[0] * (software != "posefeed"),
        omits_empty_frames=has_gaps,
        is_named=is_given_name(tracks.individuals[0]),
        skeleton=[edge for edge in _edges_of(first) if set(edge) <= set(tracks.keypoint_names)],
        video=video if tracks.dimensions == 2 else None,
        model=_source_of(first).get("model"),
    )


def _frames_at(times: np.ndarray, video: Path | None, *, has_gaps: bool, is_from_start: bool) -> np.ndarray:
    """NWB has times and no frame numbers. `is_from_start` says that its clock begins with the video's first frame."""
    with suppress(OSError, PosefeedError):
        if is_from_start and video and (shown := frame_times(index_video(video))) is not None:
            frames = np.searchsorted(shown, times - _SAME_TIME).clip(max=len(shown) - 1)
            if np.allclose(shown[frames], times, rtol=0, atol=_SAME_TIME):
                return frames
    step = np.median(np.diff(times)) if len(times) > 1 else np.inf
    steps = np.round(np.diff(times) / step).clip(1) if has_gaps else np.ones(len(times) - 1)
    return np.cumsum([round(times[0] / step) if is_from_start else 0, *steps]).astype(int)


def _series_of(animal: h5py.Group, path: Path, *, is_alone: bool) -> list[_Series]:
    individual = _AROUND_A_NAME.sub("", PurePosixPath(animal.name).name) or _source_of(animal).get("individual")
    order, found = _nodes_of(animal), []
    parts = {PurePosixPath(part.name).name: part for part in parts_of_type(animal, "PoseEstimationSeries")}
    for name in sorted(parts, key=lambda name: order.index(name) if name in order else len(order)):
        check_unpacked_size((part := parts[name]).values(), path)
        points = part["data"][:].astype(float)
        confidence = part["confidence"][:] if "confidence" in part else np.nan
        if "timestamps" in part:
            times = part["timestamps"][:]
        else:
            times = part["starting_time"][()] + np.arange(len(points)) / part["starting_time"].attrs["rate"]
        if not (np.isfinite(times).all() and (np.diff(times) > _SAME_TIME).all()):
            raise ValueError(f"the times of {name} do not rise")
        values = np.column_stack([points, np.broadcast_to(confidence, len(points))])
        if np.isnan(values[:, -1]).all():  # There is no confidence, which must not be taken for one of 0.
            values[:, -1] = np.where(is_marked_missing(values) & (points.shape[1] == 2), np.nan, 1)
        found.append(_Series(individual or (None if is_alone else ONLY_ANIMAL), _name_of(part), times, values))
    return found


def _name_of(series: h5py.Group) -> str:
    own = _OWN_DESCRIPTION.fullmatch(_text(series, "description"))
    return own[1] if own else PurePosixPath(series.name).name


def _skeleton_of(animal: h5py.Group) -> h5py.Group:
    """Before ndx-pose 0.2, the nodes and the edges were the `PoseEstimation`'s own."""
    return next((part for part in animal.values() if part and _text(part, "neurodata_type") == "Skeleton"), animal)


def _nodes_of(animal: h5py.Group) -> list[str]:
    return texts_in(_skeleton_of(animal).get("nodes"))


def _edges_of(animal: h5py.Group) -> list[tuple[str, str]]:
    names = [_name_of(animal[node]) if node in animal else node for node in _nodes_of(animal)]
    return [(names[start], names[end]) for start, end in _skeleton_of(animal).get("edges", []) if names]


def _video_of(animal: h5py.Group, path: Path) -> Path | None:
    stored = texts_in(animal.get("source_video/external_file")) or texts_in(animal.get("original_videos"))
    return video_near(path, (stored or _source_of(animal).get("videos") or [""])[0])


def _camera_of(animal: h5py.Group) -> str:
    """Return a name that the animals of one video share, if they do not name that video."""
    devices = [name for name, part in animal.items() if part and _text(part, "neurodata_type") == "Device"]
    links = [getattr(animal.get(name, getlink=True), "path", name) for name in devices]
    return "_".join(PurePosixPath(name).name for name in [animal.parent.name, *links])


def _source_of(animal: h5py.Group) -> dict[str, Any]:
    """posefeed ends its description with JSON that names the videos and the model."""
    _, _, source = "".join(texts_in(animal.get("description"))).partition("What is known of their source: ")
    return json.loads(source or "{}")


def _text(part: h5py.HLObject, attribute: str) -> str:
    value = part.attrs.get(attribute, "")
    return value.decode() if isinstance(value, bytes) else str(value)
