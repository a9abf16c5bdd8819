"""Turning `PrepareDALI`'s `filenames` and `bbox_df` into checked sources, `[view][session]`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from posefeed.core.files import StrPath, existing_file
from posefeed.errors import InputError, some_of
from posefeed.formats.boxes import boxes_from_dataframe, read_boxes
from posefeed.formats.limits import MAX_REACH
from posefeed.geometry.boxes import whole_pixels
from posefeed.pipelines.clips import Source
from posefeed.video.index import VideoIndex, index_video

Video = StrPath | VideoIndex
Filenames = Sequence[Video] | Sequence[Sequence[Video]]
Boxes = pd.DataFrame | StrPath | None
NestedBoxes = Boxes | Sequence[Boxes] | Sequence[Sequence[Boxes]]


def gather_sources(filenames: Filenames, bbox_df: NestedBoxes) -> list[list[Source]]:
    """Index and check the videos, and return them with their boxes as `[view][session]`.

    Args:
        filenames: Paths or indexes of videos, as a flat list or as `filenames[view][session]`.
        bbox_df: A table, a box file or None for each video, nested in the same way.
    """
    entries: list[Any] = [filenames] if _is_single(filenames) else list(filenames)
    by_view = any(not _is_single(entry) for entry in entries)
    if by_view and any(map(_is_single, entries)):
        raise InputError("filenames mixes paths and lists. Give a flat list of videos, or filenames[view][session].")
    given = [list(view) for view in (entries if by_view else [entries])]
    views = [[_video_file(video) for video in view] for view in given]
    if len({len(view) for view in views}) > 1:
        counts = "; ".join(f"view {i} has {len(view)} ({some_of(view)})" for i, view in enumerate(views))
        raise InputError(f"Every view needs the same number of sessions, but {counts}.")
    if not views[0]:
        raise InputError("filenames holds no video.")

    videos = [[video if isinstance(video, VideoIndex) else index_video(video) for video in view] for view in given]
    for session, together in enumerate(zip(*videos, strict=True)):
        if len({video.frame_count for video in together}) > 1:
            counts = ", ".join(f"{video.path} has {video.frame_count}" for video in together)
            raise InputError(f"The views of session {session} differ in their number of frames: {counts}.")
    boxes = _nest(bbox_df, len(views), len(views[0]))
    return [list(map(_source, *pair)) for pair in zip(videos, boxes, strict=True)]


def _is_single(value: object) -> bool:
    return isinstance(value, str | bytes | pd.DataFrame | Mapping) or not isinstance(value, Iterable)


def _video_file(name: object) -> Path:
    if isinstance(name, VideoIndex):
        return name.path
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"filenames holds {name!r}, which is not a path.")
    return existing_file(name, "video")


def _nest(bbox_df: Any, views: int, sessions: int) -> list[list[Boxes]]:
    """`bbox_df` as `[view][session]`. A level of length one may be left out."""
    if bbox_df is None:
        return [[None] * sessions] * views
    entries = [bbox_df] if _is_single(bbox_df) else list(bbox_df)
    if views == 1 and all(map(_is_single, entries)):
        entries = [entries]
    nested = [[entry] if _is_single(entry) else list(entry) for entry in entries]
    if [len(view) for view in nested] != [sessions] * views:
        raise InputError(
            f"bbox_df must nest as filenames does, with one table per video: {views} view(s) of {sessions} video(s). "
            f"It has {len(nested)} view(s), of {some_of(map(len, nested))} table(s)."
        )
    return nested


def _source(video: VideoIndex, table: Boxes) -> Source:
    if table is None:
        return Source(video)
    if not isinstance(table, pd.DataFrame | str | os.PathLike):
        raise InputError(f"bbox_df for {video.path} is a {type(table).__name__}, but must be a DataFrame or a path.")
    name = f"bbox_df for {video.path}" if isinstance(table, pd.DataFrame) else str(table)
    boxes = boxes_from_dataframe(table, name) if isinstance(table, pd.DataFrame) else read_boxes(table)
    if len(boxes) != video.frame_count:
        raise InputError(
            f"{name} has {len(boxes)} rows, but {video.path.name} has {video.frame_count} frames. "
            "Give one row per frame, blank where there is no box."
        )
    too_large = np.flatnonzero((np.abs(boxes) > MAX_REACH * max(video.height, video.width)).any(axis=1))
    if len(too_large):
        raise InputError(
            f"{name}, row {some_of(too_large)}: the box reaches over {MAX_REACH} times as far as the "
            f"{video.width}x{video.height} frame. Boxes are in source pixels."
        )
    return Source(video, whole_pixels(boxes).astype(np.float32))
