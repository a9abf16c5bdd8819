"""A video with its predictions drawn on."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from posefeed.console import ProgressBar
from posefeed.formats.table import from_text_cell
from posefeed.video.index import VideoIndex
from posefeed.video.reader import VideoReader
from posefeed.video.writer import write_video
from posefeed.viz.draw import draw_pose


def write_overlay(
    path: Path, video: VideoIndex, predictions: Path, skeleton: Sequence[tuple[str, str]], min_confidence: float
) -> None:
    """Draw from the CSV itself, so that the overlay shows what was written."""

    def frames() -> Iterator[np.ndarray]:
        rows = csv.reader(file)
        _, bodyparts, _ = next(rows), next(rows), next(rows)
        names = [from_text_cell(name) for name in bodyparts[1::3]]
        for number, *cells in rows:
            values = np.array([cell or "nan" for cell in cells], dtype=float).reshape(-1, 3)
            points = np.where(values[:, 2:] >= min_confidence, values[:, :2], np.nan)
            yield draw_pose(reader[int(number)], points, names, skeleton)
            bar.advance()

    with (
        predictions.open(encoding="utf-8", newline="") as file,
        VideoReader(video) as reader,
        ProgressBar(path.name, video.frame_count, "frames") as bar,
    ):
        write_video(path, frames(), video.frames_per_second)
