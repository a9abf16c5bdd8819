"""What an empty label means, for each keypoint: that the point was out of sight, or that nobody looked for it."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from itertools import chain, compress
from typing import Literal

import numpy as np

from posefeed.errors import Problems, check_choice
from posefeed.formats.images import ImageRef
from posefeed.formats.labels.model import Blank, Labels

log = logging.getLogger(__name__)

Meaning = Blank | Literal["auto"] | Mapping[str, Blank]

_CHANCE = 0.005  # How seldom a keypoint that is hidden at random would have its labels as close together.
_LEAST_SESSION = 5  # In fewer images, a keypoint may well be hidden throughout.
_FILLED, _FILLED_IF_LAST = 0.9, 0.5  # A new keypoint is usually added at the end, so the last ones need less evidence.
_REPLACED = 0.35  # A keypoint whose share of the images is this much higher without another takes that one's place.
_FEWEST = 10  # Fewer images in a row may be one bout of behaviour, and fewer empty labels are not worth a question.
_RARE, _USUAL = 1 / 3, 0.8  # Shares of the images in which a keypoint is labelled.


def with_blanks(labels: Labels, meaning: Meaning, *, find_added: bool = True) -> Labels:
    """Return the `labels`, which are in their files' order, with the empty points hidden that were out of sight.

    The `meaning` is that of all empty labels, or of some keypoints' by name. The others mean what their format says,
    but are unknown in the images that were labelled before their keypoint was added, if `find_added` is true.
    """
    if isinstance(meaning, str) and meaning != "auto":
        return labels.with_blanks_as(meaning)
    given, names = _named(meaning), labels.keypoint_names
    hidden = labels.with_blanks_as("auto").hidden
    is_older = np.zeros_like(hidden)
    for rows, own in labels.by_source() if find_added else ():
        is_older[np.ix_(rows, [names.index(name) for name in own.keypoint_names])] = _predating(own)
    is_older &= hidden & ~labels.hidden
    for name in given:
        check_choice("A keypoint in dataset.blank", name, names)
    for k, name in enumerate(names):
        if name in given:
            hidden[:, k] = labels.with_blanks_as(given[name]).hidden[:, k]
        elif is_older[:, k].any():
            hidden[is_older[:, k], k] = False
            log.info(
                "%s seems to have been added after %d instances were labelled, so it is unknown in those. If it was "
                "out of sight there, set 'dataset.blank={%s:hidden}'.",
                *(name, is_older[:, k].sum(), name),
            )
    return replace(labels, hidden=hidden)


def ask_about_rare(
    labels: Labels,
    meaning: Meaning,
    problems: Problems,
    used: Collection[str] | None = None,
    added: Collection[str] = (),
) -> None:
    """Name each keypoint that is taken for hidden in most of the `labels`, of those that are `used`, or of all.

    A keypoint that was added later and filled in here and there looks just like a tongue. The `labels` have been
    through `with_blanks` with this `meaning`. New keypoints are added at the end of a file, so `problems` gets an error
    only for the last ones, and only if the others are nearly never hidden. It also gets one for those that are known
    to have been `added`.
    """
    if meaning not in ("hidden", "unknown"):
        for _, own in labels.by_source():
            asked = [name for name in used or own.keypoint_names if name not in _named(meaning)]
            _ask_about(own, asked, added, problems)


def _ask_about(labels: Labels, asked: Collection[str], added: Collection[str], problems: Problems) -> None:
    names = labels.keypoint_names
    is_blank = np.array([np.isin(names, each.blank) for each in labels.instances]).reshape(-1, len(names))
    images = list(_rows_by_image(labels, range(len(labels))).values())
    is_labelled = _in_any(np.isfinite(labels.keypoints[..., 0]), images)
    filled, empty = is_labelled.sum(axis=0), (_in_any(is_blank & labels.hidden, images) & ~is_labelled).sum(axis=0)
    is_rare = filled < _RARE * len(images)
    are_others_usual = not is_rare.all() and np.median(filled[~is_rare]) >= _USUAL * len(images)
    for k, name in enumerate(names):
        if name in asked and filled[k] and empty[k] >= max(filled[k], 1 if name in added else _FEWEST):
            counts = f"{name} is labelled in {filled[k]} images, and empty in {empty[k]}."
            unknown = f"If it was added later, or skipped, set 'dataset.blank={{{name}:unknown}}'."
            if name in added or (are_others_usual and is_rare[k:].all() and empty[k] >= 2 * filled[k]):
                file = labels.instances[0].origin.rpartition(", ")[0]
                hidden = f"If it was out of sight in those, set 'dataset.blank={{{name}:hidden}}'."
                problems.errors.append(f"{file}: {counts} {hidden} {unknown}")
            else:
                log.info("%s It is taken for hidden in those. %s", counts, unknown)


def _named(meaning: Meaning) -> Mapping[str, Blank]:
    return {} if isinstance(meaning, str) else meaning


def _rows_by_image(labels: Labels, rows: Iterable[int]) -> dict[ImageRef, list[int]]:
    """Return those of the `rows` that have a point, for each image."""
    is_begun, found = np.isfinite(labels.keypoints).any(axis=(1, 2)), defaultdict(list)
    for row in rows:
        if is_begun[row]:
            found[labels.instances[row].image].append(row)
    return found


def _in_any(flags: np.ndarray, groups: list[list[int]]) -> np.ndarray:
    return np.array([flags[rows].any(axis=0) for rows in groups], bool).reshape(-1, flags.shape[1])


def _predating(labels: Labels) -> np.ndarray:
    """Return (N, K), true where an instance seems older than the keypoint. Each camera is judged on its own."""
    is_older = np.zeros_like(labels.hidden)
    for view in {each.view for each in labels.instances}:
        images = _rows_by_image(labels, (row for row, each in enumerate(labels.instances) if each.view == view))
        is_labelled = _in_any(np.isfinite(labels.keypoints[..., 0]), list(images.values()))
        sessions = np.unique([image.session for image in images], return_inverse=True)[1]
        is_last = True
        for k in np.flatnonzero(is_labelled.any(axis=0))[::-1]:
            outside = _outside_stretch(is_labelled, k, sessions, _FILLED_IF_LAST if is_last else _FILLED)
            is_older[list(chain(*compress(images.values(), outside))), k] = True
            is_last &= bool(outside.any())
    return is_older


def _outside_stretch(is_labelled: np.ndarray, k: int, sessions: np.ndarray, least: float) -> np.ndarray:
    """Return which of N images lie outside the stretch of work in which keypoint `k` was labelled, if there is one.

    `is_labelled` is (N, K), and `sessions` numbers each image's session. The stretch is the sessions that have the
    keypoint, less the images either before its first label or after its last, since labels that begin and also end
    midway are a bout of behaviour. The keypoint must be in this `least` share of the stretch.
    """
    (filled,) = np.nonzero(is_labelled[:, k])
    fewest = min(_FEWEST, len(sessions) / 4)
    is_inside = np.isin(sessions, sessions[filled]) | (np.bincount(sessions) < _LEAST_SESSION)[sessions]
    end = max(slice(filled[0]), slice(filled[-1] + 1, None), key=lambda rows: is_inside[rows].sum())
    if len(sessions[end]) >= fewest:
        is_inside[end] = False
    if is_inside.mean() ** len(filled) > _CHANCE or len(filled) < max(fewest, least * is_inside.sum()):
        return np.zeros_like(is_inside)
    # If the other images have a keypoint in its place, as when an animal shows its other side, it was out of sight.
    gains = is_labelled[~is_inside].mean(axis=0) - is_labelled[is_inside].mean(axis=0)
    return ~is_inside & (gains.max() < _REPLACED)
