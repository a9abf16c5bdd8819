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

_NOWHERE = (-2, -2, 1, 1)  # Cut for a blank box: it lies off every picture, so the frame is black.


@dataclass(frozen=True, eq=False)
class Source:
    """A video, and the region to show of each of its frames: (frames, 4), NaN where blank. None shows all of it."""

    video: VideoIndex
    regions: np.ndarray | None = None

    def shown(self, frames: np.ndarray) -> np.ndarray:
        if self.regions is None:
            return np.tile(np.array([0, 0, self.video.height, self.video.width], np.float32), (len(frames), 1))
        return self.regions[frames].astype(np.float32)

    def cuts(self, frames: range) -> np.ndarray:
        """(frames, 4) whole-number regions to cut."""
        regions = self.shown(np.array(frames))
        return np.where(np.isnan(regions), _NOWHERE, regions).astype(np.int32)


@dataclass(frozen=True, slots=True)
class Clip:
    """Evenly spaced frames of a source. A decoder turns each clip into one (frames, H, W, 3) uint8 tensor."""

    source: Source
    frames: range


def read_with_pyav(clips: Sequence[Clip], size: Size) -> Generator[torch.Tensor, None, None]:
    """Each frame is cut and resized as soon as it is decoded, and only one file is open at a time."""
    for source, run in groupby(clips, key=lambda clip: clip.source):
        with VideoReader(source.video) as reader:
            for clip in run:
                frames = np.empty((len(clip.frames), *size, 3), np.uint8)
                for row, (number, cut) in enumerate(zip(clip.frames, source.cuts(clip.frames).tolist(), strict=True)):
                    frames[row] = resample(reader[number], size, cut)
                yield torch.from_numpy(frames)
