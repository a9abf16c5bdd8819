"""Signs, which need no labels, that single points of some tracks are wrong."""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np

from posefeed.formats.baseline import Baseline
from posefeed.geometry.proportions import Proportions, extents, median_of
from posefeed.geometry.sides import paired_names
from posefeed.tracks import PoseTracks

# Lengths are shares of the animal's size.
_JUMP, _USUAL_STEPS, _LEAST_PIXELS = 0.15, 10, 5
_ALWAYS_A_JUMP = 0.5
_LONGEST_INTERVAL, _USUAL_RATE = 0.2, 30  # Seconds, and frames in each. Rows that are further apart show no movement.
_FEWEST_POSES = 8
_LONG_AXIS, _SIDES_APART, _SAME_PLACE = 0.4, 0.04, 0.06
_OFTEN_HIDDEN, _OFTEN_UNSURE, _ONE_SIDED = 0.05, 0.2, 0.8  # Shares of the poses.


class Poses(NamedTuple):
    """The N poses in some rows of tracks, by animal and then by time. Unlike their table, they have no empty places.

    Attributes:
        rows: (N,) each pose's row.
        animals: (N,) the place of its animal among the individuals.
        follows: (N,) whether the pose before it is of the same animal, one row earlier.
        points: (N, K, 2 or 3), NaN where absent.
        confidence: (N, K), 0 where absent.
    """

    rows: np.ndarray
    animals: np.ndarray
    follows: np.ndarray
    points: np.ndarray
    confidence: np.ndarray

    @classmethod
    def of(cls, block: PoseTracks, first_row: int = 0) -> Self:
        """Gather the poses of a `block`, whose rows are counted from its `first_row`."""
        animals, rows = np.nonzero(np.isfinite(block.keypoints[..., 0]).any(axis=2).T)
        follows = (np.diff(animals, prepend=-1) == 0) & (np.diff(rows, prepend=-1) == 1)
        points, confidence = block.keypoints[rows, animals], np.nan_to_num(block.confidence[rows, animals])
        return cls(first_row + rows, animals, follows, points, confidence * np.isfinite(points[..., 0]))

    @property
    def before(self) -> np.ndarray:
        """(N, K, 2 or 3) each animal's points one row earlier, NaN if it was not there."""
        return np.where(self.follows[:, None, None], np.roll(self.points, 1, axis=0), np.nan)


@dataclass(frozen=True)
class Signs:
    """What is usual in one video. Call it with poses, for those of their points that are not.

    Attributes:
        min_confidence: A point with less is unsure, and an animal without a sure point has not been found.
        size: A pose's usual extent, or 0 if it has one keypoint.
        max_jump: The step beyond which a point has jumped, or None if the rows do not show movement.
        proportions: The usual ones, or None if there are too few keypoints or poses.
        axis: The two keypoints that give the heading, or None.
        sides: For each left keypoint and its right one, their numbers and the side of the axis, 1 or -1, on which the
            first usually lies. It is 0 if there is no such side.
        may_hide: (K,) the keypoints that are often out of sight. While one is unsure, its place means nothing.
        several: Whether the tracks have several animals.
    """

    min_confidence: float
    size: float
    max_jump: float | None
    proportions: Proportions | None
    axis: tuple[int, int] | None
    sides: list[tuple[int, int, int]]
    may_hide: np.ndarray
    several: bool

    @classmethod
    def fit(
        cls,
        sample: Poses,
        tracks: PoseTracks,
        baseline: Baseline | None,
        min_confidence: float,
        max_jump: float | None,
    ) -> Self:
        """Measure a `sample` of poses of these `tracks`.

        The `baseline` of their model knows better than they do what a body looks like. `max_jump` may be None, for 15%
        of the animal's size, or ten usual steps if that is more, up to half of that size.
        """
        names, is_sure = tracks.keypoint_names, sample.confidence >= min_confidence
        is_found, sure = is_sure.any(axis=1), np.where(is_sure[..., None], sample.points, np.nan)
        may_hide = (~is_sure[is_found]).sum(axis=0) > _OFTEN_UNSURE * is_found.sum()
        proportions = Proportions.fit(sure[is_found], outliers=0.05)
        if baseline:
            proportions, may_hide = baseline.proportions.like(sure), np.greater(baseline.hidden, _OFTEN_HIDDEN)
        size, is_flat = proportions.size, sure.shape[-1] == 2
        steps = np.linalg.norm(sure - sample.before, axis=-1)
        if max_jump is None and np.isfinite(steps).any() and _interval_of(tracks) <= _LONGEST_INTERVAL:
            brisk = min(_USUAL_STEPS * median_of(steps), _ALWAYS_A_JUMP * size or np.inf)
            max_jump = max(_JUMP * size, brisk, _LEAST_PIXELS * is_flat)
        axis, sides = _long_axis(sure, size), []
        for left, right in (map(names.index, pair) for pair in paired_names(names)):
            if np.isfinite(sure[:, left, 0] + sure[:, right, 0]).sum() < _FEWEST_POSES:
                continue
            seen = _sides(sure, axis, left, right, size) if axis and is_flat else np.zeros(0)
            usual = seen.sum() / max(np.abs(seen).sum(), 1)
            sides.append((left, right, int(np.sign(usual)) if abs(usual) > 2 * _ONE_SIDED - 1 else 0))
        is_known = np.isfinite(proportions.excess(sample.points)).any() and len(names) > 2
        several = len(np.unique(sample.animals)) > 1
        return cls(min_confidence, size, max_jump, proportions if is_known else None, axis, sides, may_hide, several)

    def __call__(self, poses: Poses) -> dict[str, np.ndarray]:
        """Return, for each sign that can be checked, the (N, K) distances by which it says that points are off."""
        is_sure = poses.confidence >= self.min_confidence
        is_judged = is_sure.any(axis=1, keepdims=True) & (is_sure | ~self.may_hide)
        poses = poses._replace(points=np.where(is_judged[..., None], poses.points, np.nan))
        steps, found = np.nan_to_num(np.linalg.norm(poses.points - poses.before, axis=-1)), {}
        if self.proportions:
            found["proportions"] = np.nan_to_num(self.proportions.excess(poses.points))
        if self.max_jump is not None:
            found["jumps"] = steps * (steps > self.max_jump)
            if self.axis:
                found["reversals"] = steps * self._are_reversed(poses, self.axis)[:, None]
        if self.sides and (self.max_jump is not None or any(usual for *_, usual in self.sides)):
            found["sides"] = self._on_the_wrong_side(poses, steps)
        if self.several and self.size:
            found["doubled"] = self.size / 2 * self._are_doubled(poses)[:, None] * is_judged
        return found

    def _are_reversed(self, poses: Poses, axis: tuple[int, int]) -> np.ndarray:
        """Return (N,) whether the heading has turned by over a right angle in one step."""
        now, before = (each[:, axis[0]] - each[:, axis[1]] for each in (poses.points, poses.before))
        return (np.vecdot(now, before) < 0) & (np.linalg.norm(now - before, axis=-1) > _LONG_AXIS * self.size)

    def _on_the_wrong_side(self, poses: Poses, steps: np.ndarray) -> np.ndarray:
        """A pair lies the other way round than usual, or its two points have each leapt to the other's place."""
        found, before = np.zeros_like(steps), poses.before
        for left, right, usual in self.sides:
            apart = np.linalg.norm(poses.points[:, left] - poses.points[:, right], axis=-1)
            crossed = np.linalg.norm(poses.points[:, [left, right]] - before[:, [right, left]], axis=-1).sum(axis=1)
            is_wrong = (3 * crossed < steps[:, [left, right]].sum(axis=1)) & (self.max_jump is not None)
            if self.axis and usual:
                is_wrong = _sides(poses.points, self.axis, left, right, self.size) == -usual
            found[:, left] = found[:, right] = np.where(is_wrong & (apart > _SIDES_APART * self.size), apart, 0)
        return found

    def _are_doubled(self, poses: Poses) -> np.ndarray:
        """Return (N,) whether most points of a pose lie on those of another in its row."""
        order, found = np.argsort(poses.rows, kind="stable"), np.zeros(len(poses.rows), bool)
        for shift in range(1, np.unique(poses.rows, return_counts=True)[1].max(initial=0)):
            one, other = (
                each[poses.rows[order[shift:]] == poses.rows[order[:-shift]]]
                for each in (order[shift:], order[:-shift])
            )
            distances = np.linalg.norm(poses.points[one] - poses.points[other], axis=-1)
            found[one] |= 2 * (distances < _SAME_PLACE * self.size).sum(axis=1) > np.isfinite(
                poses.points[one, :, 0]
            ).sum(axis=1)
        return found


def _interval_of(tracks: PoseTracks) -> float:
    """Return the usual seconds from one row to the next."""
    first = next(tracks.blocks())
    return median_of(np.diff(first.frame_index / _USUAL_RATE if first.time is None else first.time))


def _long_axis(poses: np.ndarray, size: float) -> tuple[int, int] | None:
    """Return the two keypoints that most often lie far apart, and among those the furthest."""
    poses, best, axis = poses[:: len(poses) // 200 + 1], 0.0, None
    for pair in combinations(range(poses.shape[1]), 2):
        lengths = extents(poses[:, pair])
        if (score := lengths[lengths > _LONG_AXIS * size].sum()) > best:
            best, axis = score, pair
    return axis


def _sides(poses: np.ndarray, axis: tuple[int, int], left: int, right: int, size: float) -> np.ndarray:
    """Return (N,) 1 or -1 for the side of the `axis` on which `left` lies of `right`, or 0 where that is unclear."""
    (along_x, along_y), (across_x, across_y) = ((poses[:, a] - poses[:, b]).T for a, b in (axis, (left, right)))
    area = np.nan_to_num(along_x * across_y - along_y * across_x)
    return np.sign(area) * (np.abs(area) > _SIDES_APART * size * np.hypot(along_x, along_y))
