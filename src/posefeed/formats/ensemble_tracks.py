"""The tracks of an ensemble's members, read as one."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy

from posefeed.errors import InputError, some_of
from posefeed.formats.in_step import in_step
from posefeed.geometry.consensus import SameAnimals, agreeing_radius, merge_candidates
from posefeed.tracks import CANDIDATES, LazyTracks, PoseTracks


class EnsembleTracks(LazyTracks):
    """Several models' tracks of one video as one, whose candidates are the places on which the members agree.

    Animals are matched by place in each frame. They have the names of the first member among those that have the most.
    """

    def __init__(self, members: dict[Path, PoseTracks]) -> None:
        (path, first), *others = members.items()
        for other_path, other in others:
            if different := set(other.keypoint_names) ^ set(first.keypoint_names):
                raise InputError(
                    f"{path} and {other_path} cannot be one ensemble: only one of them has the keypoints "
                    f"{some_of(sorted(different))}. Smooth each apart."
                )
        self._members = sorted(members.values(), key=lambda member: -len(member.individuals))
        self.keypoint_names, self.individuals = first.keypoint_names, self._members[0].individuals
        self.path, self.skeleton, self.video = path, first.skeleton, first.video
        self.unique_parts, self.is_named = self._members[0].unique_parts, self._members[0].is_named
        errors = [member.model_error for member in self._members if member.model_error is not None]
        self.model_error = float(np.mean(errors)) if len(errors) == len(members) else None

    def read_blocks(self) -> Iterator[PoseTracks]:
        """Yield the merged frames."""
        orders_in = SameAnimals(np.array([self._by_name(member) for member in self._members]))
        for blocks in in_step(self._members):
            values = np.stack([self._padded(block) for block in blocks], axis=1)
            radius = agreeing_radius(values[..., :2])
            if len(self.individuals) > 1:
                orders = np.array([orders_in(poses, radius) for poses in values[..., :2]])
                values = np.take_along_axis(values, orders[..., None, None], axis=2)
            merged = merge_candidates(np.moveaxis(values, 1, 3)[..., None, :], radius, min(CANDIDATES, len(blocks)))
            best = np.where(merged[..., 0, 2:3] > 0, merged[..., 0, :], np.nan)
            yield blocks[0].replace(
                keypoints=best[..., :2],
                confidence=best[..., 2],
                keypoint_names=self.keypoint_names,
                std=None,
                candidates=merged,
                model_error=self.model_error,
            )

    def _by_name(self, member: PoseTracks) -> np.ndarray:
        """Return the (A,) order of a `member`'s animals that puts each in the place of its namesake, if it has one."""
        names = [*member.individuals, *[None] * (len(self.individuals) - len(member.individuals))]
        differ = [[ours != theirs for theirs in names] for ours in self.individuals]
        return scipy.optimize.linear_sum_assignment(differ)[1]

    def _padded(self, block: PoseTracks) -> np.ndarray:
        """Return a member's (T, A, K, 3) x, y and confidence, with NaN for the animals that it has too few."""
        lacking = len(self.individuals) - len(block.individuals)
        return np.pad(block.table(self.keypoint_names), [(0, 0), (0, lacking), (0, 0), (0, 0)], constant_values=np.nan)
