"""Turning pixels of more than 8 bits into uint8, by one rule for labelled images and for stacks of frames.

A camera of 10, 12 or 14 bits saves 16-bit files that do not say so, and whose upper 8 bits are nearly black.
The rule is that a recording's bit depth is the least of `BIT_DEPTHS` that holds its brightest pair of adjacent
pixels, and that every frame keeps the upper 8 bits of that depth. A sensor's single hot pixel therefore does not count.

The depth belongs to the recording, which is a stack or a folder of labelled images, and not to one frame. Brightness
therefore never changes from frame to frame. Images cut from a stack look as they do in the stack unless all of them
stay below a depth that the stack exceeds, and the depths lie a factor of four apart.
"""

from collections.abc import Iterable

import numpy as np

from posefeed.errors import InputError

BIT_DEPTHS = (8, 10, 12, 14, 16)
_MOST_SAMPLED = 32


def frames_to_sample(count: int) -> list[int]:
    """Return which of a recording's `count` frames decide its bit depth: at most 32, spread evenly over it."""
    return np.linspace(0, count - 1, min(count, _MOST_SAMPLED)).round().astype(int).tolist()


def find_bit_depth(frames: Iterable[np.ndarray], source: object) -> int:
    """Return the bit depth of a recording, which is one of `BIT_DEPTHS`.

    Args:
        frames: The frames that `frames_to_sample` names, of any shape, without an alpha channel.
        source: The file or folder to name in an error.

    Raises:
        InputError: The pixels are floating-point numbers, or need more than 16 bits.
    """
    brightest = 0
    for frame in frames:
        bits = 8 * frame.dtype.itemsize
        if frame.dtype.kind not in "iu":
            kind = "floating-point" if frame.dtype.kind == "f" else frame.dtype.name
            raise InputError(
                f"{source} has {bits}-bit {kind} pixels, whose range is unknown. Save it with 8 or 16 bits."
            )
        pairs = np.minimum(frame[:, 1:], frame[:, :-1]) if frame.ndim > 1 and frame.shape[1] > 1 else frame
        brightest = max(brightest, int(pairs.max(initial=0)))
        if int(frame.max(initial=0)).bit_length() > BIT_DEPTHS[-1]:
            raise InputError(f"{source} has {bits}-bit pixels, whose range is unknown. Save it with 8 or 16 bits.")
    return next(depth for depth in BIT_DEPTHS if brightest.bit_length() <= depth)


def to_uint8(pixels: np.ndarray, bit_depth: int) -> np.ndarray:
    """Keep the upper 8 bits of each value. Negative values become 0, and those beyond the depth become 255.

    Args:
        pixels: Whole numbers, in an array of any shape.
        bit_depth: What `find_bit_depth` gave for the recording that the pixels belong to.
    """
    return pixels if pixels.dtype == np.uint8 else (pixels >> (bit_depth - 8)).clip(0, 255).astype(np.uint8)
