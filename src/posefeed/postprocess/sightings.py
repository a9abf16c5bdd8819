"""The candidates of each point in each frame, and the best path through them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np

from posefeed.postprocess.stretches import Stretches
from posefeed.tracks import PoseTracks

_REACH = 8  # A step of a path may leap to a frame this far ahead. After a longer gap, the path starts afresh.
_MEMORY = 64  # Rows, beyond which a sighting hardly changes the path.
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
        x, y, confidence, spread = np.moveaxis(values.astype(float, copy=False), -1, 0)
        is_found = np.isfinite(x + y + confidence + spread)
        places, confidence, spread = (np.where(is_found, each, 0) for each in (x + 1j * y, confidence, spread))
        times = views[0].time
        if times is None or (np.diff(times) <= 0).any():
            times = views[0].frame_index.astype(float)
        return cls(times, places, confidence.clip(0, 1), spread)

    def along(self, paths: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the (T, N) places, confidence and spread of the candidates in `paths`, which are 0 where it has -1."""
        cells = np.arange(paths.size).reshape(paths.shape) * self.places.shape[-1] + paths
        return tuple(values.take(cells) * (paths >= 0) for values in (self.places, self.confidence, self.spread))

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
    leeway = reach**2 + (2 * _stroke_speeds(places[..., 0], gains[..., 0], times)) ** 2
    stretches = Stretches(len(times), _MEMORY, _MEMORY)
    points = np.stack([places.real, places.imag], axis=1, dtype=np.float32).swapaxes(-1, -2)
    arrays = points, gains.astype(np.float32).swapaxes(-1, -2), leeway.astype(np.float32)
    own_times = stretches.cut(np.broadcast_to(times[:, None], leeway.shape))
    # A whole track has a path however little that gains. In a part of one, the path must be worth its start.
    least = _START_COST if len(stretches) > 1 else -np.inf
    return stretches.joined(_viterbi(own_times, least, *map(stretches.cut, arrays)))


def _viterbi(times: np.ndarray, least: float, points: np.ndarray, gains: np.ndarray, leeway: np.ndarray) -> np.ndarray:
    """Return those of `best_paths` that score above the `least`.

    `times` and `leeway`, in square pixels, are (T, N). `points` are (T, 2, C, N), and `gains` are (T, C, N).
    """
    count, each, tracks = gains.shape
    # The states of a track lie in one column, by frame and then by candidate, after some that stand for earlier frames.
    lead, columns, candidates = _REACH * each, np.arange(tracks), np.arange(each)[:, None]
    where = np.pad(points.swapaxes(0, 1).reshape(2, -1, tracks), [(0, 0), (lead, 0), (0, 0)])
    when = np.vstack([times[[0] * _REACH] - 1, times])
    score, velocity = np.full(where.shape[1:], -np.inf, np.float32), np.zeros_like(where)
    previous = np.zeros(score.shape, np.int32)
    ended_score, ended = np.full(tracks, _START_COST, np.float32), previous[0]  # The best path that is out of reach.

    for frame in range(count):
        past, now = slice(frame * each, lead + frame * each), slice(lead + frame * each, lead + (frame + 1) * each)
        elapsed = (times[frame] - when[frame : frame + _REACH]).astype(np.float32).repeat(each, axis=0)
        steps = where[:, now, None] - where[:, None, past]
        squares, misses = steps**2, (steps - (velocity[:, past] * elapsed)[:, None]) ** 2
        strayed = np.minimum(squares[0] + squares[1], misses[0] + misses[1])
        offer, best = _highest(score[past] - _JUMP_COST * np.log(1 + strayed / (leeway[frame] * elapsed)))
        afresh = ended_score - _START_COST
        goes_on, cells = offer >= afresh, best * tracks + columns
        score[now] = np.maximum(offer, afresh) + gains[frame]
        previous[now] = np.where(goes_on, past.start + best, ended)
        step = where[:, now] - where[:, past].reshape(2, -1).take(cells, axis=1)
        velocity[:, now] = goes_on * step / elapsed.take(cells)

        for state, leaving in enumerate(score[past][:each], past.start):
            ended, ended_score = np.where(leaving > ended_score, state, ended), np.maximum(ended_score, leaving)

    is_chosen, last = np.zeros(score.shape, bool), np.where(score.max(axis=0) > least, score.argmax(axis=0), 0)
    while last.any():
        is_chosen[last, columns], last = True, previous[last, columns]
    return (is_chosen[lead:].reshape(gains.shape) * (candidates + 1)).sum(axis=1) - 1


def _highest(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the `max` and the `argmax` of each column of (..., R, N) `values`. NumPy's own `argmax` is slow there."""
    highest, rows = values.max(axis=-2), values.shape[-2]
    countdown = np.arange(rows, 0, -1, dtype=np.uint16)[:, None]
    return highest, rows - ((values == highest[..., None, :]) * countdown).max(axis=-2).astype(int)


def _stroke_speeds(places: np.ndarray, gains: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the (T, N) highest speeds near each frame that (T, N) `places` keep up for two steps in one direction.

    That tells a real stroke from a jump, which is one step, and from flickering, which goes to and fro.
    """
    steps = np.diff(np.where(gains > 0, places, np.nan), axis=0) / np.diff(times)[:, None]
    first, second = steps[:-1], steps[1:]
    with np.errstate(invalid="ignore"):
        kept_up = np.fmax((first * second.conj()).real / np.maximum(np.abs(first), np.abs(second)), 0)
    padded = np.pad(kept_up, [(4, 4), (0, 0)])
    return reduce(np.maximum, (padded[shift : shift + len(places)] for shift in range(6)))
