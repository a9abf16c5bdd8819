"""How well tracks keep who is who: IDF1 and identity switches, as the MOT benchmarks define them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import scipy

from posefeed.evaluation.comparison import SAME_ANIMAL, Comparison
from posefeed.formats.labels import Labels
from posefeed.formats.labels.sleap import UNTRACKED

Frame = tuple[list[str], list[str], np.ndarray]  # The true animals, the tracks, and the similarity of each pair.

_CLOSE_FRAMES = 5


def are_true_tracks(labels: Labels) -> bool:
    """Return whether the `labels` name several animals in frames so close that a person could have followed them."""
    names, numbers = set(labels.individuals), {each.image.number for each in labels.instances}
    are_named = len({name for name in names if not name.startswith(UNTRACKED)}) > 1
    steps = np.diff(sorted(number for number in numbers if number is not None))
    return are_named and len(steps) > 0 and bool(np.median(steps) <= _CLOSE_FRAMES)


def identity_scores(videos: Iterable[Iterable[Frame]]) -> dict[str, Any]:
    """Return `idf1` and `identity_switches` over some `videos`, each of which is its frames in order."""
    right = total = switches = 0
    for frames in map(list, videos):
        together: Counter[tuple[str, str]] = Counter()
        for animals, tracks, similarity in frames:
            together.update((animals[a], tracks[t]) for a, t in np.argwhere(similarity >= SAME_ANIMAL))
            total += len(animals) + len(tracks)
        if together:
            counts = pd.Series(together).unstack(fill_value=0).to_numpy()
            right += int(counts[scipy.optimize.linear_sum_assignment(counts, maximize=True)].sum())
        switches += _switches(frames)
    return {"idf1": 2 * right / max(total, 1), "identity_switches": switches}


def videos_of(comparison: Comparison) -> Iterator[list[Frame]]:
    """Yield the frames of each recording in a `comparison`, whose poses have identities."""
    labels, by_session = comparison.labels, defaultdict(list)
    is_labelled = np.isfinite(labels.keypoints).any(axis=(1, 2))
    for every, found in comparison.by_image():
        image, rows = labels.instances[every[0]].image, [row for row in every if is_labelled[row]]
        names = [labels.instances[row].individual for row in rows], [comparison.individuals[pose] for pose in found]
        similarity = comparison.similarity(rows, found) if rows and found else np.empty((len(rows), len(found)))
        by_session[image.session].append((image.number or 0, (*names, similarity)))
    for frames in by_session.values():
        yield [frame for _, frame in sorted(frames, key=lambda numbered: numbered[0])]


def _switches(frames: Iterable[Frame]) -> int:
    """An animal stays with its track of the frame before for as long as the two are alike enough."""
    count = 0
    latest: dict[str, str] = {}
    previous: set[tuple[str, str]] = set()
    for animals, tracks, similarity in frames:
        if similarity.size:
            is_kept = np.array([[(animal, track) in previous for track in tracks] for animal in animals])
            scores = (1000 * is_kept + similarity) * (similarity >= SAME_ANIMAL)
            pairs = zip(*scipy.optimize.linear_sum_assignment(scores, maximize=True), strict=True)
            previous = {(animals[a], tracks[t]) for a, t in pairs if scores[a, t] > 0}
            count += sum(latest.get(animal, track) != track for animal, track in previous)
            latest |= dict(previous)
    return count
