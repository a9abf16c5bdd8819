"""A video with its tracks and its frames' numbers drawn on."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from posefeed.core.console import ProgressBar
from posefeed.errors import InputError
from posefeed.tracks import PoseTracks
from posefeed.video.container import open_video
from posefeed.video.index import VideoIndex, frame_times, index_video
from posefeed.video.reader import VideoReader
from posefeed.video.stacks import stack_type
from posefeed.video.writer import write_video
from posefeed.viz.draw import draw_frame_number, draw_name, draw_pose, keypoint_colours

OVERLAY_SUFFIX = "_overlay.mp4"


@dataclass
class OverlayWriter:
    """A `Writer` of `<video>_overlay.mp4`.

    Attributes:
        min_confidence: Points with less confidence are not drawn.
    """

    min_confidence: Annotated[float, Field(ge=0, le=1)] = 0.3
    suffix = OVERLAY_SUFFIX

    def write(self, tracks: PoseTracks, path: Path) -> None:
        """Draw `tracks` on their frames of their video, and encode those to `path`."""

        def pictures() -> Iterator[np.ndarray]:
            for block in tracks.blocks():
                points = np.where(block.confidence[..., None] >= self.min_confidence, block.keypoints, np.nan)
                for row, number in enumerate(block.frame_index.tolist()):
                    picture = _with_animals(reader[number].copy(), points[row], tracks)
                    if block.unique_points is not None:
                        parts = block.unique_points[row]
                        seen = np.where(parts[:, 2:] >= self.min_confidence, parts[:, :2], np.nan)
                        picture = draw_pose(picture, seen, tracks.unique_parts, colour=(255, 255, 255))
                    draw_frame_number(picture, number)
                    yield picture
                    bar.advance()

        video, times = index_video(_video_of(tracks)), playback_times(tracks)
        with VideoReader(video) as reader, ProgressBar(path.name, len(times) - 1, "frames") as bar:
            write_video(path, pictures(), times, pixel_aspect=_pixel_aspect(video))


def _with_animals(picture: np.ndarray, animals: np.ndarray, tracks: PoseTracks) -> np.ndarray:
    """One animal has a colour for each keypoint. Several have a colour each, and their names."""
    if len(animals) == 1:
        return draw_pose(picture, animals[0], tracks.keypoint_names, tracks.skeleton)
    for pose, name, colour in zip(animals, tracks.individuals, keypoint_colours(len(animals)), strict=True):
        if np.isfinite(pose).any():
            picture = draw_pose(picture, pose, tracks.keypoint_names, tracks.skeleton, colour)
            draw_name(picture, name, pose, colour)
    return picture


def playback_times(tracks: PoseTracks) -> np.ndarray:
    """Return (T + 1,) seconds: when their video shows each frame of `tracks`, and when the last of those ends."""
    video = index_video(_video_of(tracks))
    frames, times = np.concatenate([block.frame_index for block in tracks.blocks()]), frame_times(video)
    if times is None or not times[-1]:
        return np.append(frames, frames[-1] + tracks.stride) / video.frames_per_second
    return np.append(times[frames], times[frames[-1]] + tracks.stride * times[-1] / (len(times) - 1))


def _pixel_aspect(video: VideoIndex) -> Fraction | None:
    """Return a pixel's width over its height, once the frame is turned upright, if the file gives that."""
    if stack_type(video.path):
        return None
    container, stream = open_video(video.path)
    with container:
        aspect = stream.sample_aspect_ratio
    return 1 / aspect if aspect and video.transposed else aspect


def _video_of(tracks: PoseTracks) -> Path:
    if tracks.video is None:
        raise InputError("These tracks cannot be drawn, because their video is unknown. Set their `video`.")
    return tracks.video
