"""The moments of the videos among which frames to label are chosen."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from posefeed.formats.images import ImageRef
from posefeed.video.index import index_video
from posefeed.video.reader import VideoReader


def sample_frames(videos: Sequence[Path], count: int, taken: Collection[int]) -> list[int]:
    """Return about `count` frame numbers that are spread evenly over one session's `videos`, and are not `taken`.

    A frame moves to a keyframe that is near, because that is decoded many times faster.
    """
    indexes = list(map(index_video, videos))
    free = np.setdiff1d(np.arange(min(index.frame_count for index in indexes)), list(taken))
    if len(free) <= count:
        return free.tolist()
    step, keyframes = len(free) / count, np.intersect1d([0, *indexes[0].keyframes["frame"]], free)
    frames = free[((np.arange(count) + 0.5) * step).astype(int)]
    if len(keyframes):
        nearest = keyframes[np.searchsorted((keyframes[1:] + keyframes[:-1]) / 2, frames)]
        frames = np.where(np.abs(nearest - frames) < step / 2, nearest, frames)
    return np.unique(frames).tolist()


def read_moments(videos: Sequence[Path], frames: Sequence[int]) -> Iterator[list[np.ndarray]]:
    """Yield the (H, W, 3) uint8 picture in each of the `videos`, for each of these `frames`."""
    with ExitStack() as stack:
        readers = [stack.enter_context(VideoReader(video)) for video in videos]
        for frame in frames:
            yield [reader[frame] for reader in readers]


def images_of(images: Sequence[ImageRef], video: Path) -> dict[int, ImageRef]:
    """Return those of a project's `images` that come from `video`, by their frame's number."""
    return {image.number: image for image in images if image.recording == video.stem and image.number is not None}
