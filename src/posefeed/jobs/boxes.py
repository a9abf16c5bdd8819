"""From a first model's predictions to the boxes that a second one zooms in on, a block of frames at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from posefeed.errors import InputError, some_of
from posefeed.formats.tracks import open_tracks
from posefeed.geometry.boxes import BoxRule
from posefeed.tracks import BLOCK_FRAMES


@dataclass(frozen=True)
class BoxMaker:
    """Makes a steady box for every frame. Boxes are (frames, 4) as x, y, h, w in source pixels.

    A running median drops stray points. Frames with no point get boxes between those before and after, and a running
    mean then smooths the boxes.

    Attributes:
        rule: How a box is made around one frame's points.
        smoothing: The number of frames on each side that the median and the mean take in.
        min_confidence: Points below it are not used.
    """

    rule: BoxRule
    smoothing: int = 2
    min_confidence: float = 0.1

    def from_blocks(self, blocks: Iterable[np.ndarray], source: object) -> np.ndarray:
        """Return all the boxes that `stream` yields for these `blocks` of this `source`."""
        return np.concatenate(list(self.stream(blocks, source)))

    def stream(self, blocks: Iterable[np.ndarray], source: object) -> Iterator[np.ndarray]:
        """Yield consecutive blocks of boxes, in memory that does not grow with the number of frames.

        Args:
            blocks: Consecutive (frames, K, 3) values: x and y in source pixels, and confidence.
            source: Where the points come from, for the error if none is confident.
        """
        confident = (np.where(block[..., 2:] >= self.min_confidence, block[..., :2], np.nan) for block in blocks)
        boxes = _without_gaps(map(self.rule.around, _running("median", confident, self.smoothing)))
        if (first := next(boxes, None)) is None:
            raise InputError(
                f"{source}: no point has a confidence of {self.min_confidence:g}, so there is nothing to make boxes "
                "from. Train the first model for longer, or lower boxes.min_confidence."
            )
        yield from _running("mean", chain([first], boxes), self.smoothing)


def points_of_every_frame(table: Path, keypoints: list[str] | None) -> Iterator[np.ndarray]:
    """Yield the blocks that `BoxMaker.stream` takes.

    Args:
        table: A file with one animal's predictions for a whole video.
        keypoints: The names of the points wanted. None takes all.
    """
    tracks, count = open_tracks(table), 0
    if len(tracks.individuals) > 1:
        raise InputError(f"{table} holds {len(tracks.individuals)} individuals. Save each in a file of its own.")
    if unknown := set(keypoints or ()) - set(names := tracks.keypoint_names):
        raise InputError(f"{table} has no keypoint {some_of(sorted(unknown))}. It has {some_of(names, 40)}.")
    for block in tracks.blocks():
        if not np.array_equal(block.frame_index, np.arange(count, count + len(block))):
            raise InputError(f"{table} does not have a row for every frame from 0 on, as a box file must.")
        count += len(block)
        yield block.table(keypoints or names)[:, 0]


def _running(statistic: Literal["median", "mean"], blocks: Iterable[np.ndarray], reach: int) -> Iterator[np.ndarray]:
    """Yield the `statistic` of each frame and the `reach` frames on each side of it, ignoring NaN."""
    held: list[np.ndarray] = []
    done = 0  # This many of the frames held have been yielded, and are kept as neighbours of the others.
    for block in chain(blocks, [None]):
        if parts := held if block is None else [*held, block]:
            frames = np.concatenate(parts)
            ready = len(frames) if block is None else max(done, len(frames) - reach)
            if ready > done:
                windows = pd.DataFrame(frames.reshape(len(frames), -1)).rolling(2 * reach + 1, 1, center=True)
                yield windows.agg(statistic).to_numpy().reshape(frames.shape)[done:ready]
            held, done = [frames[max(0, ready - reach) :]], min(ready, reach)


def _without_gaps(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield the boxes with the blank ones interpolated, however long a gap is. If all are blank, yield nothing."""
    known, boxes, count, done = np.empty(0, int), np.empty((0, 4)), 0, 0

    def up_to(stop: int) -> Iterator[np.ndarray]:
        for start in range(done, stop, BLOCK_FRAMES):
            frames = np.arange(start, min(start + BLOCK_FRAMES, stop))
            yield np.stack([np.interp(frames, known, column) for column in boxes.T], axis=1)

    for block in blocks:
        if len(rows := np.flatnonzero(~np.isnan(block).any(axis=1))):
            known, boxes = np.concatenate([known[-1:], count + rows]), np.concatenate([boxes[-1:], block[rows]])
            yield from up_to(known[-1] + 1)
            done = known[-1] + 1
        count += len(block)
    if len(known):
        yield from up_to(count)
