"""Decoding PNG, JPEG, TIFF, BMP and WebP files, with their orientation tags and their pixels of more than 8 bits."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin

from posefeed.core.files import existing_file, fingerprint
from posefeed.errors import InputError, PosefeedError
from posefeed.formats.limits import MAX_IMAGE_PIXELS
from posefeed.geometry.spaces import Size
from posefeed.video.bit_depth import find_bit_depth, frames_to_sample, to_uint8

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP")

_TURNS, _QUARTER_TURNS = range(2, 9), range(5, 9)  # Values of EXIF's orientation.


def read_image_file(path: Path, *, upright: bool) -> np.ndarray:
    """Return the image at `path` as (H, W, 3) uint8 RGB. With `upright`, it is turned as its EXIF tag says."""
    with _opened(path) as picture:
        orientation, pixels = _orientation(picture) if upright else None, _pixels(picture, path)
    if pixels.dtype != np.uint8:
        own_depth = find_bit_depth([pixels], f"The image {path}")  # This also refuses pixels of unknown range.
        pixels = to_uint8(pixels, _folder_bit_depth(path) or own_depth)
    if orientation in _TURNS:
        stored = Image.fromarray(pixels)
        stored.getexif()[ExifTags.Base.Orientation] = orientation
        pixels = np.array(ImageOps.exif_transpose(stored))
    return np.ascontiguousarray(pixels)


def image_file_size(path: Path, *, upright: bool) -> Size:
    """Return the height and width that `read_image_file` gives for this `path` and `upright`, without decoding."""
    with _opened(path) as picture:
        return picture.size if upright and _orientation(picture) in _QUARTER_TURNS else (picture.height, picture.width)


def is_turned(path: Path) -> bool:
    """Return whether the image at `path` has an EXIF tag that makes a viewer rotate or mirror it."""
    with _opened(path) as picture:
        return _orientation(picture) in _TURNS


def shared_bit_depth(path: Path) -> int | None:
    """Return the bit depth that the image at `path` takes from its folder, or None if it takes none, as with 8 bits."""
    with _opened(path) as picture:
        return _folder_bit_depth(path) if _is_deep(picture) else None


def decode_image(content: bytes, source: Path) -> np.ndarray:
    """Return the image file in `content` as (H, W, 3) RGB in its own data type. Errors name the `source`."""
    with _opened(source, content) as picture:
        return _pixels(picture, source, content)


@contextmanager
def _opened(path: Path, content: bytes | None = None) -> Iterator[Image.Image]:
    existing_file(path, "image")
    too_large = InputError(f"The image {path} has more pixels than the limit of {MAX_IMAGE_PIXELS:,}. Shrink it.")
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            picture = Image.open(path if content is None else io.BytesIO(content), formats=_FORMATS)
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


def _orientation(picture: Image.Image) -> int | None:
    """Return the EXIF orientation that decoding leaves to us. A TIFF has none, because its decoders apply its tag."""
    if picture.format != "TIFF" and "exif" in picture.info:
        with suppress(SyntaxError, ValueError):  # Viewers ignore a malformed tag too.
            return picture.getexif().get(ExifTags.Base.Orientation)
    return None


def _is_deep(picture: Image.Image) -> bool:
    """Return whether the file has more than 8 bits in a channel. Pillow's mode hides that for colour images."""
    if isinstance(picture, TiffImagePlugin.TiffImageFile):
        return max(picture.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, [1])) > 8
    return picture.format == "PNG" and ";16" in str(getattr(picture, "tile", ""))


def _pixels(picture: Image.Image, path: Path, content: bytes | None = None) -> np.ndarray:
    if not _is_deep(picture):
        return np.array((picture.convert("RGBA") if picture.mode == "P" else picture).convert("RGB"))
    if len(picture.getbands()) == 1:
        return np.repeat(np.asarray(picture)[..., None], 3, axis=-1)
    # OpenCV decodes deep colour images, because Pillow keeps only their upper 8 bits.
    pixels = cv2.imdecode(np.frombuffer(content or path.read_bytes(), np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("it is damaged")
    return pixels[..., 2::-1]


def _folder_bit_depth(path: Path) -> int | None:
    """Return the bit depth of a sample of the images that have the folder and the suffix of `path`."""
    sample = _sample_of(path.parent, path.suffix, path.parent.stat().st_mtime_ns)
    return _bit_depth_of(tuple((each, fingerprint(each)) for each in sample if each.is_file()))


@lru_cache(maxsize=1024)
def _sample_of(folder: Path, suffix: str, _modified: int) -> list[Path]:
    paths = sorted(path for path in folder.glob("[!.]*") if path.suffix == suffix)
    return [paths[number] for number in frames_to_sample(len(paths))]


@lru_cache(maxsize=1024)
def _bit_depth_of(files: tuple[tuple[Path, str], ...]) -> int | None:
    """Return the depth of the deep images among the files, if any. Their fingerprints keep the memo up to date."""
    depths = []
    for path, _ in files:
        with suppress(PosefeedError), _opened(path) as picture:  # A bad file is reported when it is read itself.
            if _is_deep(picture):
                depths.append(find_bit_depth([_pixels(picture, path)], path))
    return max(depths, default=None)
