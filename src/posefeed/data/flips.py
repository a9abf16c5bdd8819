"""Which keypoints trade places when an image is mirrored."""

import logging
import re
from collections.abc import Iterator, Sequence
from itertools import combinations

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


def mirror_pairs(labels: Labels) -> list[tuple[str, str]] | None:
    """Return the pairs of keypoints that swap in a mirror: the `labels`' own, and those that the other names suggest.

    The list is empty if no name has a side. None means that a keypoint has a side but no partner, so that mirrored
    images cannot be labelled.
    """
    pairs, lonely = _pair_up(labels)
    return None if lonely else pairs


def _pair_up(labels: Labels) -> tuple[list[tuple[str, str]], list[str]]:
    """Return the pairs, and the keypoints that have a side but no partner."""
    paired = {name for pair in labels.flip_pairs for name in pair}
    names = [name for name in labels.keypoint_names if name not in paired]
    by_lower = {name.lower(): name for name in names}
    best = {name: next((by_lower[each] for each in _mirrored(name) if each in by_lower), None) for name in names}
    partners = {name: other for name, other in best.items() if other and best[other] == name}
    inferred = [(name, other) for name, other in partners.items() if name.lower() < other.lower()]
    return labels.flip_pairs + inferred, [name for name in names if name not in partners and _SIDE.search(name)]


def _mirrored(name: str) -> Iterator[str]:
    """Yield what the partner of `name` may be called, in lower case and the likeliest first.

    Not all that looks like a side is one: in fl_toes_l, fl is the forelimb. So fewer and fewer sides are swapped.
    Last come the letters that are a side only if the partner exists, as in lwrist and earl.
    """
    sides = [side.span() for side in _SIDE.finditer(name)]
    choices = [chosen for count in range(len(sides), 0, -1) for chosen in combinations(sides, count)]
    choices += [((at, at + 1),) for at in (0, 1, len(name) - 1) if name[at : at + 1].lower() in _OTHER]
    for chosen in choices:
        swapped = name
        for start, end in reversed(chosen):
            swapped = swapped[:start] + _OTHER[name[start:end].lower()] + swapped[end:]
        yield swapped.lower()


def flip_pairs_for(labels: Labels, given: Sequence[tuple[str, str]] | None, *, flips: bool) -> list[tuple[str, str]]:
    """Return the pairs of keypoints that swap when an image is mirrored.

    Args:
        labels: If no pairs are given, their own are used, with those that their other keypoints' names suggest.
        given: The user's pairs, which are checked and returned, or None.
        flips: Whether the augmentation mirrors images. If it does not, no pairs are looked for.
    """
    if given is not None or not flips:
        flip_order(labels.keypoint_names, given or [])
        return list(given or [])
    pairs, lonely = _pair_up(labels)
    if lonely and not labels.flip_pairs:
        raise InputError(
            f"The augmentation flips images, but no keypoint mirrors {some_of(lonely)}. Give the pairs, as in "
            "'dataset.flip_pairs=[[a,b],[c,d]]' (an empty list swaps nothing), or set augment.flip=0."
        )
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
