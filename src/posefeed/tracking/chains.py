"""Finding each pose's predecessor: the same animal's pose in an earlier frame.

Each frame depends on the one before, and has too few points to be worth a call of NumPy. So the frames are divided into
stretches, which are followed side by side. Each begins early, and has got to know its animals when its own rows come.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy

from posefeed.tracking.motion import Motion, common_shift, pose_distance, rigidly_moved

RUN_UP = 256  # The frames with poses that a stretch shares with the one before it, ...
_STRETCH = 384  # ... and those that are its own.
_SURE = 12  # Log odds. An exchange that is less likely than this is not worth noting.
_MOST_MISSED = 5  # Steps without a pose, after which a chain ends.
_NEW_VELOCITY = 0.6  # The weight of the latest step in a chain's velocity.
_STRAY = 3  # Times the noise. A point further than this from where its body puts it has strayed, ...
_STRAY_WEIGHT = 0.03  # ... and has this weight, so that it is believed only if it stays there.
NO_POSE = -1


class Poses(NamedTuple):
    """P poses in the order of their (P,) `frames`, with (P, K, 2) `points` in pixels and a (P,) `confidence`."""

    frames: np.ndarray
    points: np.ndarray
    confidence: np.ndarray


class Chains:
    """Follows P `poses` from frame to frame. A pose is known by its place among them, and a chain by its latest pose.

    Attributes:
        previous: (P,) each pose's predecessor, or `NO_POSE`. Two may have the same where one stretch meets the next.
        points: (P, K, 2) pixels. A point that was not found in a pose has moved along with the others.
        velocity: (P, 2) pixels for each step.
        close_calls: Each time that two chains could have been exchanged: the log odds that they were not, the frame,
            and their poses before it.
    """

    def __init__(self, poses: Poses, motion: Motion) -> None:
        self._poses, self._motion, count = poses, motion, len(poses.frames)
        self.previous, self._length = np.full(count, NO_POSE), np.ones(count)
        self.points, self.velocity = poses.points.copy(), np.zeros((count, 2))
        self.close_calls: list[tuple[float, int, int, int]] = []

        frames, firsts, rows = np.unique(poses.frames, return_index=True, return_inverse=True)
        places = np.arange(count) - firsts[rows]
        table = np.full((len(frames), places.max() + 2), NO_POSE)  # The last column stands for taking no pose.
        table[rows, places] = np.arange(count)
        starts = np.arange(0, max(len(frames) - RUN_UP, 1), _STRETCH)
        self._chains, self._stretches = np.zeros((2, 0), int)  # Those that may go on, in the order of their stretches.
        # A stretch reaches its last rows long after the next one's run-up has left them, and replaces what that found.
        for row in range(min(RUN_UP + _STRETCH, len(frames))):
            now = starts[starts + row < len(frames)] + row
            self._step(frames[now], table[now], is_run_up=row < RUN_UP)

    def _step(self, frames: np.ndarray, found: np.ndarray, *, is_run_up: bool) -> None:
        """Take each of S stretches on to the next of its (S,) `frames`, in which these (S, D) poses were `found`."""
        motion = self._motion
        waited = np.append(frames, np.inf)[self._stretches] - self._poses.frames[self._chains]
        is_alive = waited <= (_MOST_MISSED + 1) * motion.step
        chains, stretches, steps = self._chains[is_alive], self._stretches[is_alive], waited[is_alive] / motion.step
        expected = self.points[chains] + motion.travel(self.velocity[chains], steps)
        costs = self._costs(chains, expected, steps, found[stretches])
        places = _cheapest(costs, stretches)

        margins, first, second = _exchanges(costs, stretches, places)
        is_noted = (margins < _SURE) & ((stretches[first] == 0) | (not is_run_up))
        calls = margins, frames[stretches[first]], chains[first], chains[second]
        self.close_calls += zip(*(each[is_noted].tolist() for each in calls), strict=True)

        goes_on, new = places != NO_POSE, found[found != NO_POSE]
        self._begin(new)
        self._continue(chains[goes_on], found[stretches, places][goes_on], expected[goes_on], steps[goes_on])
        stretches = np.concatenate([stretches[~goes_on], np.nonzero(found != NO_POSE)[0]])
        order = np.argsort(stretches, kind="stable")
        self._chains, self._stretches = np.concatenate([chains[~goes_on], new])[order], stretches[order]

    def _costs(self, chains: np.ndarray, expected: np.ndarray, steps: np.ndarray, offered: np.ndarray) -> np.ndarray:
        """Return the (N, D) negative log odds that N `chains` go on with the poses that each is `offered`."""
        motion, (rows, places) = self._motion, np.nonzero(offered != NO_POSE)
        distances = pose_distance(expected[rows], self._poses.points[offered[rows, places]], motion.noise)
        # A chain that is young, or was missed lately, is more likely a false one.
        waited = np.maximum(steps, 1)
        reach, handicap = motion.reach * np.sqrt(waited), np.log(waited) + 1 / self._length[chains]
        costs = np.zeros(offered.shape)
        costs[rows, places] = 3 * np.log(distances / reach[rows]) + handicap[rows] - 1
        return costs

    def _begin(self, poses: np.ndarray) -> None:
        self.previous[poses], self._length[poses] = NO_POSE, 1
        self.points[poses], self.velocity[poses] = self._poses.points[poses], 0

    def _continue(self, chains: np.ndarray, poses: np.ndarray, expected: np.ndarray, steps: np.ndarray) -> None:
        updated = _updated(expected, self._poses.points[poses], self._motion.noise)
        velocity = common_shift(updated - self.points[chains]) / steps[:, None]
        weight = np.where(self._length[chains, None] > 1, _NEW_VELOCITY, 1)
        self.previous[poses], self._length[poses] = chains, self._length[chains] + 1
        self.points[poses], self.velocity[poses] = updated, weight * velocity + (1 - weight) * self.velocity[chains]


def _cheapest(costs: np.ndarray, stretches: np.ndarray) -> np.ndarray:
    """Return the place that each of N chains takes, or `NO_POSE`, from (N, D) `costs` and its stretch."""
    gains, places = np.minimum(costs, 0), np.full(len(costs), NO_POSE)
    for first, last in pairwise([*np.flatnonzero(np.diff(stretches, prepend=-1)).tolist(), len(costs)]):
        rows, taken = scipy.optimize.linear_sum_assignment(gains[first:last])
        places[first:last][rows] = taken
    return np.where(costs[np.arange(len(costs)), places] < 0, places, NO_POSE)


def _exchanges(costs: np.ndarray, stretches: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return what it would cost two chains of a stretch to exchange their poses, or their lack of one, and the two."""
    first, second = np.nonzero(stretches[:, None] == stretches)
    are_rivals = (first < second) & (places[first] != places[second])
    first, second = first[are_rivals], second[are_rivals]
    own = costs[np.arange(len(costs)), places]
    return costs[first, places[second]] + costs[second, places[first]] - own[first] - own[second], first, second


def _updated(expected: np.ndarray, found: np.ndarray, noise: float) -> np.ndarray:
    """Return the (N, K, 2) poses that were `expected`, now that they have been `found` with this `noise` in pixels.

    A point that is missing moves with the body. So, mostly, does one that strays from it, and may be another animal's.
    """
    carried, found = rigidly_moved(expected, found, noise).view(complex), found.view(complex)
    updated = np.where(np.abs(found - carried) > _STRAY * noise, carried + _STRAY_WEIGHT * (found - carried), found)
    return np.where(np.isnan(updated), carried, updated).view(float)
