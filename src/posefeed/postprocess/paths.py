"""Choosing among each frame's candidates: the best path through time, by Viterbi's algorithm.

Places are complex numbers, x + iy, in pixels. N tracks are followed side by side.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_REACH = 8  # A step of a path may leap to a frame this far ahead. After a longer gap, the path starts afresh.
_START_COST = 2.0
_JUMP_COST = 3.0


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
