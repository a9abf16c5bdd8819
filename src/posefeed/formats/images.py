"""Labelled images as (H, W, 3) uint8 RGB, from image files, videos or HDF5.

h5py reads the frames of a SLEAP package, because sleap-io cannot open one that was made from a list of images.
"""

import io
import re
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import ClassVar, NamedTuple

import cv2
import h5py
import numpy as np
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin

from posefeed.core.files import existing_file, fingerprint
from posefeed.errors import InputError, PosefeedError
from posefeed.formats.text import MAX_IMAGE_PIXELS
from posefeed.geometry.spaces import Size
from posefeed.video.bit_depth import find_bit_depth, frames_to_sample, to_uint8
from posefeed.video.index import index_video
from posefeed.video.reader import VideoReader

__all__ = ["IMAGE_SUFFIXES", "ImageRef", "image_size", "read_image", "read_images", "videos_kept_open"]
IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP")

_TURNS, _QUARTER_TURNS = range(2, 9), range(5, 9)  # Values of EXIF's orientation.
_MOST_CHANNELS = 4


class _KeptVideo(threading.local):
    """A thread's last `reader`. Each open block of `videos_kept_open` has the readers that it is to close."""

    reader: VideoReader | None = None
    blocks: ClassVar[list[set[VideoReader]]] = []
    last_images: ClassVar[dict[int, dict["ImageRef", np.ndarray]]] = {}  # By thread.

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

    def read(image: ImageRef) -> np.ndarray:
        if image.frame is None:
            return read_image_file(image.path, upright=image.upright)
        if image.dataset is not None:
            return read_hdf5_frame(image.path, image.dataset, image.frame, channels_first=image.channels_first)
        image_size(image)
        return reader(image.path)[image.frame]

    last = _kept.last_images.get(threading.get_ident(), {})
    with ExitStack() as stack:
        found = {image: last[image] if image in last else read(image) for image in dict.fromkeys(images)}
    if _kept.blocks:
        _kept.last_images[threading.get_ident()] = found
    return [found[image] for image in images]


@contextmanager
def videos_kept_open() -> Iterator[None]:
    """Within the block, each thread keeps its last video open and its last images, which callers must not change.

    Frames that are read in order then need no seek each, and one that is read again at once is not decoded again.
    """
    _kept.blocks.append(set())
    try:
        yield
    finally:
        _kept.last_images.clear()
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
            pixels = _hdf5_pixels(file[dataset], row, path, channels_first)
        if pixels.dtype != np.uint8:
            pixels = to_uint8(pixels, _hdf5_bit_depth(path, dataset, channels_first, fingerprint(path)))
    except InputError:
        raise
    except (AttributeError, LookupError, OSError, TypeError, ValueError) as error:
        raise InputError(f"{path} does not hold frame {frame} of {dataset}: {error}") from None
    return np.ascontiguousarray(pixels)


def _hdf5_pixels(frames: h5py.Dataset, row: int, path: Path, channels_first: bool) -> np.ndarray:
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
def _hdf5_bit_depth(path: Path, dataset: str, channels_first: bool, _fingerprint: str) -> int:
    with h5py.File(path, "r", locking=False) as file:
        frames = file[dataset]
        sample = (_hdf5_pixels(frames, row, path, channels_first) for row in frames_to_sample(len(frames)))
        return find_bit_depth(sample, f"{dataset} in {path}")
