"""Labelled images, wherever they are kept, as (H, W, 3) uint8 RGB."""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from posefeed.errors import InputError
from posefeed.formats.hdf5_frames import read_hdf5_frame
from posefeed.formats.image_files import IMAGE_SUFFIXES, image_file_size, read_image_file
from posefeed.geometry.spaces import Size
from posefeed.video.index import index_video
from posefeed.video.reader import VideoReader

__all__ = ["IMAGE_SUFFIXES", "ImageRef", "image_size", "read_image", "read_images", "videos_kept_open"]


class _KeptVideo(threading.local):
    """A thread's last `reader`, and for each open block of `videos_kept_open`, all the readers that it is to close."""

    reader: VideoReader | None = None
    blocks: ClassVar[list[set[VideoReader]]] = []

    def open(self, path: Path) -> VideoReader:
        readers = self.blocks[-1]
        if self.reader in readers and self.reader.index.path == index_video(path).path:
            return self.reader
        if self.reader in readers:
            readers.remove(self.reader)
            self.reader.close()
        self.reader = VideoReader(path)
        readers.add(self.reader)
        return self.reader


_kept = _KeptVideo()


class ImageRef(NamedTuple):
    """Where an image is: in a file of its own, in a video, or in an HDF5 file such as a SLEAP package.

    Attributes:
        path: The file.
        frame: The frame's number, counted from 0. It is None for an image file.
        dataset: The name of the dataset that holds the frames, in an HDF5 file.
        upright: Turn an image file as its EXIF tag says, because its labels refer to the picture that viewers show.
        channels_first: The HDF5 dataset holds each frame as channels, width and height.
    """

    path: Path
    frame: int | None = None
    dataset: str | None = None
    upright: bool = False
    channels_first: bool = False

    def __str__(self) -> str:
        return str(self.path) + "".join(f"#{part}" for part in (self.dataset, self.frame) if part is not None)

    @property
    def session(self) -> str:
        """What the images of one recording share: their folder, or their video."""
        return str(self.path.parent if self.frame is None else self._replace(frame=None))

    @property
    def recording(self) -> str:
        """The name that the image's video has, or would have, without its suffix."""
        return self.path.parent.name if self.frame is None else self.path.stem

    @property
    def number(self) -> int | None:
        """The frame, or else the last run of digits in the file's name, which may or may not be a frame number."""
        if self.frame is not None:
            return self.frame
        runs = re.findall(r"\d+", self.path.stem)
        return int(runs[-1]) if runs else None


def read_image(image: ImageRef) -> np.ndarray:
    """Return an `image` as (H, W, 3) uint8 RGB. Alpha is dropped, and deeper pixels are scaled to 8 bits."""
    return read_images([image])[0]


def read_images(images: Sequence[ImageRef]) -> list[np.ndarray]:
    """Return each of the `images` as `read_image` does. Neighbouring frames of a video, in order, cost one seek."""

    @cache
    def reader(path: Path) -> VideoReader:
        is_kept = _kept.blocks and len({image.path for image in images}) == 1
        return _kept.open(path) if is_kept else stack.enter_context(VideoReader(path))

    @cache
    def read(image: ImageRef) -> np.ndarray:
        if image.frame is None:
            return read_image_file(image.path, upright=image.upright)
        if image.dataset is not None:
            return read_hdf5_frame(image.path, image.dataset, image.frame, channels_first=image.channels_first)
        image_size(image)
        return reader(image.path)[image.frame]

    with ExitStack() as stack:
        return [read(image) for image in images]


@contextmanager
def videos_kept_open() -> Iterator[None]:
    """Within the block, each thread keeps its last video open, so that frames read in order need no seek each."""
    _kept.blocks.append(set())
    try:
        yield
    finally:
        for reader in _kept.blocks.pop():
            reader.close()


def image_size(image: ImageRef) -> Size:
    """Return the height and width of an `image`, without decoding it where that is possible."""
    if image.frame is None:
        return image_file_size(image.path, upright=image.upright)
    if image.dataset is not None:
        return read_image(image).shape[:2]
    video = index_video(image.path)
    if not 0 <= image.frame < video.frame_count:
        raise InputError(f"{image.path} has {video.frame_count} frames, so there is no frame {image.frame}.")
    return video.height, video.width
