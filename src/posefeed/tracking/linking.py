"""Following poses from frame to frame into pieces of track, and noting where that was doubtful."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from posefeed.tracking.motion import Motion, common_shift, pose_distance, rigidly_moved

_MOST_KEPT = 10_000
_MOST_MISSED = 5  # Steps without a pose, after which a tracklet ends.
_NEW_VELOCITY = 0.6  # The weight of the latest step in a tracklet's velocity.
_STRAY = 3  # Times the noise. A point further than this from where its body puts it has strayed, ...
_STRAY_WEIGHT = 0.03  # ... and has this weight, so that it is believed only if it stays there.


class Doubt(NamedTuple):
    """A moment at which two tracklets could have been exchanged. `margin` is the log odds that they were not."""

    margin: float
    frame: int
    first: int
    second: int
    cause: str


class Doubts:
    """Keeps the worst moment of each encounter, in bounded memory.

    Args:
        encounter: Moments of the same two animals that are at most this many frames apart are one encounter.
    """

    SURE = 12  # A margin above this is not worth noting.

    def __init__(self, encounter: float) -> None:
        self._encounter = encounter
        self._worst: dict[tuple[int, frozenset[int]], Doubt] = {}

    def add(self, doubt: Doubt) -> None:
        """Note a `doubt`."""
        key = int(doubt.frame // self._encounter), frozenset((doubt.first, doubt.second))
        self._worst[key] = min(doubt, self._worst.get(key, doubt))
        if len(self._worst) > 2 * _MOST_KEPT:
            self._worst = dict(sorted(self._worst.items(), key=lambda item: item[1])[:_MOST_KEPT])

    def table(self, names: Mapping[int, str], count: int) -> pd.DataFrame:
        """Return the `count` worst encounters, worst first. `names` has the animal of each tracklet that was kept."""
        rows: list[tuple[int, str, str, float, str]] = []
        for doubt in sorted(self._worst.values()):
            pair = sorted({names[number] for number in (doubt.first, doubt.second) if number in names})
            is_listed = any(list(row[1:3]) == pair and abs(row[0] - doubt.frame) <= self._encounter for row in rows)
            if len(pair) == 2 and not is_listed and len(rows) < count:
                rows.append((doubt.frame, pair[0], pair[1], float(scipy.special.expit(-doubt.margin)), doubt.cause))
        return pd.DataFrame(rows, columns=["frame", "individual", "other", "risk", "cause"])


@dataclass(eq=False)
class Tracklet:
    """One animal, for as long as it was followed without a long gap.

    Attributes:
        number: Tracklets are counted from 0, in the order in which they begin.
        start: Its first frame.
        end: Its latest frame.
        first_pose: (K, 2) pixels.
        pose: (K, 2) pixels at its end. A point that was not found there has moved along with the others.
        velocity: (2,) pixels for each step, at its end.
        count: The number of its poses.
        confidence: The sum of their confidences.
    """

    number: int
    start: int
    end: int
    first_pose: np.ndarray
    pose: np.ndarray
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(2))
    count: int = 0
    confidence: float = 0


class Linker:
    """Follows poses from frame to frame as `tracklets`, and tells `doubts` where two could have been exchanged.

    Call it with each frame in turn.
    """

    def __init__(self, motion: Motion, doubts: Doubts) -> None:
        self._motion, self._doubts = motion, doubts
        self.tracklets: list[Tracklet] = []
        self._alive: list[Tracklet] = []

    def __call__(self, frame: int, poses: np.ndarray, confidence: np.ndarray) -> list[int]:
        """Return the tracklet number of each of a `frame`'s (D, K, 2) `poses`, whose `confidence` is (D,)."""
        self._alive = [each for each in self._alive if frame - each.end <= (_MOST_MISSED + 1) * self._motion.step]
        owners = self._continue(frame, poses) if self._alive else {}
        for place, pose in enumerate(poses):
            if place not in owners:
                owners[place] = Tracklet(len(self.tracklets), frame, frame, pose.copy(), pose.copy())
                self.tracklets.append(owners[place])
                self._alive.append(owners[place])
            owners[place].count += 1
            owners[place].confidence += confidence[place]
        return [owners[place].number for place in range(len(poses))]

    def _continue(self, frame: int, poses: np.ndarray) -> dict[int, Tracklet]:
        """Move on the tracklets that one of the `poses` continues, and return them by that pose's place."""
        motion, alive = self._motion, self._alive
        steps = np.array([frame - each.end for each in alive]) / motion.step
        last = np.stack([each.pose for each in alive])
        expected = last + motion.travel(np.stack([each.velocity for each in alive]), steps)
        distances = pose_distance(expected[:, None], poses[None], motion.noise)
        # These are negative log odds. A tracklet that is young, or was missed lately, is more likely a false one.
        waited = np.maximum(steps, 1)[:, None]
        handicap = np.log(waited) + 1 / np.array([[each.count] for each in alive])
        costs = 3 * np.log(distances / (motion.reach * np.sqrt(waited))) + handicap - 1
        rows, places = scipy.optimize.linear_sum_assignment(np.minimum(costs, 0))
        is_near = costs[rows, places] < 0
        rows, places = rows[is_near], places[is_near]
        self._note_doubts(frame, costs, rows, places)

        updated = _updated(expected[rows], poses[places], motion.noise)
        velocities = common_shift(updated - last[rows]) / steps[rows, None]
        for row, pose, velocity in zip(rows, updated, velocities, strict=True):
            tracklet, weight = alive[row], _NEW_VELOCITY if alive[row].count > 1 else 1
            tracklet.end, tracklet.pose = frame, pose
            tracklet.velocity = weight * velocity + (1 - weight) * tracklet.velocity
        return {place: alive[row] for row, place in zip(rows, places, strict=True)}

    def _note_doubts(self, frame: int, costs: np.ndarray, rows: np.ndarray, places: np.ndarray) -> None:
        """Note what it would have cost for each tracklet to exchange its pose, or its lack of one, with another."""
        taking = np.zeros((len(costs), len(costs)))  # The cost of the row's tracklet taking the column's pose.
        taking[:, rows] = costs[:, places]
        own = taking.diagonal()
        margins = taking + taking.T - own[:, None] - own[None]
        for row in rows:
            for other in np.flatnonzero(margins[row] < Doubts.SURE):
                if other != row:
                    numbers = self._alive[row].number, self._alive[other].number
                    self._doubts.add(Doubt(float(margins[row, other]), frame, *numbers, "close together"))


def _updated(expected: np.ndarray, found: np.ndarray, noise: float) -> np.ndarray:
    """Return the (N, K, 2) poses that were `expected`, now that they have been `found` with this `noise` in pixels.

    A point that is missing moves with the body. So, mostly, does one that strays from it, and may be another animal's.
    """
    carried = rigidly_moved(expected, found, noise)
    strays = np.linalg.norm(found - carried, axis=-1, keepdims=True) > _STRAY * noise
    updated = np.where(strays, carried + _STRAY_WEIGHT * (found - carried), found)
    return np.where(np.isnan(updated), carried, updated)
