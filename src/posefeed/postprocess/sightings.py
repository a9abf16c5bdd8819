"""The candidates of each point in each frame, and the best path through them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from posefeed.tracks import PoseTracks

_REACH = 8  # A step of a path may leap to a frame this far ahead. After a longer gap, the path starts afresh.
_START_COST = 2.0
_JUMP_COST = 3.0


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


def best_paths(places: np.ndarray, gains: np.ndarray, times: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """Return (T, N) numbers of the chosen candidates, with -1 where a path takes none.

    A path collects the gains of its candidates, and pays for each step by how far it lands from where the point was or
    was heading, whichever is nearer. During a fast stroke it pays less.

    Args:
        places: (T, N, C) candidates. They must be finite.
        gains: (T, N, C), by how much each is likelier than no sighting, as a logarithm; -inf if it is absent.
        times: (T,) increasing times, in frames.
        reach: (N,) how far each point can stray in one frame at little cost, in pixels.
    """
    count, tracks, each = places.shape
    # The states of a track lie in one row, by frame and then by candidate, after some that stand for earlier frames.
    lead, rows = _REACH * each, np.arange(tracks)[:, None]
    where = np.pad(places.transpose(1, 0, 2).reshape(tracks, -1), [(0, 0), (lead, 0)]).astype(np.complex64)
    when = np.concatenate([np.full(lead, times[0] - 1), times.repeat(each)])
    score, velocity = np.full(where.shape, -np.inf, np.float32), np.zeros_like(where)
    previous = np.full(where.shape, -1)
    ended_score, ended = np.full(tracks, _START_COST), np.full(tracks, -1)  # The best path that is out of reach.
    leeway = (reach**2 + (2 * _stroke_speeds(places[..., 0], gains[..., 0], times)) ** 2).astype(np.float32)

    for frame in range(count):
        past, now = slice(frame * each, lead + frame * each), slice(lead + frame * each, lead + (frame + 1) * each)
        elapsed = (times[frame] - when[past]).astype(np.float32)
        steps, heading = where[:, now, None] - where[:, None, past], velocity[:, None, past]
        strayed = np.minimum(np.abs(steps), np.abs(steps - heading * elapsed))
        offers = score[:, None, past] - _JUMP_COST * np.log1p(strayed**2 / (leeway[frame, :, None, None] * elapsed))
        best = offers.argmax(axis=-1)
        offer, afresh = offers[rows, np.arange(each), best], ended_score[:, None] - _START_COST
        goes_on = offer >= afresh
        score[:, now] = np.maximum(offer, afresh) + gains[frame]
        previous[:, now] = np.where(goes_on, past.start + best, ended[:, None])
        velocity[:, now] = goes_on * steps[rows, np.arange(each), best] / elapsed[best]

        leaving = score[:, past.start : past.start + each]
        ended = np.where(leaving.max(axis=1) > ended_score, past.start + leaving.argmax(axis=1), ended)
        ended_score = np.maximum(ended_score, leaving.max(axis=1))

    chosen = np.full((count, tracks), -1)
    for track, state in enumerate(score.argmax(axis=1).tolist()):
        while state >= lead:
            frame, candidate = divmod(state - lead, each)
            chosen[frame, track], state = candidate, previous[track, state]
    return chosen


def _stroke_speeds(places: np.ndarray, gains: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the (T, N) highest speeds near each frame that (T, N) `places` keep up for two steps in one direction.

    That tells a real stroke from a jump, which is one step, and from flickering, which goes to and fro.
    """
    steps = np.diff(np.where(gains > 0, places, np.nan), axis=0) / np.diff(times)[:, None]
    first, second = steps[:-1], steps[1:]
    with np.errstate(invalid="ignore"):
        kept_up = np.fmax((first * second.conj()).real / np.maximum(np.abs(first), np.abs(second)), 0)
    return sliding_window_view(np.pad(kept_up, [(4, 4), (0, 0)]), 6, axis=0).max(axis=-1)[: len(places)]
