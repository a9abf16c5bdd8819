"""Tiny pictures of animals, each turned and scaled by its pose."""

import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from posefeed.errors import InputError
from posefeed.formats.thumbnails import WithThumbnails
from posefeed.tracks import THUMBNAIL, PoseTracks
from posefeed.video.reader import VideoReader

log = logging.getLogger(__name__)

_SAMPLES = 4  # Along each side of a thumbnail's pixel.
_LENGTH = 4  # Standard deviations of the keypoints along the body.
_LENGTH_OF_A_POINT = 32  # Pixels, for a pose that has no extent.
_EVERY = 3  # Frames that follow each other look alike, so a video gives thumbnails for every third row.


def thumbnail(image: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """Return the (6, 12, 3) thumbnail of the animal with a (K, 2) `pose`, in pixels of the (H, W, 3) uint8 `image`."""
    import cv2  # Commands on tables start faster without it.

    (found,) = np.nonzero(np.isfinite(pose[:, 0] + pose[:, 1]))
    if not len(found):
        return np.zeros(THUMBNAIL, np.uint8)
    points = pose[found, 0] + 1j * pose[found, 1]  # With complex numbers, turning is a product.
    centre = points.sum() / len(found)
    axis = np.exp(0.5j * np.angle((points - centre) @ (points - centre)))
    along = ((points - centre) / axis).real
    axis = axis if along @ found >= 0 else -axis  # The later keypoints are always at the same end.
    height, width = (_SAMPLES * side for side in THUMBNAIL[:2])
    step = axis * (_LENGTH * np.sqrt(along @ along / len(found)) or _LENGTH_OF_A_POINT) / width
    corner = centre - step * complex(width - 1, height - 1) / 2
    to_image = np.array([[step.real, -step.imag, corner.real], [step.imag, step.real, corner.imag]], float)
    flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
    turned = cv2.warpAffine(image, to_image, (width, height), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return np.maximum(cv2.resize(turned, THUMBNAIL[1::-1], interpolation=cv2.INTER_AREA), 1)  # 0 means absent.


def with_thumbnails(tracks: PoseTracks) -> PoseTracks:
    """Return the `tracks` with thumbnails from their video, unless they have some or it cannot be found."""
    if tracks.video is None or not tracks.video.is_file() or next(tracks.blocks()).thumbnails is not None:
        return tracks
    video = tracks.video
    return WithThumbnails(tracks, lambda: partial(_cut_from, _images_of(tracks, video)))


def _cut_from(images: Iterator[np.ndarray], block: PoseTracks) -> np.ndarray:
    found = np.zeros((*block.confidence.shape[:2], *THUMBNAIL), np.uint8)
    for row, image in zip(range(0, len(block), _EVERY), images, strict=False):
        found[row] = [thumbnail(image, pose) for pose in block.keypoints[row]]
    return found


def _images_of(tracks: PoseTracks, path: Path) -> Iterator[np.ndarray]:
    """A video that cannot be read to the end gives what it can."""
    frames = np.concatenate([block.frame_index[::_EVERY] for block in tracks.blocks()])
    try:
        with VideoReader(path) as video:
            if frames[-1] >= len(video):
                raise InputError(f"{path} has only {len(video)} frames, and the poses have more.")
            yield from (video[int(frame)] for frame in frames)
    except InputError as error:
        log.warning("%s Frames that could not be read give no looks.", error)
