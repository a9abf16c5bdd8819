"""Tracks that stay in their files until they are used, so that they can have any length."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from posefeed.errors import InputError, some_of
from posefeed.formats.track_tables import track_blocks
from posefeed.geometry.consensus import merge_candidates
from posefeed.tracks import CANDIDATES, PER_FRAME, PoseTracks, joined

_LEAST_RADIUS = 10  # Pixels, within which the members of an ensemble have found the same thing.


class LazyTracks(PoseTracks):
    """The arrays are loaded when one is first used, and `blocks` never loads them. A subclass gives `read_blocks`."""

    def __len__(self) -> int:
        return sum(map(len, self.read_blocks()))

    def __getattr__(self, name: str) -> Any:
        if name not in PER_FRAME:
            raise AttributeError(name)
        return getattr(self._loaded, name)

    def blocks(self) -> Iterator[PoseTracks]:
        """Yield the frames in order, a few thousand at a time."""
        is_in_memory = vars(self).keys() & {"_loaded", *PER_FRAME}  # The caller may then have changed the arrays.
        return super().blocks() if is_in_memory else self.read_blocks()

    def read_blocks(self) -> Iterator[PoseTracks]:
        """Yield the frames as the files have them."""
        raise NotImplementedError

    @cached_property
    def _loaded(self) -> PoseTracks:
        return joined(list(self.read_blocks()))


class TableTracks(LazyTracks):
    """The tracks in any tool's CSV or H5 file at `path`."""

    def __init__(self, path: Path) -> None:
        first = next(track_blocks(path))
        self.path, self.keypoint_names, self.skeleton = path, first.keypoint_names, []
        self.individuals, self.unique_parts = first.individuals, first.unique_parts

    def read_blocks(self) -> Iterator[PoseTracks]:
        """Yield the frames as the file has them."""
        return track_blocks(self.path, warn=False)


class EnsembleTracks(LazyTracks):
    """Several models' tracks of one video as one, whose candidates are the places on which they agree.

    Args:
        members: Each model's tracks, by the file that they are in.
    """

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
        for blocks in zip_longest(*(member.blocks() for member in self._members.values())):
            if any(each is None or not np.array_equal(each.frame_index, blocks[0].frame_index) for each in blocks):
                raise InputError(f"{some_of(self._members)} cannot be one ensemble: they do not have the same frames.")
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
        tables = [each.table()[:, :, list(map(each.keypoint_names.index, self.keypoint_names))] for each in blocks]
        values = np.stack(tables, axis=-2)
        apart = np.ma.masked_invalid(np.linalg.norm(np.diff(values[..., :2], axis=-2), axis=-1))
        radius = max(_LEAST_RADIUS, 5 * float(np.ma.filled(np.ma.median(apart), 0)))
        return merge_candidates(values[..., None, :], radius, min(CANDIDATES, len(blocks)))
