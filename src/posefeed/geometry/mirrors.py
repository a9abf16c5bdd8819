"""Telling which keypoints are one body part, seen directly and in mirrors. Names suggest it, and places confirm it."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from posefeed.errors import InputError, some_of

log = logging.getLogger(__name__)

_MIRROR_WORDS = ("top", "bot", "bottom", "side", "front", "back", "mirror")
_FEWEST_PAIRS = 10
_TRUSTED = 0.9  # The share of the points that must fit. The rest may be mistakes.
_RELATED = 0.9  # The correlation above which two coordinates are taken for the same.


def mirrored_keypoints(
    names: Sequence[str], mirrors: Sequence[str] | None, key: str, points: np.ndarray
) -> list[list[int]]:
    """Return, for each body part, the number of its keypoint in each mirror.

    Args:
        names: The keypoints. Those of a body part are named `<part>_<mirror>`.
        mirrors: The mirrors' names. None guesses them, and they must then cover half of the keypoints, and
            agree with the `points`.
        key: The config key that sets `mirrors`, for messages.
        points: (N, K, 2) labelled or confident poses in pixels, NaN where missing.
    """
    parts: dict[str, dict[str, int]] = defaultdict(dict)
    for column, name in enumerate(names):
        part, _, ending = name.rpartition("_")
        parts[part][ending] = column
    endings = (
        [word for word in _MIRROR_WORDS if sum(word in found for found in parts.values()) > 1]
        if mirrors is None
        else mirrors
    )
    if mirrors is None and set(endings) == {"front", "back"}:  # These two alone name legs more often than mirrors.
        return []
    groups = [
        [found[ending] for ending in endings]
        for found in parts.values()
        if len(endings) > 1 and set(endings) <= set(found)
    ]
    if mirrors and not groups:
        raise InputError(
            f"{key} is {list(mirrors)}, but must be two endings or more that the names of one body "
            f"part share, as in paw_top and paw_bot. The names are {some_of(names, 40)}."
        )
    if not groups or (not mirrors and 2 * len(groups) * len(endings) < len(names)):
        return []
    if not mirrors:
        pairs = combinations(range(len(endings)), 2)
        confirmed = {each for pair in pairs if _are_views(points[:, np.array(groups)[:, pair]]) for each in pair}
        if len(confirmed) < len(endings):
            return []
    log.info("Mirrored views: %s, of %d body parts (%s).", ", ".join(endings), len(groups), key)
    return groups


def _are_views(places: np.ndarray) -> bool:
    """Return whether (N, P, 2, 2) places of P body parts, in each of two supposed views, behave as in a mirror.

    Two views lie side by side in the image. They share one coordinate, but not the one in which they lie apart. The
    top and the bottom of one thing, such as a pupil, share that one too, or move through the same part of the image.
    """
    pairs = places.reshape(-1, 4)
    pairs = pairs[np.isfinite(pairs).all(axis=1)]
    if len(pairs) < _FEWEST_PAIRS:
        return False
    oddness = np.linalg.norm(_whitened(pairs), axis=1)
    pairs = pairs[oddness <= np.quantile(oddness, _TRUSTED)]
    one, other = pairs[:, :2], pairs[:, 2:]
    shared = np.linalg.norm(_whitened(one).T @ _whitened(other), 2)  # The largest correlation along any directions.
    across = np.linalg.pinv(np.cov(one.T) + np.cov(other.T)) @ (other - one).mean(axis=0)
    are_apart = np.quantile(one @ across, 0.98) < np.quantile(other @ across, 0.02)
    return bool(are_apart and abs(np.corrcoef(one @ across, other @ across)[0, 1]) < _RELATED < shared)


def _whitened(values: np.ndarray) -> np.ndarray:
    """Return (N, D) `values` in coordinates that are centred and uncorrelated, and whose squares each sum to 1."""
    return np.linalg.svd(values - values.mean(axis=0), full_matrices=False)[0]
