"""Signs of trouble in tracks that have no labels: points that are unsure, and points that jump."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from posefeed.geometry.variety import worst_apart
from posefeed.tracks import PoseTracks

_OF_THE_ANIMAL, _OF_A_STEP, _LEAST_JUMP = 0.15, 10, 5


@dataclass(frozen=True)
class Poses:
    """The N poses that tracks hold, by animal and then by time. Unlike their table, they have no empty places.

    Attributes:
        tracks: They give the names and the video.
        frames: (T,) the number of each row's frame.
        rows: (N,) each pose's row.
        animals: (N,) the place of its animal among the individuals.
        points: (N, K, 2) x and y in pixels, NaN where absent.
        confidence: (N, K), 0 where absent.
    """

    tracks: PoseTracks
    frames: np.ndarray
    rows: np.ndarray
    animals: np.ndarray
    points: np.ndarray
    confidence: np.ndarray

    @classmethod
    def of(cls, tracks: PoseTracks) -> Self:
        """Gather the poses of `tracks`, a block of frames at a time."""
        parts, start = [], 0
        for block in tracks.blocks():
            rows, animals = found = np.nonzero(np.isfinite(block.keypoints).any(axis=(2, 3)))
            parts.append((block.frame_index, start + rows, animals, block.keypoints[found], block.confidence[found]))
            start += len(block)
        frames, rows, animals, points, confidence = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(animals, kind="stable")
        return cls(tracks, frames, rows[order], animals[order], points[order], np.nan_to_num(confidence[order]))

    def steps(self) -> np.ndarray:
        """Return (N, K) how far each point has moved since the row before, in pixels. It is NaN if it was not there."""
        follows = (np.diff(self.animals, prepend=-1) == 0) & (np.diff(self.rows, prepend=-1) == 1)
        return np.where(follows[:, None], np.linalg.norm(np.diff(self.points, axis=0, prepend=0), axis=-1), np.nan)

    def course(self, animal: int, keypoint: int) -> np.ndarray:
        """Return (T, 2) x and y of one `keypoint` of one `animal`, NaN where it is absent."""
        course, own = np.full((len(self.frames), 2), np.nan), self.animals == animal
        course[self.rows[own]] = self.points[own, keypoint]
        return course

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """Return the (T,) sums of (N,) `values` over the poses of each row."""
        return np.bincount(self.rows, values, len(self.frames))


@dataclass(frozen=True)
class Quality:
    """Where N poses with K keypoints, in T frames, may be wrong.

    Attributes:
        poses: The poses.
        expected: (T,) how many animals each frame should have.
        is_sure: (N, K), true where a point has enough confidence.
        is_jump: (N, K), true where a point has jumped since the frame before.
        max_jump: The step in pixels beyond which that is so.
    """

    poses: Poses
    expected: np.ndarray
    is_sure: np.ndarray
    is_jump: np.ndarray
    max_jump: float

    @classmethod
    def of(cls, poses: Poses, min_confidence: float, max_jump: float | None) -> Self:
        """Measure some poses.

        Args:
            poses: Those of one video.
            min_confidence: A point with less is unsure. A step between two such points is no jump: it may be hidden.
            max_jump: In pixels. None is 15% of the animal's size, or ten times its usual step if that is more.
        """
        is_sure, steps = poses.confidence >= min_confidence, poses.steps()
        if max_jump is None:
            points = np.where(is_sure[..., None], poses.points, np.nan)
            sizes = (np.fmax.reduce(points, axis=1) - np.fmin.reduce(points, axis=1)).max(axis=-1)
            max_jump = max(_OF_THE_ANIMAL * _median(sizes), _OF_A_STEP * _median(steps[is_sure]), _LEAST_JUMP)
        # The animals of a tracker come and go. Only one that is there most of the time is missed when it is not.
        is_steady = np.bincount(poses.animals) > len(poses.frames) / 2
        expected = np.maximum(is_steady.sum() + poses.by_row(~is_steady[poses.animals]), 1)
        return cls(poses, expected, is_sure, (steps > max_jump) & (is_sure | np.roll(is_sure, 1, axis=0)), max_jump)

    @property
    def confidence(self) -> np.ndarray:
        """(T,) the mean of each frame, with 0 for an absent point."""
        return self.poses.by_row(self.poses.confidence.mean(axis=1)) / self.expected

    @property
    def unsure(self) -> np.ndarray:
        """(K,) the share of each keypoint's points that are absent or have little confidence."""
        return 1 - self.is_sure.sum(axis=0) / self.expected.sum()

    @property
    def jumps(self) -> np.ndarray:
        """(T,) how many points jump in each frame."""
        return self.poses.by_row(self.is_jump.sum(axis=1))

    @property
    def trouble(self) -> float:
        """The share of the points that are unsure, plus ten times the share that jump. Videos are ranked by it."""
        return float(self.unsure.mean() + 10 * self.is_jump.mean(axis=1).sum() / self.expected.sum())

    def worst_rows(self, count: int) -> list[int]:
        """Return the rows of up to `count` poor moments that lie far apart, worst first."""
        jumping = self.poses.by_row(self.is_jump.mean(axis=1)) / self.expected
        return worst_apart(1 - self.confidence + 2 * jumping, count)

    def worst_step(self) -> tuple[int, int, int]:
        """Return the animal and the keypoint that jump most often, and the row of their longest step."""
        poses = self.poses
        counts = np.zeros((len(poses.tracks.individuals), self.is_jump.shape[1]))
        np.add.at(counts, poses.animals, self.is_jump + 0.5 * self.is_sure / len(poses.frames))
        animal, keypoint = map(int, np.unravel_index(counts.argmax(), counts.shape))
        lengths = np.nan_to_num(poses.steps()[:, keypoint]) + 1e6 * self.is_jump[:, keypoint]
        return animal, keypoint, int(poses.by_row(lengths * (poses.animals == animal)).argmax())


def _median(values: np.ndarray) -> float:
    return float(np.median(values[np.isfinite(values)])) if np.isfinite(values).any() else 0
