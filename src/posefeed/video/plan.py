"""Which frames make up each batch. Pure functions of counts and seeds; decoders only carry the plan out."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

CONTEXT = 2  # Frames that a context model sees on each side of the one that it predicts.
ALL = slice(None)


class Purpose(IntEnum):
    """What a random number is drawn for. Each purpose gets different numbers from the same seed."""

    WINDOW_OFFSETS = 1
    WINDOW_ORDER = 2
    WINDOW_AUGMENTATION = 3
    SAMPLE_ORDER = 4
    SAMPLE_AUGMENTATION = 5
    SPLIT = 6
    FRACTION = 7
    BOX_JITTER = 8


def random_for(purpose: Purpose, seed: int, *position: int) -> np.random.Generator:
    """Return a generator that depends on nothing but its arguments, so that reading ahead cannot change a draw.

    `position` is whole numbers that say where in the run it draws, such as the epoch and the step.
    """
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(purpose, *position)))


@dataclass(frozen=True, slots=True)
class Window:
    """The frames of one batch, one in each row. Rows beyond either end of the video repeat its first or last frame.

    Attributes:
        video: Which video, as an index into the loader's list.
        start: The frame of the first row. It is negative if the window begins with context before frame 0.
        length: The number of rows.
        frame_count: How many of the video's frames may be read.
        margin: How many rows at each end are only context.
        stride: Frames from one row to the next. It is always 1 if there is a margin.
        stop: Frames from this one on are only context. None is the end of the video.
    """

    video: int
    start: int
    length: int
    frame_count: int
    margin: int
    stride: int = 1
    stop: int | None = None

    @property
    def frames(self) -> np.ndarray:
        """(length,) the frame that each row shows."""
        return (self.start + self.stride * np.arange(self.length)).clip(0, self.span[-1])

    @property
    def valid(self) -> np.ndarray:
        """(length,) false for the rows that are padding or only context."""
        rows = np.arange(self.length)
        wanted = self.start + self.stride * rows < (self.stop or self.frame_count)
        return (rows >= self.margin) & (rows < self.length - self.margin) & wanted

    @property
    def span(self) -> range:
        """The frames that the window shows, each once."""
        return range(max(self.start, 0), min(self.start + self.stride * self.length, self.frame_count), self.stride)


def predict_plan(frame_counts: Sequence[int], length: int, margin: int, frames: slice = ALL) -> list[Window]:
    """Return windows in order, in which each chosen frame of every video is valid exactly once.

    Context is always a frame's true neighbours, so with a margin and a stride each frame has a window of its own.

    Args:
        frame_counts: The number of frames of each video.
        length: Rows in a window, margins included.
        margin: Rows at each end of a window that are only context.
        frames: Which frames of each video are chosen.
    """
    windows = []
    for video, count in enumerate(frame_counts):
        chosen = range(count)[frames]
        readable = min(chosen.stop + margin, count)
        rows, stride = (2 * margin + 1, 1) if margin and chosen.step > 1 else (length, min(chosen.step, count))
        windows += [
            Window(video, first - margin, rows, readable, margin, stride, chosen.stop)
            for first in chosen[:: rows - 2 * margin]
        ]
    return windows


def train_plan(
    frame_counts: Sequence[int], length: int, margin: int, *, seed: int, epoch: int, rank: int = 0, world_size: int = 1
) -> list[Window]:
    """Return one rank's share of an epoch's shuffled windows. No two overlap, and every epoch has equally many.

    A window has `length` rows, of which `margin` at each end are only context. The epoch decides where the windows
    begin, and their order.
    """
    windows = []
    for video, count in enumerate(frame_counts):
        if count < length:
            windows.append(Window(video, -margin, length, count, margin))
            continue
        # At least half a window is left over, so that there is room to move the offset.
        number = max(1, (count - length // 2 - (length == 1)) // length)
        offsets = random_for(Purpose.WINDOW_OFFSETS, seed, video).permutation(count - number * length + 1)
        offset = int(offsets[epoch % len(offsets)])
        windows += [Window(video, offset + i * length, length, count, margin) for i in range(number)]
    order = random_for(Purpose.WINDOW_ORDER, seed, epoch).permutation(len(windows))
    return [windows[i] for i in order[rank : len(order) - len(order) % world_size : world_size]]


def unread_spans(windows: Sequence[Window]) -> list[range]:
    """Return the frames to decode for each of the `windows`: its span, less what the one before it has just shown."""
    spans = [window.span for window in windows]
    for i in range(1, len(windows)):
        before, span = windows[i - 1].span, spans[i]
        if windows[i - 1].video == windows[i].video and span.start in before and span.step == 1:
            spans[i] = range(before.stop, span.stop)
    return spans


def sample_plan(
    count: int,
    batch_size: int,
    *,
    shuffle: bool,
    drop_last: bool,
    seed: int,
    epoch: int,
    rank: int = 0,
    world_size: int = 1,
) -> list[list[int]]:
    """Return one rank's batches of labelled samples for an epoch, as lists of indices.

    Every rank gets equally many of the `count` samples, so a few are repeated if they do not divide evenly. `drop_last`
    leaves out a short last batch, unless it is the only one.
    """
    order = random_for(Purpose.SAMPLE_ORDER, seed, epoch).permutation(count) if shuffle else np.arange(count)
    share = np.resize(order, -(-count // world_size) * world_size)[rank::world_size].tolist()
    batches = [share[start : start + batch_size] for start in range(0, len(share), batch_size)]
    return batches[:-1] if drop_last and len(batches) > 1 and len(batches[-1]) < batch_size else batches
