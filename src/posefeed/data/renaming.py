"""Giving keypoints other names, so that projects and models that call them differently can be used together."""

import difflib
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from posefeed.errors import InputError, Problems, some_of
from posefeed.formats.labels.model import Labels, Pairs

Rename = Mapping[str, str]  # Each old name's new one.

_ALIKE = 0.8  # The share of their letters that two spellings of a name have in common.


def check_rename(rename: Rename, known: Collection[str], key: str = "dataset.rename") -> None:
    """Raise `InputError` if `rename`, the value of `key`, has an old name that is none of those `known`."""
    if unknown := [name for name in rename if name not in known]:
        raise InputError(
            f"{key} has {some_of(unknown)}, but no keypoint is called so. The old name comes before the colon, "
            f"and is one of: {some_of(dict.fromkeys(known), 40)}."
        )


def renamed_names(names: Sequence[str], rename: Rename, source: object) -> list[str]:
    """Return the keypoint `names` of one project or model, which messages call `source`, after `rename`."""
    old_names: dict[str, str] = {}
    for name in names:
        new = rename.get(name, name)
        if old_names.setdefault(new, name) != name:
            raise InputError(
                f"{source} has both {old_names[new]} and {name}, and renaming would call both {new}. "
                "Give one of them another name."
            )
    return list(old_names)


def renamed(labels: Labels, rename: Rename, source: object) -> Labels:
    """Return the `labels` of one `source` after `rename`, in their skeleton and flip pairs too."""
    names = renamed_names(labels.keypoint_names, rename, source)

    def new(name: str) -> str:
        return rename.get(name, name)

    def pairs(old: Pairs) -> Pairs:
        return [(new(a), new(b)) for a, b in old]

    return replace(
        labels,
        keypoint_names=names,
        instances=[replace(each, blank=tuple(map(new, each.blank))) for each in labels.instances],
        skeleton=pairs(labels.skeleton),
        flip_pairs=pairs(labels.flip_pairs),
    )


def suggest_renaming(names_by_source: Sequence[tuple[object, Sequence[str]]], problems: Problems) -> None:
    """Report keypoints of two sources that seem to be the same one. Names that one source has both of are distinct.

    `problems` gets an error where only case and punctuation differ, and a warning where the spelling is close.
    """
    source_of = {name: source for source, names in reversed(names_by_source) for name in names}
    every = list(dict.fromkeys(name for _, names in names_by_source for name in names))
    for at, name in enumerate(every):
        earlier = [each for each in every[:at] if not any({name, each} <= set(names) for _, names in names_by_source)]
        by_spelling = {_spelling(each): each for each in earlier}
        for close in difflib.get_close_matches(_spelling(name), by_spelling, n=1, cutoff=_ALIKE):
            other = by_spelling[close]
            facts = f"{source_of[name]} has {name}, and {source_of[other]} has {other}."
            advice = f"If they are one keypoint, join them with 'dataset.rename={{{name}:{other}}}'."
            if close == _spelling(name):
                problems.errors.append(f"{facts} {advice} If not, rename one of them to something else.")
            else:
                problems.warnings.append(f"{facts} {advice}")


def _spelling(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()
