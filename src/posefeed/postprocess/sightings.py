"""The tracks of all of a session's views and animals side by side, in the form that smoothing works on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from posefeed.tracks import PoseTracks


@dataclass(frozen=True)
class Sightings:
    """C candidates for each of N points in T frames. An absent candidate is all 0.

    Attributes:
        times: (T,) in seconds, or frame numbers where those are unknown.
        places: (T, N, C) x + iy in pixels.
        confidence: (T, N, C), from 0 to 1.
        spread: (T, N, C) standard deviations in pixels among the members of an ensemble.
    """

    times: np.ndarray
    places: np.ndarray
    confidence: np.ndarray
    spread: np.ndarray

    @classmethod
    def of(cls, views: Sequence[PoseTracks]) -> Self:
        """Gather the candidates of the `views`, which are in memory. Without any, each point is its only candidate."""
        parts = [_candidates(view) for view in views]
        most = max(part.shape[2] for part in parts)
        values = np.hstack([np.pad(part, [(0, 0), (0, 0), (0, most - part.shape[2]), (0, 0)]) for part in parts])
        values = np.where(np.isfinite(values).all(axis=-1, keepdims=True), values, 0).astype(float)
        times = views[0].time
        if times is None or (np.diff(times) <= 0).any():
            times = views[0].frame_index.astype(float)
        return cls(times, values[..., 0] + 1j * values[..., 1], values[..., 2].clip(0, 1), values[..., 3])

    def along(self, paths: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the (T, N) places, confidence and spread of the candidates in `paths`, which are 0 where it has -1."""
        return tuple(
            np.take_along_axis(values, paths[..., None], axis=-1)[..., 0] * (paths >= 0)
            for values in (self.places, self.confidence, self.spread)
        )

    def dissent(self, chosen: np.ndarray) -> np.ndarray:
        """Return the (T, N) variance along one axis of an ensemble's candidates around the (T, N) `chosen` places.

        It is 0 for a single model, whose other peaks are no second opinion.
        """
        weights = self.confidence * self.spread.any(axis=(0, 2), keepdims=True)
        squares = np.abs(self.places - chosen[..., None]) ** 2 / 2
        return (weights * squares).sum(axis=-1) / np.maximum(weights.sum(axis=-1), 1e-12)


def _candidates(tracks: PoseTracks) -> np.ndarray:
    """Return (T, A * K, C, 4) candidates. An earlier step may have moved or removed a point, and that counts."""
    values = np.zeros((*tracks.confidence.shape, 1, 4)) if tracks.candidates is None else tracks.candidates.copy()
    values[..., 0, :3] = tracks.table()
    values[np.isnan(tracks.keypoints[..., 0])] = np.nan
    return values.reshape(len(tracks), -1, *values.shape[-2:])


def columns_of(views: Sequence[PoseTracks]) -> list[np.ndarray]:
    """Return, for each of the `views`, the (A, K) columns that its animals' keypoints have in `Sightings`."""
    columns, start = [], 0
    for view in views:
        shape = len(view.individuals), len(view.keypoint_names)
        columns.append(start + np.arange(np.prod(shape)).reshape(shape))
        start += columns[-1].size
    return columns
