"""Which keypoints are each other's left and right, by their names."""

import re
from collections.abc import Iterator, Sequence
from itertools import combinations

# A side is the word, or a letter that stands alone or with the letter of a limb: ear_L, earL, LEar, paw_RF, FLpaw.
_SIDE = re.compile(
    r"(?i:left|right)"
    r"|(?:(?<![A-Z])|(?<=(?<![A-Z])[FH]))[LR](?=[FH]?(?![A-Za-z])|[A-Z][a-z])"
    r"|(?:(?<![A-Za-z])|(?<=(?<![A-Za-z])[fh]))[lr](?=[fh]?(?![a-z]))"
)
_OTHER = {"left": "right", "right": "left", "l": "r", "r": "l"}


def paired_names(names: Sequence[str]) -> list[tuple[str, str]]:
    """Return the pairs among these `names` that differ only in their side."""
    by_lower = {name.lower(): name for name in names}
    best = {name: next((by_lower[each] for each in _mirrored(name) if each in by_lower), None) for name in names}
    return [
        (name, other) for name, other in best.items() if other and best[other] == name and name.lower() < other.lower()
    ]


def has_a_side(name: str) -> bool:
    """Return whether a keypoint's `name` says that it is on the left or on the right."""
    return bool(_SIDE.search(name))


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
