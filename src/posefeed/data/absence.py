"""Which of the frames that were saved without any label show no animal, and which have just not been labelled yet."""

import logging
from collections import defaultdict
from dataclasses import replace
from typing import Literal

import cv2
import numpy as np

from posefeed.formats.images import ImageRef, read_image
from posefeed.formats.labels import Labels

log = logging.getLogger(__name__)

_SIDE = 160  # Frames are compared at this many pixels each way, ...
_SPOT = 9  # ... in spots of this many.
_MOST_COMPARED = 25  # A background is the median of at most this many frames.


def with_absences(labels: Labels, empty_frames: Literal["auto", "absent", "unlabelled"]) -> Labels:
    """Return the `labels` with every point hidden in the frames that show no animal.

    With `empty_frames` `"absent"`, those are all the frames without a label. With `"auto"` they are those in which
    nothing stands out from the background nearly as much as it does in the labelled frames of their session.
    """
    is_begun = (np.isfinite(labels.keypoints[..., 0]) | labels.hidden).any(axis=1)
    begun = dict.fromkeys(each.image for each, has_label in zip(labels.instances, is_begun, strict=True) if has_label)
    empty = dict.fromkeys(each.image for each in labels.instances if each.image not in begun)
    if not empty or empty_frames == "unlabelled":
        return labels
    absent = set(empty)
    if empty_frames == "auto":
        sessions = defaultdict[str, tuple[list[ImageRef], list[ImageRef]]](lambda: ([], []))
        for image in (*begun, *empty):
            sessions[image.session][image in empty].append(image)
        absent = {image for labelled, others in sessions.values() for image in _bare(others, labelled)}
    log.info(
        "Frames without any label: %d teach that no animal is there, and %d are left out (dataset.empty_frames).",
        *(len(absent), len(empty) - len(absent)),
    )
    return replace(labels, hidden=labels.hidden | np.array([[each.image in absent] for each in labels.instances]))


def _bare(empty: list[ImageRef], labelled: list[ImageRef]) -> list[ImageRef]:
    """Return those of one session's `empty` frames that are much more like a background than the `labelled` are.

    The median of the labelled frames is the background if the animal moves about. If it stays in its place, only the
    median of the empty frames is, which takes three of them.
    """
    if not (empty and labelled):
        return []
    candidates, animals = _thumbnails(empty), _thumbnails(_some(labelled))
    is_bare = np.zeros(len(empty), bool)
    for frames in (animals, candidates) if len(empty) >= 3 else (animals,):
        background = np.median(frames[:: 1 + len(frames) // _MOST_COMPARED], axis=0)
        is_bare |= _strongest_spots(candidates, background) < np.median(_strongest_spots(animals, background)) / 3
    return [image for image, flag in zip(empty, is_bare, strict=True) if flag]


def _some(images: list[ImageRef]) -> list[ImageRef]:
    return images[:: 1 + len(images) // _MOST_COMPARED]


def _thumbnails(images: list[ImageRef]) -> np.ndarray:
    small = [cv2.resize(read_image(image), (_SIDE, _SIDE), interpolation=cv2.INTER_AREA) for image in images]
    return np.array(small).mean(axis=-1, dtype=np.float32)


def _strongest_spots(frames: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Return, for each of the (N, H, W) `frames`, its largest mean difference from the `background` within a spot."""
    return np.array([cv2.blur(abs(frame - background), (_SPOT, _SPOT)).max() for frame in frames])
