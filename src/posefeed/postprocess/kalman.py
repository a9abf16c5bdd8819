"""A Kalman smoother for points whose velocity changes at random, and the fitting of its noise.

Places are complex numbers, x + iy, in pixels. Both axes have the same noise, so they share their variances, which are
those of one axis. N tracks are followed side by side.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

UNKNOWN = 1e8  # The variance of a place that has not been seen yet, in square pixels.
UNKNOWN_VELOCITY = 1e4
_AGILITIES = np.logspace(-2.5, 5, 11)  # The process noises that are tried, as multiples of the jitter's variance.
_NEIGHBOURS = 4
_DEGREES = 4  # Of freedom, in the Student's t that lets a sighting be far off.
_LEAST_JITTER = 0.05


class _State(NamedTuple):
    place: np.ndarray
    velocity: np.ndarray
    place_variance: np.ndarray
    covariance: np.ndarray
    velocity_variance: np.ndarray

    @classmethod
    def unknown(cls, places: np.ndarray, noise: np.ndarray, shape: tuple[int, ...]) -> "_State":
        zero, first = np.zeros(shape), np.take_along_axis(places, np.isfinite(noise).argmax(axis=0)[None], axis=0)[0]
        return cls(zero + first, zero + 0j, zero + UNKNOWN, zero, zero + UNKNOWN_VELOCITY)

    def advanced(self, time: float, agility: np.ndarray) -> "_State":
        place, velocity, pp, pv, vv = self
        return _State(
            place + time * velocity,
            velocity,
            pp + time * (2 * pv + time * vv) + time**3 / 3 * agility,
            pv + time * vv + time**2 / 2 * agility,
            vv + time * agility,
        )

    def updated(self, surprise: np.ndarray, noise: np.ndarray) -> "_State":
        place, velocity, pp, pv, vv = self
        gain, velocity_gain = pp / (total := pp + noise), pv / total
        return _State(
            place + gain * surprise,
            velocity + velocity_gain * surprise,
            pp - gain * pp,
            pv - gain * pv,
            vv - velocity_gain * pv,
        )


def smooth(
    places: np.ndarray, noise: np.ndarray, agility: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (T, N) places and their variances, given all the sightings, by Rauch, Tung and Striebel's method.

    Args:
        places: (T, N) sightings. They must be finite.
        noise: (T, N) their variances in square pixels, inf where there is no sighting.
        agility: (T, N) the variance that the velocity gains in one frame, on the way to each frame.
        times: (T,) increasing times, in frames.
    """
    steps, state, history = np.diff(times, prepend=times[0]), _State.unknown(places, noise, places.shape[1:]), []
    for frame, step in enumerate(steps.tolist()):
        expected = state.advanced(step, agility[frame])
        state = expected.updated(places[frame] - expected.place, noise[frame])
        history.append((*expected, *state))
    columns = [np.array(column) for column in zip(*history, strict=True)]
    expected, filtered = _State(*columns[:5]), _State(*columns[5:])

    # The gains of the backward pass depend only on the forward one, so they are found for all frames at once.
    _, _, pp, pv, vv = (column[:-1] for column in filtered)
    _, _, next_pp, next_pv, next_vv = (column[1:] for column in expected)
    ahead_p, ahead_v, determinant = pp + steps[1:, None] * pv, pv + steps[1:, None] * vv, next_pp * next_vv - next_pv**2
    gains = np.stack(
        [
            ahead_p * next_vv - pv * next_pv,
            pv * next_pp - ahead_p * next_pv,
            ahead_v * next_vv - vv * next_pv,
            vv * next_pp - ahead_v * next_pv,
        ],
        axis=1,
    )
    gains /= determinant[:, None]
    smoothed = filtered  # Each frame is replaced in turn, from the last but one.
    for frame in reversed(range(len(times) - 1)):
        a, b, c, d = gains[frame]
        place, velocity, pp, pv, vv = (
            new[frame + 1] - old[frame + 1] for new, old in zip(smoothed, expected, strict=True)
        )
        top, bottom = a * pp + b * pv, a * pv + b * vv
        smoothed.place[frame] += a * place + b * velocity
        smoothed.velocity[frame] += c * place + d * velocity
        smoothed.place_variance[frame] += a * top + b * bottom
        smoothed.covariance[frame] += c * top + d * bottom
        smoothed.velocity_variance[frame] += c * (c * pp + d * pv) + d * (c * pv + d * vv)
    return smoothed.place, np.maximum(smoothed.place_variance, 0)


def smooth_robustly(
    places: np.ndarray, noise: np.ndarray, jitter: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Smooth tracks with the agility fitted around each frame, and with less trust in sightings that lie far off.

    It returns what `smooth` does.

    Args:
        places: (T, N) sightings. They must be finite.
        noise: (T, N) their variances in square pixels, inf where there is no sighting.
        jitter: (N,) the variance of a fully confident sighting.
        times: (T,) increasing times, in frames.
    """
    agility = fit_agility(places, noise, jitter, times)
    smoothed, variance = smooth(places, noise, agility, times)
    for _ in range(2):
        smoothed, variance = smooth(places, noise * _distrust(np.abs(places - smoothed) ** 2 / noise), agility, times)
    return smoothed, variance


def fit_jitter(places: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """Return the (N,) variances of fully confident sightings, from the median roughness of the tracks.

    Args:
        places: (T, N) sightings, NaN where there is none.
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
    """Return the (T, N) process noise that best explains the frames around each. The arguments are `smooth_robustly`'s.

    An animal rests and then darts, so no one value would do. Filters with a range of values run side by side, and
    each frame takes their mean, weighted by their likelihoods.
    """
    agilities = _AGILITIES[:, None] * jitter
    likelihoods = np.array(list(_log_likelihoods(places, noise, agilities, times)))
    padded = np.pad(likelihoods, [(_NEIGHBOURS, _NEIGHBOURS), (0, 0), (0, 0)])
    nearby = sliding_window_view(padded, 2 * _NEIGHBOURS + 1, axis=0).sum(axis=-1)
    weights = np.exp(nearby - nearby.max(axis=1, keepdims=True))
    return np.exp((weights * np.log(agilities)).sum(axis=1) / weights.sum(axis=1))


def _log_likelihoods(
    places: np.ndarray, noise: np.ndarray, agilities: np.ndarray, times: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield how well each filter foresaw each frame, but for a constant."""
    state, is_seen = _State.unknown(places, noise, agilities.shape), np.isfinite(noise)
    for frame, step in enumerate(np.diff(times, prepend=times[0]).tolist()):
        state = state.advanced(step, agilities)
        surprise, total = places[frame] - state.place, state.place_variance + noise[frame]
        distance = np.abs(surprise) ** 2 / total
        yield np.where(is_seen[frame], -np.log(total) - (_DEGREES / 2 + 1) * np.log1p(distance / _DEGREES), 0)
        state = state.updated(surprise, noise[frame] * _distrust(distance))


def _distrust(distance: np.ndarray) -> np.ndarray:
    """Return the factor by which a sighting's variance grows, at this squared distance in standard deviations."""
    return np.maximum((_DEGREES + distance) / (_DEGREES + 2), 1)
