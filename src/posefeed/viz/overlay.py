"""A video with its predictions drawn on."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from posefeed.core.console import ProgressBar
from posefeed.formats.keypoint_csv import read_blocks
from posefeed.video.index import VideoIndex
from posefeed.video.reader import VideoReader
from posefeed.video.writer import write_video
from posefeed.viz.draw import draw_pose


def write_overlay(
    path: Path,
    video: VideoIndex,
    predictions: Path,
    frames: range,
    names: Sequence[str],
    skeleton: Sequence[tuple[str, str]],
    min_confidence: float,
) -> None:
    """Draw from the CSV itself, so that the overlay shows what was written. It holds these frames."""

    def pictures() -> Iterator[np.ndarray]:
        for numbers, values in read_blocks([predictions]):
            points = np.where(values[:, 0, :, 2:] >= min_confidence, values[:, 0, :, :2], np.nan)
            for number, pose in zip(numbers.tolist(), points, strict=True):
                yield draw_pose(reader[number], pose, names, skeleton)
                bar.advance()

    with VideoReader(video) as reader, ProgressBar(path.name, len(frames), "frames") as bar:
        write_video(path, pictures(), max(1, video.frames_per_second / frames.step))
