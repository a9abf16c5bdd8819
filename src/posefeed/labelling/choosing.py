"""Which frames are worth a person's time: those that differ from the rest, and those that a model is unsure of."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from posefeed.geometry.variety import most_varied, pose_features

_THUMBNAIL = 32, 32
_NEIGHBOURS = 5


@dataclass(frozen=True)
class Moment:
    """What is known of one moment in V views.

    Attributes:
        look: Its pictures, as one vector of small grey thumbnails.
        poses: A model's (V, A, K, 3) x, y and confidence, NaN if absent. It is None without a model.
    """

    look: np.ndarray
    poses: np.ndarray | None = None


def look_of(images: Sequence[np.ndarray]) -> np.ndarray:
    """Return the `look` of a moment's (H, W, 3) uint8 `images`. A change of the light counts for little in it."""
    small = np.array([cv2.resize(image, _THUMBNAIL, interpolation=cv2.INTER_AREA).mean(axis=-1) for image in images])
    return (small - small.mean(axis=(1, 2), keepdims=True)).astype(np.float32).ravel()


def choose_varied(moments: Sequence[Moment], known: Sequence[Moment], count: int) -> list[int]:
    """Return the places of `count` `moments` that look unlike each other and the `known` ones.

    A moment that resembles no other, such as one with a hand before the lens, is not preferred for that.
    """
    looks = np.array([each.look for each in moments])
    loneliness = np.sort(cdist(looks, looks), axis=1)[:, min(_NEIGHBOURS, len(looks) - 1)]
    usual = np.percentile(loneliness, 75) + 1e-6
    weights = 1 / np.maximum(loneliness / usual, 1) ** 2
    return most_varied(looks, count, known=np.array([each.look for each in known]), weights=weights)


def choose_unsure(moments: Sequence[Moment], known: Sequence[Moment], count: int) -> list[int]:
    """Return the places of `count` `moments` that a model is unsure of, unlike each other and the `known` ones.

    One animal's moments are compared by their poses. Those of several are compared by their looks.
    """
    poses = np.array([each.poses for each in (*moments, *known)])
    if poses.shape[2] == 1:
        features = np.hstack([pose_features(poses[:, view, 0, :, :2]) for view in range(poses.shape[1])])
    else:
        features = np.array([each.look for each in (*moments, *known)])
    confidence = np.nan_to_num(poses[: len(moments), ..., 2])
    # A point that is seldom in sight has little confidence for a good reason, so it counts for little.
    doubt = ((1 - confidence) * confidence.mean(axis=0)).sum(axis=(1, 2, 3))
    weights = (rankdata(doubt) / len(doubt)) ** 2
    return most_varied(features[: len(moments)], count, known=features[len(moments) :], weights=weights)
