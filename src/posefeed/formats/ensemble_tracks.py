"""The tracks of an ensemble's members, read as one."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from posefeed.errors import InputError
from posefeed.formats.tracks import LazyTracks
from posefeed.geometry.consensus import merge_candidates
from posefeed.tracks import CANDIDATES, PoseTracks, in_step

_LEAST_RADIUS = 10  # Pixels, within which the members of an ensemble have found the same thing.


class EnsembleTracks(LazyTracks):
    """Several models' tracks of one video as one, whose candidates are the places on which the members agree."""

    def __init__(self, members: dict[Path, PoseTracks]) -> None:
        (path, first), *others = members.items()
        for other_path, other in others:
            if (sorted(other.keypoint_names), other.individuals) != (sorted(first.keypoint_names), first.individuals):
                raise InputError(f"{path} and {other_path} cannot be one ensemble: their keypoints or animals differ.")
        self._members, self.keypoint_names, self.individuals = members, first.keypoint_names, first.individuals
        self.path, self.skeleton, self.video, self.unique_parts = path, first.skeleton, first.video, first.unique_parts
        errors = [member.model_error for member in members.values() if member.model_error]
        self.model_error = float(np.mean(errors)) if errors else None

    def read_blocks(self) -> Iterator[PoseTracks]:
        """Yield the merged frames."""
        for blocks in in_step(list(self._members.values())):
            merged = self._merged(blocks)
            best = np.where(merged[..., 0, 2:3] > 0, merged[..., 0, :], np.nan)
            yield blocks[0].replace(
                keypoints=best[..., :2],
                confidence=best[..., 2],
                std=None,
                candidates=merged,
                model_error=self.model_error,
            )

    def _merged(self, blocks: Sequence[PoseTracks]) -> np.ndarray:
        values = np.stack([each.table(self.keypoint_names) for each in blocks], axis=-2)
        apart = np.ma.masked_invalid(np.linalg.norm(np.diff(values[..., :2], axis=-2), axis=-1))
        radius = max(_LEAST_RADIUS, 5 * float(np.ma.filled(np.ma.median(apart), 0)))
        return merge_candidates(values[..., None, :], radius, min(CANDIDATES, len(blocks)))
