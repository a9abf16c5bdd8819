"""Which keypoints trade places when an image is mirrored."""

import logging
import re
from collections.abc import Sequence

from posefeed.errors import InputError, some_of
from posefeed.formats.labels import Labels

log = logging.getLogger(__name__)

# A side is the word, or a letter that stands alone or with the letter of a limb: ear_L, earL, LEar, paw_RF, FLpaw.
_SIDE = re.compile(
    r"(?i:left|right)"
    r"|(?:(?<![A-Z])|(?<=(?<![A-Z])[FH]))[LR](?=[FH]?(?![A-Za-z])|[A-Z][a-z])"
    r"|(?:(?<![A-Za-z])|(?<=(?<![A-Za-z])[fh]))[lr](?=[fh]?(?![a-z]))"
)
_OTHER = {"left": "right", "right": "left", "l": "r", "r": "l"}


def infer_flip_pairs(names: Sequence[str]) -> list[tuple[str, str]]:
    """Return the pairs of keypoint `names` that differ only in their side. A side without a partner is an error."""
    by_lower = {name.lower(): name for name in names}
    mirrored = {name: _SIDE.sub(lambda side: _OTHER[side.group().lower()], name).lower() for name in names}
    for name in (name for name in names if mirrored[name] == name.lower()):
        guesses = (
            _swap_side(name.lower(), at) for at in (0, 1, len(name) - 1) if name.lower()[at : at + 1] in ("l", "r")
        )
        mirrored[name] = next((guess for guess in guesses if guess in by_lower), name.lower())
    if lonely := [name for name in names if mirrored[name] not in by_lower]:
        raise InputError(
            f"The augmentation flips images, but no keypoint mirrors {some_of(lonely)}. Give the pairs, as in "
            "'dataset.flip_pairs=[[a,b],[c,d]]' (an empty list swaps nothing), or set augment.flip=0."
        )
    return [(name, by_lower[other]) for name, other in mirrored.items() if name.lower() < other]


def _swap_side(name: str, at: int) -> str:
    """Swap one letter l or r. In names such as lwrist and earl, it counts as a side only if the partner exists."""
    return name[:at] + _OTHER[name[at]] + name[at + 1 :]


def flip_pairs_for(labels: Labels, given: Sequence[tuple[str, str]] | None, *, flips: bool) -> list[tuple[str, str]]:
    """Return the pairs of keypoints that swap when an image is mirrored.

    Args:
        labels: Their own pairs are used if none are given, or else the pairs that their keypoints' names suggest.
        given: The user's pairs, which are checked and returned, or None.
        flips: Whether the augmentation mirrors images. If it does not, no pairs are looked for.
    """
    if given is not None or not flips:
        flip_order(labels.keypoint_names, given or [])
        return list(given or [])
    pairs = labels.flip_pairs or infer_flip_pairs(labels.keypoint_names)
    if not pairs:
        log.warning("Images are flipped, and no keypoints swap. If some are left and right, give dataset.flip_pairs.")
    return pairs


def flip_order(names: Sequence[str], pairs: Sequence[tuple[str, str]]) -> list[int]:
    """Return, for each of the keypoint `names`, the position of its partner in `pairs`, or else its own position."""
    paired = [name for pair in pairs for name in pair]
    if set(paired) - set(names) or len(set(paired)) < len(paired):
        raise InputError(
            f"The flip pairs {list(pairs)} must name each keypoint at most once, out of {some_of(names, 40)}."
        )
    partner = dict(pairs) | {b: a for a, b in pairs}
    return [names.index(partner.get(name, name)) for name in names]
