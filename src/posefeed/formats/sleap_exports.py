"""Tracks in the two formats that SLEAP exports for analysis: an H5 of arrays, and a CSV with a row for each pose."""

import json
import re
from array import array
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from posefeed.errors import InputError
from posefeed.formats.listed_poses import (
    NO_TRACK,
    Layout,
    ListedPoses,
    ListedTracks,
    check_frame_number,
    pose_table,
    video_near,
)
from posefeed.formats.pandas_h5 import check_unpacked_size, opened_hdf5, texts_in
from posefeed.formats.text import Table
from posefeed.tracks import PoseTracks

_AXES = ("frame", "track", "node", "xy")
_FOR_MATLAB = ("track", "xy", "node", "frame")
_UNTRANSPOSED = ("frame", "node", "xy", "track")


def read_sleap_analysis(path: Path, layout: Layout) -> dict[Path, PoseTracks]:
    """Read the analysis H5 at `path`, whatever the order of its axes."""
    with opened_hdf5(path, "SLEAP's analysis H5") as file:
        check_unpacked_size(file.values(), path)
        usual = _FOR_MATLAB if file.attrs.get("transpose", True) else _UNTRANSPOSED
        axes = json.loads(file["tracks"].attrs.get("dims", "null")) or usual
        points = file["tracks"][:].transpose([axes.index(axis) for axis in _AXES])
        scores = np.full(points.shape[:3], np.nan)
        if "point_scores" in file:
            own = json.loads(file["point_scores"].attrs.get("dims", "null")) or [each for each in axes if each != "xy"]
            scores = file["point_scores"][:].transpose([own.index(axis) for axis in _AXES[:3]])
        names, tracks = texts_in(file["node_names"]), texts_in(file["track_names"])
        if points.shape[1:] != (len(tracks) or points.shape[1], len(names), 2):
            raise ValueError("its names do not fit its points")
        is_there = np.isfinite(points).any(axis=(2, 3))
        frames, places = np.nonzero(is_there)
        ends, (video, *_) = texts_in(file.get("edge_names")), [*texts_in(file.get("video_path")), ""]
        listed = ListedPoses(
            path=path,
            poses=pose_table(np.stack(np.broadcast_arrays(frames, places if tracks else NO_TRACK, 0, 0), axis=1)),
            values=np.dstack([points[is_there], scores[is_there]]).astype(float),
            keypoint_names=names,
            track_names=tracks,
            frame_count=len(points),
            skeleton=list(zip(ends[::2], ends[1::2], strict=True)),
            video=video_near(path, video),
        )
    return {listed.video or path: ListedTracks(listed, layout)}


def read_sleap_csv(path: Path, layout: Layout) -> dict[Path, PoseTracks]:
    """Read each video in the analysis CSV at `path`. A pose without a score was placed by a person."""
    table = Table(path, "prediction file", lambda cells: "frame_idx" in cells, "expected a column frame_idx")
    rows = table.rows()
    _, header = next(rows)
    titles = [re.sub(r"[^.]*$", lambda ending: ending[0].lower(), title) for title in header]
    names = [title.removesuffix(".x") for title in titles if title.endswith(".x")]
    for name in (name for name in names if f"{name}.y" not in titles):
        raise InputError(f"{path} needs both an x and a y column for {name!r}.")
    wanted = ["frame_idx", *(f"{name}.{part}" for name in names for part in ("x", "y", "score"))]
    present = [at for at, title in enumerate(wanted) if title in titles]
    positions = [titles.index(wanted[at]) for at in present]

    videos: dict[str, tuple[list[str], array[float]]] = defaultdict(lambda: ([], array("d")))
    for line, cells in rows:
        try:
            numbers = table.numbers(cells, positions, header)
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
        check_frame_number(numbers[0], f"{path}, line {line}")
        named = dict(zip(titles, cells, strict=False))
        tracks, values = videos[named.get("video_path", "")]
        tracks.append(named.get("track", ""))
        values.extend(numbers)
    if not videos:
        raise InputError(f"{path} has no rows.")

    found: dict[Path, PoseTracks] = {}
    for stored, (tracks, values) in videos.items():
        rows_of_video = np.full((len(tracks), len(wanted)), np.nan)
        rows_of_video[:, present] = np.reshape(values, (len(tracks), -1))
        listed = _listed(rows_of_video, tracks, names, path, video_near(path, stored))
        found[listed.video or path] = ListedTracks(listed, layout)
    return found


def _listed(rows: np.ndarray, tracks: list[str], names: list[str], path: Path, video: Path | None) -> ListedPoses:
    """Each of the `rows` is a frame number, and x, y and score of each keypoint. `tracks` has its track's name."""
    places, track_names = pd.factorize(pd.Series([track or None for track in tracks]))
    values = rows[:, 1:].reshape(len(rows), len(names), 3)
    is_placed = np.isnan(values[..., 2]).all(axis=1)
    return ListedPoses(
        path=path,
        poses=pose_table(np.stack(np.broadcast_arrays(rows[:, 0], places, is_placed, 0), axis=1)),
        values=values,
        keypoint_names=names,
        track_names=list(track_names),
        video=video,
    )
