"""Which keypoints trade places when an image is mirrored."""

import re
from collections.abc import Sequence

from posefeed.errors import InputError, some_of

# A side is the word, or a letter that stands alone or with the letter of a limb: ear_L, earL, LEar, paw_RF, FLpaw.
_SIDE = re.compile(
    r"(?i:left|right)"
    r"|(?:(?<![A-Z])|(?<=(?<![A-Z])[FH]))[LR](?=[FH]?(?![A-Za-z])|[A-Z][a-z])"
    r"|(?:(?<![A-Za-z])|(?<=(?<![A-Za-z])[fh]))[lr](?=[fh]?(?![a-z]))"
)
_OTHER = {"left": "right", "right": "left", "l": "r", "r": "l"}


def infer_flip_pairs(names: Sequence[str]) -> list[tuple[str, str]]:
    """Pairs of names that differ only in their side. A name with a side but no partner is an error."""
    by_lower = {name.lower(): name for name in names}
    mirrored = {name: _SIDE.sub(lambda side: _OTHER[side.group().lower()], name).lower() for name in names}
    if lonely := [name for name in names if mirrored[name] not in by_lower]:
        raise InputError(
            f"The augmentation flips images, but no keypoint mirrors {some_of(lonely)}. Give the pairs, as in "
            "'dataset.flip_pairs=[[a,b],[c,d]]' (an empty list swaps nothing), or set augment.flip=0."
        )
    return [(name, by_lower[other]) for name, other in mirrored.items() if name.lower() < other]


def flip_order(names: Sequence[str], pairs: Sequence[tuple[str, str]]) -> list[int]:
    """For each keypoint of a mirrored image, the keypoint of the original that lands there."""
    paired = [name for pair in pairs for name in pair]
    if set(paired) - set(names) or len(set(paired)) < len(paired):
        raise InputError(
            f"The flip pairs {list(pairs)} must name each keypoint at most once, out of {some_of(names, 40)}."
        )
    partner = dict(pairs) | {b: a for a, b in pairs}
    return [names.index(partner.get(name, name)) for name in names]
