"""Which animal in one camera is which in another, by how well their points meet in space."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations, product

import numpy as np
import scipy

from posefeed.formats.in_step import side_by_side
from posefeed.geometry.cameras import Camera
from posefeed.geometry.triangulation import triangulate
from posefeed.tracks import BLOCK_FRAMES, PoseTracks

Group = dict[int, int]  # One animal: its track in each view that sees it, by the view's number.

_WINDOW = 8  # Rows that are matched together.
_SAMPLED_EVERY = 2


@dataclass
class MatchedViews:
    """The animals of a session. They are matched anew in every short window, which mends a swap in one camera.

    Attributes:
        views: Each camera's tracks.
        cameras: Their cameras.
        max_error: Two tracks are not one animal if their points lie further from their reprojections, in pixels.
        min_confidence: Points below it are not compared.
        unused: The numbers of the views that are left out.
        count: The number of animals that two cameras or more have seen.
    """

    views: Sequence[PoseTracks]
    cameras: Sequence[Camera]
    max_error: float
    min_confidence: float
    unused: Collection[int] = ()
    count: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        self._changes: dict[int, dict[int, Group]] = {}  # By frame, the animals' groups from there on.
        known: dict[tuple[int, int], int] = {}  # The animal that each view's track was last a part of.
        last_places: dict[int, np.ndarray] = {}
        previous = None
        for frames, values in self._windows():
            groups = self._groups(values)
            places = [self._place(group, values) for group in groups]
            rows = self._named(groups, places, known, last_places)
            animals = {animal: groups[row] for animal, row in rows.items()}
            last_places |= {animal: places[row] for animal, row in rows.items()}
            known |= {member: animal for animal, group in animals.items() for member in group.items()}
            if animals != previous:
                self._changes[int(frames[0])] = previous = animals

    def changes(self) -> Iterator[tuple[int, int, list[str]]]:
        """Yield each frame from which an animal has other tracks, with the animal and its track in each view."""
        previous: dict[int, Group] = {}
        for frame, animals in self._changes.items():
            for animal in sorted(animals.keys() | previous.keys()):
                if (group := animals.get(animal, {})) != previous.get(animal):
                    yield (
                        frame,
                        animal,
                        [view.individuals[group[v]] if v in group else "" for v, view in enumerate(self.views)],
                    )
            previous = animals

    def blocks_of(self, animal: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield (T,) frame numbers and the (T, V, K, 3) x, y and confidence of the numbered `animal`."""
        animals: dict[int, Group] = {}
        waiting = []
        for frames, values in self._windows():
            animals = self._changes.get(int(frames[0]), animals)
            own = np.full((len(frames), len(values), *values[0].shape[2:]), np.nan)
            for view, track in animals.get(animal, {}).items():
                own[:, view] = values[view][:, track]
            waiting.append((frames, own))
            if len(waiting) * _WINDOW >= BLOCK_FRAMES:
                yield _joined(waiting)
                waiting = []
        if waiting:
            yield _joined(waiting)

    def _windows(self) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
        """Yield frame numbers, and each view's (T, A, K, 3) values."""
        for frames, tables in side_by_side(self.views):
            for start in range(0, len(frames), _WINDOW):
                yield frames[start : start + _WINDOW], [each[start : start + _WINDOW] for each in tables]

    def _groups(self, values: list[np.ndarray]) -> list[Group]:
        """Merge the best-fitting pairs first, for as long as every two tracks of a group fit."""
        errors = self._errors(values)
        group_of: dict[tuple[int, int], frozenset[tuple[int, int]]] = {}
        for (first, second), _ in sorted(errors.items(), key=lambda item: item[1]):
            merged = group_of.get(first, frozenset([first])) | group_of.get(second, frozenset([second]))
            fit = all(
                a[0] != b[0] and errors.get((a, b), 0) <= self.max_error for a, b in combinations(sorted(merged), 2)
            )
            if fit:
                group_of |= dict.fromkeys(merged, merged)
        return [dict(group) for group in sorted(map(sorted, set(group_of.values())))]

    def _errors(self, values: list[np.ndarray]) -> dict[tuple[tuple[int, int], tuple[int, int]], float]:
        """Return the median reprojection error of each two tracks in different views that were seen together."""
        seen = [
            np.where(each[..., 2:] >= self.min_confidence, each[..., :2], np.nan)[::_SAMPLED_EVERY] for each in values
        ]
        present = [np.flatnonzero(np.isfinite(each).any(axis=(0, 2, 3))).tolist() for each in seen]
        errors = {}
        for v, w in combinations([view for view in range(len(seen)) if view not in self.unused], 2):
            if pairs := list(product(present[v], present[w])):
                points = np.array([[seen[v][:, a].reshape(-1, 2), seen[w][:, b].reshape(-1, 2)] for a, b in pairs])
                distances = triangulate([self.cameras[v], self.cameras[w]], points).errors
                for (a, b), own in zip(pairs, distances, strict=True):
                    if np.isfinite(own).any():
                        errors[(v, a), (w, b)] = float(np.median(own[np.isfinite(own)]))
        return errors

    def _place(self, group: Group, values: list[np.ndarray]) -> np.ndarray:
        """Return the (3,) middle in the world of the better half of a group's points, which may span a swap."""
        points = np.stack([values[view][:, track, :, :2] for view, track in group.items()], axis=1)
        found = triangulate([self.cameras[view] for view in group], points)
        return np.median(found.world[found.errors <= np.nanmedian(found.errors)], axis=0)

    def _named(
        self,
        groups: list[Group],
        places: list[np.ndarray],
        known: dict[tuple[int, int], int],
        last_places: dict[int, np.ndarray],
    ) -> dict[int, int]:
        """Return each animal's group: the one that has most of its tracks, or in a tie the one nearest to it."""
        votes, distances = np.zeros((2, len(groups), self.count))
        for row, group in enumerate(groups):
            distances[row] = [np.linalg.norm(places[row] - last_places[animal]) for animal in range(self.count)]
            for member in filter(known.__contains__, group.items()):
                votes[row, known[member]] += 1
        votes *= 1 - 0.1 * distances / distances.max(initial=1e-9)
        pairs = zip(*scipy.optimize.linear_sum_assignment(-votes), strict=True)
        chosen = {row: int(animal) for row, animal in pairs if votes[row, animal]}
        # Where no camera has more tracks than there are animals, a group without votes is one of those.
        free = [animal for animal in range(self.count) if animal not in chosen.values()]
        for row in (row for row in range(len(groups)) if row not in chosen):
            if free and self.count >= max(len(view.individuals) for view in self.views):
                chosen[row] = free.pop(0)
            else:
                chosen[row], self.count = self.count, self.count + 1
        return {animal: row for row, animal in chosen.items()}


def _joined(windows: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    frames, values = zip(*windows, strict=True)
    return np.concatenate(frames), np.concatenate(values)
