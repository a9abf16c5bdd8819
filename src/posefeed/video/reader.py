"""Reading any frame of a video or a stack as upright RGB."""

import threading
from collections.abc import Sequence
from typing import Self

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from posefeed.core.files import StrPath
from posefeed.errors import InputError
from posefeed.video.bit_depth import to_uint8
from posefeed.video.decoding import Decoder
from posefeed.video.index import VideoIndex, index_video
from posefeed.video.stacks import stack_type

Picture = av.VideoFrame | np.ndarray  # A frame as its file stores it.
_BLOCK = 32  # FFmpeg converts pixels in groups, which a part that is cut at multiples of this keeps whole.


class DamagedFrameError(InputError):
    """The frame with the number `frame` cannot be read, although those before it may be."""

    def __init__(self, message: str, frame: int = 0) -> None:
        super().__init__(message)
        self.frame = frame


class VideoReader:
    """Reads any frame: `reader[n]` is frame n as (height, width, 3) uint8 RGB, upright. Reading in order never seeks.

    Args:
        video: The video's path, or its index.
    """

    def __init__(self, video: VideoIndex | StrPath) -> None:
        self.index = video if isinstance(video, VideoIndex) else index_video(video)
        stack = stack_type(self.index.path)
        self._file = stack(self.index.path) if stack else Decoder(self.index)
        self._pages = np.flatnonzero(self.index.frame_of_packet >= 0) if stack else range(len(self))
        self._thread = threading.local()
        self._closed = False

    def __len__(self) -> int:
        return self.index.frame_count

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the file. Leaving a `with` block does the same."""
        self._closed = True
        self._file.close()

    def __getitem__(self, number: int) -> np.ndarray:
        return self.to_rgb(self.decode(number))

    def decode(self, number: int) -> Picture:
        """Return frame `number` as it is stored, for `to_rgb`. One thread at a time may call this."""
        index = self.index
        if self._closed:
            raise ValueError(f"The reader of {index.path} is closed.")
        if not 0 <= number < len(self):
            raise IndexError(f"{index.path} has frames 0 to {len(self) - 1}, not {number}.")
        try:
            picture = self._file.read(int(self._pages[number]))
        except InputError as error:
            raise DamagedFrameError(str(error), number) from error
        stored = picture.shape[:2] if isinstance(picture, np.ndarray) else (picture.height, picture.width)
        height, width = stored[::-1] if index.transposed else stored
        if (height, width) != (index.height, index.width):
            raise DamagedFrameError(
                f"{index.path} changes its size: frame {number} is {width}x{height}, but the first is "
                f"{index.width}x{index.height}. Split it into files of one size each.",
                number,
            )
        return picture

    def to_rgb(self, picture: Picture, *, padded: bool = False) -> np.ndarray:
        """Turn a `picture` from `decode` into (height, width, 3) uint8 RGB, upright. Any thread may call this.

        With `padded`, it may have a fourth channel that means nothing. Such pixels are faster to make and to resize.
        """
        index = self.index
        if not isinstance(picture, np.ndarray) and index.bit_depth not in (None, 16):
            picture = picture.to_ndarray()[..., None]
        if isinstance(picture, np.ndarray):
            pixels = to_uint8(picture, index.bit_depth or 8)
            pixels = pixels.repeat(3, axis=-1) if pixels.shape[-1] == 1 else pixels
        else:
            if not hasattr(self._thread, "converter"):
                self._thread.converter = VideoReformatter()
            pixels = self._thread.converter.reformat(
                picture, format="rgba" if padded else "rgb24", threads=1
            ).to_ndarray()
        if index.transposed:
            pixels = pixels.transpose(1, 0, 2)
        return pixels[:: -1 if index.flipped_y else 1, :: -1 if index.flipped_x else 1]

    def part_to_rgb(self, picture: Picture, region: Sequence[int]) -> tuple[np.ndarray, int, int] | None:
        """Return the padded RGB pixels around a `region` (x, y, h, w) of a `picture`, and the x and y of their corner.

        They equal those of `to_rgb`. Return None if converting only a part would save little, or give other pixels.
        """
        index, (x, y, height, width) = self.index, region
        if isinstance(picture, np.ndarray) or picture.format.name not in ("yuv420p", "yuvj420p"):
            return None
        if index.transposed or index.flipped_x or index.flipped_y or index.height % 2 or index.width % 16:
            return None
        left, top = (max(start // _BLOCK * _BLOCK, 0) for start in (x, y))
        right = min(-(-(x + width) // _BLOCK) * _BLOCK, index.width)
        bottom = min(-(-(y + height) // _BLOCK) * _BLOCK, index.height)
        if right <= left or bottom <= top or 2 * (right - left) * (bottom - top) > index.height * index.width:
            return None
        part = av.VideoFrame(right - left, bottom - top, picture.format.name)
        part.colorspace, part.color_range = picture.colorspace, picture.color_range
        for source, target, step in zip(picture.planes, part.planes, (1, 2, 2), strict=True):
            _values(target)[:] = _values(source)[top // step : bottom // step, left // step : right // step]
        return self.to_rgb(part, padded=True), left, top


def _values(plane: av.video.plane.VideoPlane) -> np.ndarray:
    """Return a (height, width) view of an 8-bit `plane`, without the padding of its rows."""
    return np.asarray(plane).view(np.uint8).reshape(plane.height, -1)[:, : plane.width]
