"""A Kalman smoother for points whose velocity changes at random, and the fitting of its noise.

Places are x and y in pixels. Both axes have the same noise, so they share their variances, which are those of one axis.
N tracks are followed side by side, and each has its own times. A sighting's weight is one over its variance.
"""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from posefeed.postprocess.stretches import Stretches

UNKNOWN = 1e8  # The variance of a place that has not been seen yet, in square pixels.
UNKNOWN_VELOCITY = 1e4
_AGILITIES = np.logspace(-2.5, 5, 11)  # The process noises that are tried, as multiples of the jitter's variance.
_NEIGHBOURS = 4
_MEMORY = 54  # The rows after which a filter has forgotten how it began, ...
_RECOVERY = 256  # ... and the same for one that distrusts what it did not foresee, and so can lose its point for long.
_DEGREES = 4  # Of freedom, in the Student's t that lets a sighting be far off.
_LEAST_JITTER = 0.05
_LONGEST_STEP = 10_000  # Frames. A point is forgotten by then, and a longer step would only lose digits.
_NEGLIGIBLE = -40  # The logarithm of a weight. Much smaller ones are subnormal numbers, which are slow.


class _State(NamedTuple):
    """The place and the velocity have x and y on their first axis."""

    place: np.ndarray
    velocity: np.ndarray
    place_variance: np.ndarray
    covariance: np.ndarray
    velocity_variance: np.ndarray

    @classmethod
    def unknown(cls, places: np.ndarray, weights: np.ndarray) -> "_State":
        first = np.take_along_axis(places, (weights > 0).argmax(axis=0)[None, None], axis=0)[0]
        zero = np.zeros_like(weights[0])
        return cls(first, np.zeros_like(first), zero + UNKNOWN, zero, zero + UNKNOWN_VELOCITY)

    def advanced(self, time: np.ndarray, agility: np.ndarray) -> "_State":
        place, velocity, pp, pv, vv = self
        gained = time * agility
        new_pv = pv + time * (vv + gained / 2)
        new_pp = pp + time * (pv + new_pv - time / 6 * gained)
        return _State(place + time * velocity, velocity, new_pp, new_pv, vv + gained)

    def updated(self, surprise: np.ndarray, weight: np.ndarray) -> "_State":
        place, velocity, pp, pv, vv = self
        ratio, pull = 1 + pp * weight, weight * surprise
        new_pp, new_pv = pp / ratio, pv / ratio
        margin = 1 + 8 * np.finfo(vv.dtype).eps  # A difference of two large variances could be rounded to below 0.
        new_vv = margin * vv - weight * pv * new_pv
        return _State(place + new_pp * pull, velocity + new_pv * pull, new_pp, new_pv, new_vv)


class _Update(NamedTuple):
    """What the backward pass needs of one frame."""

    step: np.ndarray
    sighting: np.ndarray
    weight: np.ndarray
    expected_variance: np.ndarray
    place: np.ndarray
    place_variance: np.ndarray
    covariance: np.ndarray


def smooth(
    places: np.ndarray, noise: np.ndarray, agility: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (T, 2, N) places and their (T, N) variances, given all the sightings, by Bryson and Frazier's method.

    Args:
        places: (T, 2, N) sightings. They must be finite.
        noise: (T, N) their variances in square pixels, inf where there is no sighting.
        agility: (T, N) the variance that the velocity gains in one frame, on the way to each frame.
        times: (T, N) increasing times, in frames.
    """
    updates = _filtered(places, 1 / noise, agility, times)
    return _smoothed_places(updates), _smoothed_variances(updates)


def smooth_robustly(
    places: np.ndarray, noise: np.ndarray, jitter: np.ndarray, times: np.ndarray, max_gap: int
) -> tuple[np.ndarray, np.ndarray]:
    """Smooth tracks with the agility fitted around each frame, and with less trust in sightings that lie far off.

    It returns the (T, N) places as x + iy, and their variances.

    Args:
        places: (T, N) sightings as x + iy. They must be finite.
        noise: (T, N) their variances in square pixels, inf where there is no sighting.
        jitter: (N,) the variance of a fully confident sighting.
        times: (T,) increasing times, in frames.
        max_gap: The results are good in gaps of up to this many rows.
    """
    arrays = np.stack([places.real, places.imag], axis=1), noise, np.broadcast_to(times[:, None], noise.shape)
    stretches = Stretches(len(times), _RECOVERY, _NEIGHBOURS)
    points, noise, times = map(stretches.cut, arrays)
    agility = stretches.joined(fit_agility(points, noise, np.tile(jitter, len(stretches)), times))

    stretches = Stretches(len(agility), _MEMORY + max_gap, _MEMORY + max_gap)
    points, noise, times, agility = map(stretches.cut, (*arrays, agility))
    trusted = noise
    for _ in range(2):
        misses = points - _smoothed_places(_filtered(points, 1 / trusted, agility, times))
        trusted = noise * _distrust((misses[:, 0] ** 2 + misses[:, 1] ** 2) / noise)
    points, variances = map(stretches.joined, smooth(points, trusted, agility, times))
    return points[:, 0] + 1j * points[:, 1], variances


def _filtered(places: np.ndarray, weights: np.ndarray, agility: np.ndarray, times: np.ndarray) -> list[_Update]:
    state, updates = _State.unknown(places, weights), []
    for step, sighting, weight, own_agility in zip(_steps(times), places, weights, agility, strict=True):
        expected = state.advanced(step, own_agility)
        place, _, pp, pv, _ = state = expected.updated(sighting - expected.place, weight)
        updates.append(_Update(step, sighting, weight, expected.place_variance, place, pp, pv))
    return updates


def _smoothed_places(updates: list[_Update]) -> np.ndarray:
    """Going backwards, `p` and `v` are the gradient of the later sightings' log likelihood by place and by velocity."""
    places = []
    p = v = np.zeros_like(updates[0].place)
    for step, sighting, weight, _, place, pp, pv in reversed(updates):
        places.append(place + pp * p + pv * v)
        p = p + weight * (sighting - places[-1])
        v = v + step * p
    return np.array(places[::-1])


def _smoothed_variances(updates: list[_Update]) -> np.ndarray:
    """Going backwards, `a`, `b` and `c` are the information [[a, b], [b, c]] that the later sightings give."""
    variances = []
    a = b = c = np.zeros_like(updates[0].weight)
    for step, _, weight, expected_variance, _, pp, pv in reversed(updates):
        variances.append(pp - pp * (pp * a + pv * b) - pv * (pp * b + pv * c))
        kept, velocity_gain = 1 / (1 + weight * expected_variance), weight * pv
        top, b = kept * a - velocity_gain * b, kept * b - velocity_gain * c
        a = kept * (top + weight) - velocity_gain * b
        shift = step * a
        b, c = b + shift, c + step * (b + b + shift)
    return np.maximum(variances[::-1], 0)


def fit_jitter(places: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """Return the (N,) variances of fully confident sightings, from the median roughness of the tracks.

    Args:
        places: (T, N) sightings as x + iy, NaN where there is none.
        confidence: (T, N), from 0 to 1. A sighting's variance is the jitter over this.
    """
    if len(places) < 4:
        return np.ones(places.shape[1])
    weights = np.array([1, -3, 3, -1])  # A third difference, which steady acceleration does not change.
    roughness = np.abs(sliding_window_view(places, 4, axis=0) @ weights) ** 2
    expected = sliding_window_view(1 / confidence, 4, axis=0) @ weights**2
    median = np.ma.median(np.ma.masked_invalid(roughness / expected), axis=0)
    return np.maximum(np.ma.filled(median / (2 * np.log(2)), 1), _LEAST_JITTER**2)


def fit_agility(places: np.ndarray, noise: np.ndarray, jitter: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the (T, N) process noise that best explains the frames around each, for tracks with this (N,) `jitter`.

    An animal rests and then darts, so no one value would do. Filters with a range of values run side by side, and
    each frame takes their mean, weighted by their likelihoods. The other arguments are those of `smooth`.
    """
    agilities = _AGILITIES[:, None] * jitter
    # Single precision halves the work, and the likelihoods need no more.
    single = (each.astype(np.float32) for each in (places[:, :, None], 1 / noise[:, None], agilities, _steps(times)))
    likelihoods, logs = list(_log_likelihoods(*single)), np.log(_AGILITIES, dtype=np.float32)
    means = np.empty(noise.shape)
    for frame in range(len(means)):
        nearby = reduce(np.add, likelihoods[max(frame - _NEIGHBOURS, 0) : frame + _NEIGHBOURS + 1])
        weights = np.exp(np.maximum(nearby - nearby.max(axis=0), _NEGLIGIBLE))
        means[frame] = logs @ weights / weights.sum(axis=0)
    return np.exp(means) * jitter


def _log_likelihoods(
    places: np.ndarray, weights: np.ndarray, agilities: np.ndarray, steps: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield how well each filter foresaw each frame, but for a term that is the same for all the filters."""
    state = _State.unknown(places, weights)
    for step, sighting, weight in zip(steps, places, weights, strict=True):
        state = state.advanced(step, agilities)
        surprise, ratio = sighting - state.place, 1 + weight * state.place_variance
        distance = (surprise[0] ** 2 + surprise[1] ** 2) * weight / ratio
        yield -(_DEGREES / 2 + 1) * np.log(_DEGREES + distance) - np.log(ratio)
        state = state.updated(surprise, weight / _distrust(distance))


def _steps(times: np.ndarray) -> np.ndarray:
    return np.diff(times, axis=0, prepend=times[:1]).clip(max=_LONGEST_STEP)


def _distrust(distance: np.ndarray) -> np.ndarray:
    """Return the factor by which a sighting's variance grows, at this squared distance in standard deviations."""
    return np.maximum((_DEGREES + distance) / (_DEGREES + 2), 1)
