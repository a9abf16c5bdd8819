"""Hashes of labels and their images, which show a change and ignore the folder that they lie in."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import xxhash

from posefeed.formats.labels import Labels

_BUDGET = 2**29  # About this many bytes are read from all the files together, ...
_LEAST_BUDGET = 2**14  # ... but at least this many from each.
_SAMPLES = 16


def digest_of_labels(labels: Labels) -> str:
    """Return a hash of the names, points and frames of the `labels`, without their folders and their boxes."""
    rows = [(i.image.path.name, i.image.dataset, i.image.frame, i.individual, i.view) for i in labels.instances]
    return _digest(ascii((labels.keypoint_names, rows)).encode(), _bytes_of(labels.keypoints), labels.hidden.tobytes())


def digest_of_boxes(*parts: Labels) -> str:
    """Return a hash of the boxes of the labels in `parts`."""
    return _digest(*(_bytes_of(labels.boxes) for labels in parts))


def digest_of_images(labels: Labels) -> str:
    """Return a hash of the files that hold the images of the `labels`, in their order.

    Files are read whole up to half a gigabyte in all. One that exceeds its share of that is sampled evenly.
    """
    images = (image for instance in labels.instances for image in (instance.image, *instance.context))
    paths = list(dict.fromkeys(image.path for image in images))
    budget = max(_LEAST_BUDGET, _BUDGET // max(1, len(paths)))
    with ThreadPoolExecutor(4) as pool:
        return _digest(*pool.map(partial(sampled_digest, budget=budget), paths))


def sampled_digest(path: Path, budget: int = _LEAST_BUDGET) -> bytes:
    """Return a hash of the size of the file at `path`, and of at most `budget` bytes from all over it."""
    size, length = path.stat().st_size, budget // _SAMPLES
    starts = (
        range(0, size, length) if size <= budget else (n * (size - length) // (_SAMPLES - 1) for n in range(_SAMPLES))
    )
    digest = xxhash.xxh3_128(str(size).encode())
    with path.open("rb") as file:
        for start in starts:
            file.seek(start)
            digest.update(file.read(min(length, size)))
    return digest.digest()


def _bytes_of(values: np.ndarray) -> bytes:
    """Return the bytes of numbers, with one pattern for every NaN."""
    return np.where(np.isnan(values), np.nan, values).astype("<f8").tobytes()


def _digest(*parts: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(b"".join(parts))
