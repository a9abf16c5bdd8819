"""What a decoder is asked for, and the decoder that can always deliver it."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch

from posefeed.geometry.spaces import Size
from posefeed.pipelines.resample import resample
from posefeed.video.index import VideoIndex
from posefeed.video.reader import VideoReader

_NOWHERE = (-2, -2, 1, 1)  # The region of a frame without a box. It lies off the picture, so the frame is black.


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
    """Evenly spaced frames of a video. A decoder turns each clip into one (frames, H, W, 3) uint8 tensor.

    Attributes:
        source: The video and its regions.
        frames: The frames' numbers.
    """

    source: Source
    frames: range


def read_with_pyav(clips: Sequence[Clip], size: Size) -> Generator[torch.Tensor, None, None]:
    """Yield a (frames, H, W, 3) uint8 tensor on the CPU for each clip. Only one file is open at a time.

    Args:
        clips: What to read, in order.
        size: The height H and width W to which each frame's region is resized.
    """
    for source, run in groupby(clips, key=lambda clip: clip.source):
        with VideoReader(source.video) as reader:
            for clip in run:
                frames = np.empty((len(clip.frames), *size, 3), np.uint8)
                for row, (number, cut) in enumerate(zip(clip.frames, source.cuts(clip.frames).tolist(), strict=True)):
                    frames[row] = resample(reader[number], size, cut)
                yield torch.from_numpy(frames)
