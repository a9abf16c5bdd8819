"""A video with its tracks drawn on."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from posefeed.core.console import ProgressBar
from posefeed.errors import InputError
from posefeed.tracks import PoseTracks
from posefeed.video.index import index_video
from posefeed.video.reader import VideoReader
from posefeed.video.writer import write_video
from posefeed.viz.draw import draw_name, draw_pose, keypoint_colours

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
                    picture = _with_animals(reader[number], points[row], tracks)
                    if block.unique_points is not None:
                        parts = block.unique_points[row]
                        seen = np.where(parts[:, 2:] >= self.min_confidence, parts[:, :2], np.nan)
                        picture = draw_pose(picture, seen, tracks.unique_parts, colour=(255, 255, 255))
                    yield picture
                    bar.advance()

        rate = playback_rate(tracks)
        with (
            VideoReader(index_video(_video_of(tracks))) as reader,
            ProgressBar(path.name, len(tracks), "frames") as bar,
        ):
            write_video(path, pictures(), rate)


def _with_animals(picture: np.ndarray, animals: np.ndarray, tracks: PoseTracks) -> np.ndarray:
    """One animal has a colour for each keypoint. Several have a colour each, and their names."""
    if len(animals) == 1:
        return draw_pose(picture, animals[0], tracks.keypoint_names, tracks.skeleton)
    for pose, name, colour in zip(animals, tracks.individuals, keypoint_colours(len(animals)), strict=True):
        if np.isfinite(pose).any():
            picture = draw_pose(picture, pose, tracks.keypoint_names, tracks.skeleton, colour)
            draw_name(picture, name, pose, colour)
    return picture


def playback_rate(tracks: PoseTracks) -> float:
    """Return the frames per second at which a drawing of `tracks` takes as long as their video."""
    return max(1, index_video(_video_of(tracks)).frames_per_second / tracks.stride)


def _video_of(tracks: PoseTracks) -> Path:
    if tracks.video is None:
        raise InputError("These tracks cannot be drawn, because their video is unknown. Set their `video`.")
    return tracks.video
