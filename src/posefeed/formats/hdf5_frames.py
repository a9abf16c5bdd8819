"""The frames of a SLEAP project that lie in HDF5: in a video stored as an array, or as image files in a package.

h5py reads them, because sleap-io cannot open a package that was made from a list of images.
"""

from functools import lru_cache
from pathlib import Path

import h5py
import numpy as np

from posefeed.core.files import existing_file, fingerprint
from posefeed.errors import InputError
from posefeed.formats.image_files import decode_image
from posefeed.formats.limits import MAX_IMAGE_PIXELS
from posefeed.video.bit_depth import find_bit_depth, frames_to_sample, to_uint8

_MOST_CHANNELS = 4


def read_hdf5_frame(path: Path, dataset: str, frame: int, *, channels_first: bool) -> np.ndarray:
    """Return one frame as (H, W, 3) uint8 RGB.

    Args:
        path: The HDF5 file.
        dataset: The name of the dataset that holds the frames.
        frame: The frame's number in its video. A package holds only some frames, and lists their numbers.
        channels_first: The dataset's axes are frame, channel, width and height, and not frame, height, width, channel.
    """
    existing_file(path, "video or SLEAP package")
    try:
        with h5py.File(path, "r", locking=False) as file:
            numbers = file[dataset].parent.get("frame_numbers")
            row = frame if numbers is None else np.flatnonzero(numbers[:] == frame)[0]
            pixels = _pixels(file[dataset], row, path, channels_first)
        if pixels.dtype != np.uint8:
            pixels = to_uint8(pixels, _bit_depth_of(path, dataset, channels_first, fingerprint(path)))
    except InputError:
        raise
    except (AttributeError, LookupError, OSError, TypeError, ValueError) as error:
        raise InputError(f"{path} does not hold frame {frame} of {dataset}: {error}") from None
    return np.ascontiguousarray(pixels)


def _pixels(frames: h5py.Dataset, row: int, path: Path, channels_first: bool) -> np.ndarray:
    """Return a row of the dataset as (H, W, 3) RGB in its own data type."""
    if frames.ndim <= 2:
        pixels = decode_image(frames[row].tobytes(), path)
        return pixels if frames.attrs.get("channel_order", "BGR") in ("RGB", b"RGB") else pixels[..., ::-1]
    height, width, channels = (*frames.shape[1:][:: -1 if channels_first else 1], 1)[:3]
    if frames.ndim > 4 or not 0 < channels <= _MOST_CHANNELS or not 0 < height * width <= MAX_IMAGE_PIXELS:
        axes = "channels, width and height" if channels_first else "height, width and channels"
        raise InputError(
            f"{path}: {frames.name} has the shape {frames.shape}, which cannot be frames, {axes} of a video. "
            "Import the video into SLEAP again, with the right order of axes."
        )
    pixels = np.atleast_3d(frames[row].T if channels_first else frames[row])
    return pixels[..., :3] if channels >= 3 else np.repeat(pixels[..., :1], 3, axis=-1)


@lru_cache(maxsize=1024)
def _bit_depth_of(path: Path, dataset: str, channels_first: bool, _fingerprint: str) -> int:
    with h5py.File(path, "r", locking=False) as file:
        frames = file[dataset]
        sample = (_pixels(frames, row, path, channels_first) for row in frames_to_sample(len(frames)))
        return find_bit_depth(sample, f"{dataset} in {path}")
