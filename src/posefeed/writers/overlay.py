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
from posefeed.viz.draw import draw_pose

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
                for number, animals in zip(block.frame_index.tolist(), points, strict=True):
                    picture = reader[number]
                    for pose in animals:
                        picture = draw_pose(picture, pose, tracks.keypoint_names, tracks.skeleton)
                    yield picture
                    bar.advance()

        rate = playback_rate(tracks)
        with (
            VideoReader(index_video(_video_of(tracks))) as reader,
            ProgressBar(path.name, len(tracks), "frames") as bar,
        ):
            write_video(path, pictures(), rate)


def playback_rate(tracks: PoseTracks) -> float:
    """Return the frames per second at which a drawing of `tracks` takes as long as their video."""
    return max(1, index_video(_video_of(tracks)).frames_per_second / tracks.stride)


def _video_of(tracks: PoseTracks) -> Path:
    if tracks.video is None:
        raise InputError("These tracks cannot be drawn, because their video is unknown. Set their `video`.")
    return tracks.video
