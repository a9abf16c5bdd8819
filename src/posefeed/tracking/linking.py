"""Following poses from frame to frame into pieces of track, and noting where that was doubtful."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from posefeed.tracking.chains import NO_POSE, RUN_UP, Chains, Poses
from posefeed.tracking.motion import Motion

_MOST_KEPT = 10_000
_NEARLY_AS_BAD = 2  # Log odds.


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

    def __init__(self, encounter: float) -> None:
        self._encounter = encounter
        self._worst: dict[tuple[int, frozenset[int]], Doubt] = {}

    def add(self, doubt: Doubt) -> None:
        """Note a `doubt`."""
        key = int(doubt.frame // self._encounter), frozenset((doubt.first, doubt.second))
        self._worst[key] = min(doubt, self._worst.get(key, doubt))
        if len(self._worst) > 2 * _MOST_KEPT:
            self._worst = dict(sorted(self._worst.items(), key=lambda item: item[1])[:_MOST_KEPT])

    def __iter__(self) -> Iterator[Doubt]:
        return iter(self._worst.values())

    def table(self, names: Mapping[int, str], count: int) -> pd.DataFrame:
        """Return the `count` worst encounters, worst first, each at the frame of its first real doubt.

        `names` has the animal of each tracklet that was kept.
        """
        encounters: list[tuple[list[str], Doubt, list[int]]] = []
        for doubt in sorted(self):
            pair = sorted({names[number] for number in (doubt.first, doubt.second) if number in names})
            for own, worst, frames in encounters:
                if own == pair and abs(worst.frame - doubt.frame) <= self._encounter:
                    frames += [doubt.frame] if doubt.margin <= worst.margin + _NEARLY_AS_BAD else []
                    break
            else:
                encounters += [(pair, doubt, [doubt.frame])] if len(pair) == 2 and len(encounters) < count else []
        rows = [
            (min(frames), *pair, scipy.special.expit(-worst.margin), worst.cause) for pair, worst, frames in encounters
        ]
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

    Call it with the poses of consecutive frames, thousands at a time.
    """

    def __init__(self, motion: Motion, doubts: Doubts) -> None:
        self._motion, self._doubts = motion, doubts
        self.tracklets: list[Tracklet] = []
        self._run_up: Poses | None = None  # The last poses of the call before, ...
        self._numbers: list[int] = []  # ... and their tracklets.

    def __call__(self, poses: Poses) -> list[int]:
        """Return the tracklet number of each of the `poses`."""
        if not len(poses.frames):
            return []
        numbers, known, begins = self._numbers, len(self._numbers), poses.frames[0]
        if self._run_up:
            poses = Poses(*map(np.concatenate, zip(self._run_up, poses, strict=True)))
        chains = Chains(poses, self._motion)
        frames, previous, confidence = poses.frames.tolist(), chains.previous.tolist(), poses.confidence.tolist()
        latest: dict[Tracklet, int] = {}
        for pose in range(known, len(frames)):
            tracklet = None if previous[pose] == NO_POSE else self.tracklets[numbers[previous[pose]]]
            if not tracklet or tracklet.end != frames[previous[pose]]:
                tracklet = self._begin(frames[pose], poses.points[pose].copy())
            tracklet.end, latest[tracklet] = frames[pose], pose
            tracklet.count += 1
            tracklet.confidence += confidence[pose]
            numbers.append(tracklet.number)
        for tracklet, pose in latest.items():
            tracklet.pose, tracklet.velocity = chains.points[pose].copy(), chains.velocity[pose].copy()
        for margin, frame, first, second in chains.close_calls:
            if frame >= begins:
                self._doubts.add(Doubt(margin, frame, numbers[first], numbers[second], "close together"))

        kept = np.searchsorted(poses.frames, np.unique(poses.frames)[-RUN_UP:][0])
        self._run_up, self._numbers = Poses(*(each[kept:].copy() for each in poses)), numbers[kept:]
        return numbers[known:]

    def _begin(self, frame: int, points: np.ndarray) -> Tracklet:
        self.tracklets.append(Tracklet(len(self.tracklets), frame, frame, points, points))
        return self.tracklets[-1]
