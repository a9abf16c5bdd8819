"""Pictures of single moments of some tracks, in their video."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from posefeed.errors import InputError, PosefeedError
from posefeed.formats.records import Record
from posefeed.geometry.boxes import boxes_around
from posefeed.tracks import PoseTracks, joined
from posefeed.video.index import VideoIndex, index_video
from posefeed.viz.draw import draw_pose, keypoint_colours

_SIDE = 640
_RING = 20  # Pixels of the picture.


def checked_video(video: Path, record: Record, last_frame: int) -> VideoIndex:
    """Return the index of the `video` of tracks with this `record`, or raise `InputError` with why it is not theirs."""
    if not video.is_file():
        raise InputError(f"no video called {video.name} was found. video=FILE names it")
    problem = "cannot be read"
    with suppress(PosefeedError, OSError):
        index = index_video(video)
        is_another = record.video and record.video.sampled_xxh3 and not record.video.has_contents_of(video)
        problem = "is not the video that was predicted" if is_another else "is shorter than the tracks"
        if not is_another and last_frame < index.frame_count:
            return index
    raise InputError(f"{video.name} {problem}")


def rows_at(tracks: PoseTracks, *, rows: Collection[int] = (), frames: Collection[int] = ()) -> dict[int, PoseTracks]:
    """Return those of the `tracks`' `rows`, or else of their `frames`, that they have, each as tracks of one row."""
    found, start = {}, 0
    for block in tracks.blocks() if rows or frames else ():
        numbers = block.frame_index if frames else start + np.arange(len(block))
        for row in np.flatnonzero(np.isin(numbers, [*rows, *frames])).tolist():
            found[int(numbers[row])] = joined([block.rows(slice(row, row + 1))])  # Joining copies it.
        start += len(block)
    return found


def drawn(image: np.ndarray, row: PoseTracks, animals: Collection[int], marked: int | None = None) -> Image.Image:
    """Return the part of an (H, W, 3) `image` that has some `animals` of the tracks of one `row`, with all drawn on it.

    The keypoint with the number `marked` gets a ring.
    """
    poses, whole = row.keypoints[0], np.array(image.shape[1::-1])
    x, y, side, _ = boxes_around(poses[list(animals)].reshape(-1, 2), margin=0.4, minimum=whole.max() / 3)
    size = np.minimum(np.nan_to_num(side, nan=np.inf), whole).astype(int).clip(1)
    corner = np.clip(np.nan_to_num([x, y]), 0, whole - size).astype(int)
    shown = np.maximum(size * _SIDE // size.max(), 1)
    part = Image.fromarray(image).crop((*corner, *(corner + size)))
    canvas, poses = (
        np.array(part.resize(shown.tolist(), Image.Resampling.BILINEAR)),
        (poses - corner + 0.5) * shown / size - 0.5,
    )
    colours: Any = keypoint_colours(len(poses)) if len(poses) > 1 else [None]
    for pose, colour in zip(poses, colours, strict=True):
        if np.isfinite(pose).any():
            canvas = draw_pose(canvas, pose, row.keypoint_names, row.skeleton, colour)
    picture = Image.fromarray(canvas)
    for point in poses[list(animals), marked] if marked is not None else ():
        for ink, radius, width in (("white", _RING + 2, 8), ("red", _RING, 4)):
            ImageDraw.Draw(picture).circle(point.clip(0, shown).tolist(), radius, outline=ink, width=width)
    return picture
