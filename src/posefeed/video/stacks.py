"""Stacks of frames, such as multi-page TIFFs, HDF5 datasets and GIFs, which are read as videos but not by FFmpeg."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from posefeed.errors import InputError

_TIFF = "posefeed.video.tiff_stack", "TiffStack"
_HDF5 = "posefeed.video.hdf5_stack", "Hdf5Stack"
_ANIMATION = "posefeed.video.animations", "Animation"
# The module and class that read each suffix. They are imported on first use, because their libraries load slowly.
_STACK_TYPES = {
    **dict.fromkeys((".tif", ".tiff", ".btf"), _TIFF),
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), _HDF5),
    **dict.fromkeys((".png", ".apng", ".webp", ".gif", ".avif"), _ANIMATION),
}


class Contents(NamedTuple):
    """What a stack holds.

    Attributes:
        is_frame: (pages,) whether each stored picture is a frame. A thumbnail is not.
        interval: Seconds from one frame to the next, if the file says.
        orientation: Whether a viewer transposes each picture, and then flips it along x and along y.
        times: (frames,) when each is shown, in seconds, if the file times each. `interval` is then their mean step.
    """

    is_frame: np.ndarray
    interval: float | None = None
    orientation: tuple[bool, bool, bool] = (False, False, False)
    times: np.ndarray | None = None


class Stack(Protocol):
    """An open file of pictures. Its methods raise `InputError` for a file that they cannot read.

    Attributes:
        codec: A name for the format, as `VideoIndex.codec` gives it.
    """

    codec: str

    def __init__(self, path: Path) -> None:
        """Open the file at `path`."""

    @staticmethod
    def holds_video(path: Path) -> bool:
        """Return whether the file at `path` is meant as a video, and is not one image or a table."""

    def contents(self) -> Contents:
        """Check the whole file, and say what it holds."""

    def read(self, page: int) -> np.ndarray:
        """Return the numbered `page` as (height, width, 1) grey or (height, width, 3) RGB, with all its bits."""

    def close(self) -> None:
        """Close the file."""


def stack_type(path: Path) -> type[Stack] | None:
    """Return the class that reads files with the suffix of `path`, or None if FFmpeg reads them."""
    if path.suffix.lower() not in _STACK_TYPES:
        return None
    module, name = _STACK_TYPES[path.suffix.lower()]
    return getattr(import_module(module), name)


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn any failure in the block into an error that says that `path` is damaged, or is not of this `kind`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # For a damaged file, tifffile and Pillow let through whatever their parsing raises.
        raise InputError(f"{path} is damaged, or is not {kind} ({error}). Copy it again.") from error
