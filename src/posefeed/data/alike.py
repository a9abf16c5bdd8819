"""Which labelled images are equal, and whether numbered ones are neighbours in time."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, lru_cache
from itertools import chain

import numpy as np
import xxhash

from posefeed.core.files import fingerprint
from posefeed.data.digests import sampled_digest
from posefeed.errors import PosefeedError
from posefeed.formats.images import ImageRef, read_image
from posefeed.formats.labels import Labels
from posefeed.formats.labels.model import Region
from posefeed.geometry.spaces import Size
from posefeed.pipelines.resample import resample
from posefeed.video.plan import CONTEXT

DECODE_ALL_UP_TO = 2000
_SAMPLES = 12
_NEIGHBOUR_DIFFERENCE = 0.6  # The difference between neighbours is at most this share of that between distant images.


def equal_images(*parts: Labels) -> list[set[ImageRef]]:
    """Return each set of images in `parts` that have the same pixels. One that cannot be read equals no other.

    Frames of videos, and the images of a large project, are decoded only if they share their bytes or a pose.
    """
    poses = [(i.image, pose) for part in parts for i, pose in zip(part.instances, part.keypoints, strict=True)]
    images = {image for image, _ in poses}
    files = {image for image in images if image.frame is None}
    suspects = files if len(files) <= DECODE_ALL_UP_TO else set()
    digest = cache(sampled_digest)
    same_bytes = _sharing((i, (digest(i.path), i.dataset, i.frame)) for i in images - suspects if i.path.is_file())
    same_pose = _sharing((image, np.nan_to_num(pose).tobytes()) for image, pose in poses if np.isfinite(pose).any())
    decoded = list({*suspects, *chain(*same_bytes, *same_pose)})
    with ThreadPoolExecutor(4) as pool:
        return _sharing(zip(decoded, pool.map(_key_of_pixels, decoded), strict=True))


def _sharing(keyed: Iterable[tuple[ImageRef, Hashable]]) -> list[set[ImageRef]]:
    """Return the sets of two or more images that have the same key."""
    by_key = defaultdict(set)
    for image, key in keyed:
        by_key[key].add(image)
    return [images for images in by_key.values() if len(images) > 1]


def size_and_digest(image: ImageRef) -> tuple[Size, bytes]:
    """Return the height and width of an `image`, and a hash of its pixels. It is decoded once while its file stays."""
    return _size_and_digest(image, fingerprint(image.path) if image.path.is_file() else None)


@lru_cache(maxsize=2 * DECODE_ALL_UP_TO)
def _size_and_digest(image: ImageRef, _fingerprint: str | None) -> tuple[Size, bytes]:
    pixels = read_image(image)
    return pixels.shape[:2], xxhash.xxh3_128_digest(pixels.tobytes())


def _key_of_pixels(image: ImageRef) -> Hashable:
    with suppress(PosefeedError):
        return size_and_digest(image)
    return image


def are_neighbours(numbered: dict[int, ImageRef], labelled: dict[ImageRef, np.ndarray]) -> bool:
    """Return whether consecutive images are much more alike than distant ones, by pose if known or else by pixels.

    Args:
        numbered: One recording's images by their numbers.
        labelled: The (K, 2) points of those that have labels.
    """
    pairs = [(image, numbered[n + 1]) for n, image in sorted(numbered.items()) if n + 1 in numbered]
    posed = [(a, b) for a, b in pairs if np.isfinite(labelled.get(a, np.nan) - labelled.get(b, np.nan)).any()]
    describe: Callable[[ImageRef], np.ndarray] = labelled.__getitem__ if len(posed) >= _SAMPLES else cache(thumbnail)
    pairs = posed if len(posed) >= _SAMPLES else pairs[:: len(pairs) // _SAMPLES + 1]
    if len(numbered) <= 2 * CONTEXT + 1 or len(pairs) < 2:  # There are no distant images to compare with.
        return True
    distant = [(a, pairs[(i + len(pairs) // 2) % len(pairs)][1]) for i, (a, _) in enumerate(pairs)]
    near, far = (
        np.ma.median([np.ma.masked_invalid(np.abs(describe(a) - describe(b))).mean() for a, b in group])
        for group in (pairs, distant)
    )
    return bool(near <= _NEIGHBOUR_DIFFERENCE * far)


def thumbnail(image: ImageRef, region: Region | None = None) -> np.ndarray:
    """Return an `image`, or a `region` of it, as (64, 64, 3) levels from 0 to 255."""
    return resample(read_image(image), (64, 64), region).astype(float)
