"""Telling from their names which keypoints are one body part, seen directly and in mirrors."""

import logging
from collections import defaultdict
from collections.abc import Sequence

from posefeed.errors import InputError, some_of

log = logging.getLogger(__name__)

_MIRROR_WORDS = ("top", "bot", "bottom", "side", "front", "back", "mirror")


def mirrored_keypoints(names: Sequence[str], mirrors: Sequence[str] | None, key: str) -> list[list[int]]:
    """Return, for each body part, the number of its keypoint in each mirror.

    Args:
        names: The keypoints. Those of a body part are named `<part>_<mirror>`.
        mirrors: The mirrors' names. None guesses them, and they must then cover half of the keypoints.
        key: The config key that sets `mirrors`, for messages.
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
    log.info("Mirrored views: %s, of %d body parts (%s).", ", ".join(endings), len(groups), key)
    return groups
