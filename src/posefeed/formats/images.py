"""Labelled images, wherever they are kept, as (H, W, 3) uint8 RGB."""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
from PIL import Image

from posefeed.core.files import existing_file
from posefeed.errors import InputError
from posefeed.formats.limits import MAX_IMAGE_PIXELS
from posefeed.geometry.spaces import Size
from posefeed.video.index import index_video
from posefeed.video.reader import VideoReader

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP")


class ImageRef(NamedTuple):
    """Where an image is: in a file of its own, in a video, or in an HDF5 file such as a SLEAP package.

    Attributes:
        path: The file.
        frame: The frame's number, counted from 0. It is None for an image file.
        dataset: The name of the dataset that holds the frames, in an HDF5 file.
    """

    path: Path
    frame: int | None = None
    dataset: str | None = None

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
    """Return an `image` as (H, W, 3) uint8 RGB. Alpha is dropped, and an EXIF orientation is not applied."""
    return read_images([image])[0]


def read_images(images: Sequence[ImageRef]) -> list[np.ndarray]:
    """Return each of the `images` as `read_image` does. Neighbouring frames of a video, in order, cost one seek."""

    @cache
    def reader(path: Path) -> VideoReader:
        return stack.enter_context(VideoReader(path))

    @cache
    def read(image: ImageRef) -> np.ndarray:
        if image.frame is None:
            with _opened(image.path) as picture:
                return _to_rgb(picture, image.path)
        if image.dataset is not None:
            return _read_embedded(image)
        image_size(image)
        return reader(image.path)[image.frame]

    with ExitStack() as stack:
        return [read(image) for image in images]


def image_size(image: ImageRef) -> Size:
    """Return the height and width of an `image`, without decoding it where that is possible."""
    if image.frame is None:
        with _opened(image.path) as picture:
            return picture.height, picture.width
    if image.dataset is not None:
        return _read_embedded(image).shape[:2]
    video = index_video(image.path)
    if not 0 <= image.frame < video.frame_count:
        raise InputError(f"{image.path} has {video.frame_count} frames, so there is no frame {image.frame}.")
    return video.height, video.width


@contextmanager
def _opened(path: Path, embedded: bytes | None = None) -> Iterator[Image.Image]:
    existing_file(path, "image")
    too_large = InputError(f"The image {path} has more pixels than the limit of {MAX_IMAGE_PIXELS:,}. Shrink it.")
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            picture = Image.open(path if embedded is None else io.BytesIO(embedded), formats=_FORMATS)
        with picture:
            if picture.width * picture.height > MAX_IMAGE_PIXELS:
                raise too_large
            yield picture
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise too_large from None
    except Image.UnidentifiedImageError:
        raise InputError(f"The image {path} cannot be read: it is not a PNG, JPEG, TIFF, BMP or WebP file.") from None
    except (OSError, SyntaxError, ValueError) as error:  # Pillow raises all of these for a damaged file.
        raise InputError(f"The image {path} cannot be read: {error}.") from None


def _to_rgb(picture: Image.Image, path: Path) -> np.ndarray:
    if picture.mode == "F":
        raise InputError(
            f"The image {path} has floating-point pixels, whose range is unknown. Save it with 8 or 16 bits."
        )
    if picture.mode.startswith("I"):  # Pillow's own conversion would clip these at 255.
        values = np.asarray(picture)
        if values.max() > 65535:
            raise InputError(f"The image {path} has 32-bit pixels, whose range is unknown. Save it with 8 or 16 bits.")
        grey = (values.clip(0) >> 8).astype(np.uint8)
        return np.repeat(grey[..., None], 3, axis=-1)
    return np.array((picture.convert("RGBA") if picture.mode == "P" else picture).convert("RGB"))


def _read_embedded(image: ImageRef) -> np.ndarray:
    """Read with h5py, because sleap-io cannot open a package that was made from a list of images."""
    existing_file(image.path, "video or SLEAP package")
    try:
        with h5py.File(image.path, "r", locking=False) as file:
            frames = file[image.dataset]
            numbers = frames.parent.get("frame_numbers")
            stored = frames[image.frame if numbers is None else np.flatnonzero(numbers[:] == image.frame)[0]]
            order = frames.attrs.get("channel_order", "BGR")
    except (LookupError, OSError, ValueError) as error:
        raise InputError(f"{image.path} does not hold frame {image.frame} of {image.dataset}: {error}") from None
    if stored.ndim == 3:
        return np.repeat(stored, 3, axis=-1) if stored.shape[-1] == 1 else stored[..., :3]
    with _opened(image.path, stored.tobytes()) as picture:
        pixels = _to_rgb(picture, image.path)
    return pixels if order in ("RGB", b"RGB") else pixels[..., ::-1].copy()
