"""Which keypoints trade places when an image is mirrored."""

import logging
from collections.abc import Sequence

from posefeed.errors import InputError, some_of
from posefeed.formats.labels import Labels
from posefeed.geometry.sides import has_a_side, paired_names

log = logging.getLogger(__name__)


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
    inferred = paired_names(names)
    paired.update(*inferred)
    return labels.flip_pairs + inferred, [name for name in names if name not in paired and has_a_side(name)]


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
