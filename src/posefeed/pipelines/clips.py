"""What a decoder is asked for, and the decoder that can always deliver it."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np
import torch

from posefeed.core.prefetch import run_in_order
from posefeed.core.process import available_cpus
from posefeed.geometry.spaces import Size
from posefeed.pipelines.resample import resample, resample_on_device
from posefeed.video.index import VideoIndex
from posefeed.video.reader import Picture, VideoReader

_NOWHERE = (-2, -2, 1, 1)  # The region of a frame without a box. It lies off the picture, so the frame is black.
_PIXELS_PER_TASK = 1 << 21  # Handing small frames to the pool one by one would waste time.
_MOST_THREADS = 8  # This many keep up with FFmpeg's 16, and each holds frames at full resolution.


@dataclass(frozen=True, eq=False)
class Source:
    """A video, and the part of each frame to show.

    Attributes:
        video: The video's index.
        regions: (frames, 4) x, y, h, w in source pixels, NaN for a frame without a box. None shows whole frames.
    """

    video: VideoIndex
    regions: np.ndarray | None = None

    def shown(self, frames: np.ndarray) -> np.ndarray:
        """Return the (N, 4) float32 regions of the N numbered `frames`, NaN for a frame without a box."""
        if self.regions is None:
            return np.tile(np.array([0, 0, self.video.height, self.video.width], np.float32), (len(frames), 1))
        return self.regions[frames].astype(np.float32)

    def cuts(self, frames: range) -> np.ndarray:
        """Return (N, 4) int32 regions to cut from the N `frames`. A frame without a box gets one off the picture."""
        regions = self.shown(np.array(frames))
        return np.where(np.isnan(regions), _NOWHERE, regions).astype(np.int32)


@dataclass(frozen=True, slots=True)
class Clip:
    """Evenly spaced frames of a video. A decoder turns each clip into one (frames, H, W, 3) uint8 tensor."""

    source: Source
    frames: range


class StoredFrame:
    """A `picture` as its `reader` has decoded it. Its pixels become RGB only where they are looked at."""

    def __init__(self, reader: VideoReader, picture: Picture) -> None:
        self.shape, self._reader, self._picture = (reader.index.height, reader.index.width, 3), reader, picture
        self._whole: np.ndarray | None = None

    def resample(self, size: Size, region: Sequence[int] | None) -> np.ndarray:
        """Return the (H, W, 3) uint8 pixels of this `size` that `resample` gives for a `region` of the RGB frame."""
        if region and self._whole is None and (part := self._reader.part_to_rgb(self._picture, region)):
            pixels, x, y = part
            return resample(pixels, size, (region[0] - x, region[1] - y, region[2], region[3]))
        if self._whole is None:
            self._whole = self._reader.to_rgb(self._picture, padded=True)
        return resample(self._whole, size, region)


Frame = StoredFrame | torch.Tensor  # A whole frame. A tensor is (H, W, 3) uint8.


def cut_from(frame: Frame, size: Size, region: Sequence[int] | None = None) -> torch.Tensor:
    """Return a `region` (x, y, h, w) of the `frame`, or all of it, as (H, W, 3) uint8 pixels of this `size`."""
    if isinstance(frame, StoredFrame):
        return torch.from_numpy(frame.resample(size, region))
    return resample_on_device(frame, size, region)


def read_stored(video: VideoIndex, spans: Sequence[range]) -> Generator[list[StoredFrame], None, None]:
    """Yield the frames of the `video` that have each span's numbers, decoded and not yet converted."""
    with VideoReader(video) as reader:
        yield from ([StoredFrame(reader, reader.decode(number)) for number in span] for span in spans)


def read_with_pyav(clips: Sequence[Clip], size: Size) -> Generator[torch.Tensor, None, None]:
    """Yield a (frames, H, W, 3) uint8 tensor on the CPU for each clip. Only one file is open at a time.

    FFmpeg decodes in threads of its own, and a pool converts the frames and resizes their regions to `size` (H, W).
    """
    threads = min(available_cpus(), _MOST_THREADS)
    with closing(_decode(clips, size)) as tasks, closing(run_in_order(tasks, threads)) as results:
        yield from (torch.from_numpy(frames) for frames in results if frames is not None)


def _decode(clips: Sequence[Clip], size: Size) -> Generator[Callable[[], np.ndarray | None], None, None]:
    """Decode a few frames at a time, and yield the task of converting and resizing them into their clip's array."""
    for source, run in groupby(clips, key=lambda clip: clip.source):
        per_task = max(1, _PIXELS_PER_TASK // (source.video.height * source.video.width))
        with VideoReader(source.video) as reader:
            for clip in run:
                cuts, frames = source.cuts(clip.frames).tolist(), np.empty((len(clip.frames), *size, 3), np.uint8)
                for start in range(0, len(cuts), per_task):
                    rows = slice(start, start + per_task)
                    yield partial(_resize, reader, list(map(reader.decode, clip.frames[rows])), cuts, frames, start)


def _resize(
    reader: VideoReader, pictures: list[Picture], cuts: list[list[int]], frames: np.ndarray, start: int
) -> np.ndarray | None:
    """Fill the rows of `frames` from `start` on, and return the array if they were its last."""
    for row, picture in enumerate(pictures, start):
        frames[row] = StoredFrame(reader, picture).resample(frames.shape[1:3], cuts[row])
    return frames if start + len(pictures) == len(frames) else None
