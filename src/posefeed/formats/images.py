"""Labelled images, wherever they are kept, as (H, W, 3) uint8 RGB."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from posefeed.errors import InputError, UnavailableError
from posefeed.files import existing_file
from posefeed.formats.limits import MAX_IMAGE_PIXELS
from posefeed.geometry.spaces import Size
from posefeed.video.index import index_video
from posefeed.video.reader import VideoReader

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP")


class ImageRef(NamedTuple):
    """An image file; or a frame of a video; or a frame of the video that a SLEAP package keeps under `dataset`."""

    path: Path
    frame: int | None = None
    dataset: str | None = None

    def __str__(self) -> str:
        return str(self.path) + "".join(f"#{part}" for part in (self.dataset, self.frame) if part is not None)

    @property
    def session(self) -> str:
        """What the images of one recording share: their folder, or their video."""
        return str(self.path.parent if self.frame is None else self._replace(frame=None))


def read_image(image: ImageRef) -> np.ndarray:
    """Pixels as stored: alpha is dropped, 16 bits keep their upper 8, and an EXIF orientation is not applied."""
    if image.frame is None:
        with _opened(image.path) as picture:
            return _to_rgb(picture, image.path)
    if image.dataset is not None:
        return _read_embedded(image)
    image_size(image)
    with VideoReader(image.path) as reader:
        return reader[image.frame]


def image_size(image: ImageRef) -> Size:
    """Height and width, without decoding the image where that is possible."""
    if image.frame is None:
        with _opened(image.path) as picture:
            return picture.height, picture.width
    if image.dataset is not None:
        return _read_embedded(image).shape[:2]
    video = index_video(image.path)
    if not 0 <= image.frame < video.frame_count:
        raise InputError(f"{image.path} has {video.frame_count} frames, so there is no frame {image.frame}.")
    return video.height, video.width


def sleap_io() -> Any:
    try:
        return import_module("sleap_io")
    except ImportError as error:
        raise UnavailableError(
            'SLEAP files need sleap-io. In the posefeed folder, run: pip install ".[sleap]"'
        ) from error


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    existing_file(path, "image")
    too_large = InputError(f"The image {path} has more pixels than the limit of {MAX_IMAGE_PIXELS:,}. Shrink it.")
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            picture = Image.open(path, formats=_FORMATS)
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
        grey = (np.asarray(picture).clip(0, 65535) >> 8).astype(np.uint8)
        return np.repeat(grey[..., None], 3, axis=-1)
    return np.array((picture.convert("RGBA") if picture.mode == "P" else picture).convert("RGB"))


def _read_embedded(image: ImageRef) -> np.ndarray:
    video = sleap_io().Video.from_filename(str(image.path), dataset=image.dataset, keep_open=False)
    try:
        pixels = video[image.frame]
    except (IndexError, KeyError, OSError, ValueError) as error:
        raise InputError(f"{image.path} does not hold frame {image.frame} of {image.dataset}: {error}") from None
    return np.repeat(pixels, 3, axis=-1) if pixels.shape[-1] == 1 else pixels[..., :3]
