"""What a model of two stages looks for in a frame, and which crop it then poses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from posefeed.geometry.spaces import Size

MIN_DETECTION = 0.3  # By default, the score from which the detector has found an animal.
_SIZE_STEP = 16


@dataclass(frozen=True, kw_only=True)
class Detection:
    """How a model of two stages finds its animals. Model files store these fields by name.

    Attributes:
        anchor: The keypoint that is looked for. Where it was hidden, the mean of the other points stood in for it.
            With None, the middle of the box around the animal's points is looked for.
        crop_side: The side in source pixels of the square around an anchor that is posed.
        scale: The factor by which frames are resized for the detector.
        channels: The width of the detector's first layer.
        most_animals: The most that one labelled frame had.
        unique_parts: The points that belong to no animal, which the detector finds once in each frame.
        one_animal: Whether the model gives exactly one pose for each frame, as a model of whole frames does.
        crop_limit: The height and width of the labelled frames, if the square is cut down to those.
    """

    anchor: str | None
    crop_side: int
    scale: float
    channels: int
    most_animals: int
    unique_parts: list[str] = field(default_factory=list)
    one_animal: bool = False
    crop_limit: Size | None = None

    @property
    def crop_size(self) -> Size:
        """The height and width of a crop in source pixels."""
        height, width = self.crop_limit or (self.crop_side, self.crop_side)
        return min(height, self.crop_side), min(width, self.crop_side)

    def crops(self, anchors: np.ndarray, frame_size: Size | np.ndarray) -> np.ndarray:
        """Return the (N, 4) whole x, y, h, w of the crops around (N, 2) `anchors`, all in source pixels.

        `frame_size` is the height and width of their frames, or (N, 2) of those. Along an axis on which a crop was
        cut down and still spans its frame, it lies on the middle of the frame.
        """
        size, frame = np.array(self.crop_size[::-1]), np.asarray(frame_size)[..., ::-1]
        centres = np.where((size < self.crop_side) & (size >= frame), (frame - 1) / 2, anchors)
        return np.hstack([np.round(centres - (size - 1) / 2), np.tile(self.crop_size, (len(anchors), 1))]).astype(int)

    def for_frames(self, frame_size: Size, labelled_sizes: Sequence[Size]) -> Self:
        """Return the detection for frames of this height and width, given those of the labelled frames.

        Frames of another size are taken to show the same scene at another resolution, as by a model of whole frames.
        """
        zooms = (math.sqrt(math.prod(frame_size) / math.prod(size)) for size in labelled_sizes)
        zoom = min(zooms, key=lambda each: abs(math.log(each)), default=1)
        side, height, width = (max(1, round(zoom * each)) for each in (self.crop_side, *self.crop_size))
        return replace(self, crop_side=side, scale=self.scale / zoom, crop_limit=(height, width))

    def input_size(self, source_size: Size) -> Size:
        """Return the height and width at which the detector sees frames of this `source_size`."""
        return scaled_size(source_size, self.scale)


def scaled_size(size: Size | np.ndarray, scale: float) -> Size:
    """Return a height and width near this `size` times `scale`, in multiples of 16 pixels as networks take them."""
    height, width = (max(2, round(side * scale / _SIZE_STEP)) * _SIZE_STEP for side in size)
    return height, width
