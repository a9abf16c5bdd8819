"""How far animals move between frames, measured on the poses themselves, and how alike two poses are."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from posefeed.geometry.proportions import extents
from posefeed.tracks import evenly_sampled, in_groups

Frame = tuple[int, np.ndarray]

_RUN_LENGTH, _MOST_RUNS = 32, 64
_CLEARLY_NEARER, _STEPS_IN_A_ROW = 0.4, 3
_LEAST_NOISE = 0.5  # Pixels.


@dataclass(frozen=True)
class Motion:
    """The scales of one video.

    Attributes:
        step: The usual number of frames from one frame with poses to the next. Time is counted in these steps.
        persistence: The share of its velocity that an animal keeps for the next step, from 0 to 1.
        noise: The usual distance in pixels from an expected pose to the one that is found.
        reach: The distance in pixels beyond which a pose hardly is the expected one.
        leap: The same, for an animal that was lost, and so may have jumped.
        size: A pose's usual extent in pixels.
    """

    step: float
    persistence: float
    noise: float
    reach: float
    leap: float
    size: float = 0

    @classmethod
    def fitted_to(cls, frames: Iterable[Frame]) -> "Motion":
        """Measure a sample of the `frames`. Each is its number and the (D, K, 2) poses in it, with D above 0."""
        runs = evenly_sampled(in_groups(frames, _RUN_LENGTH), _MOST_RUNS)
        if not runs:
            return cls(1, 0, _LEAST_NOISE, _LEAST_NOISE, _LEAST_NOISE)
        size, steps = _size([poses for run in runs for _, poses in run]), list(map(_steps, runs))
        before, after, moved = (np.concatenate(part) for part in zip(*steps, strict=True))
        # An animal that stands still only jitters, so each step counts by its length.
        persistence = np.clip((before * after).sum() / max(np.sqrt((before**2).sum() * (after**2).sum()), 1e-9), 0, 1)
        # Animals may rest for most of a video, so the reach is that of its liveliest runs.
        far = np.percentile([np.percentile(each, 90) for *_, each in steps if len(each)] or [0], 95)
        noise = float(max(np.median(moved) if len(moved) else 0, size / 30, _LEAST_NOISE))
        gaps = [later - earlier for run in runs for (earlier, _), (later, _) in pairwise(run)]
        reach = float(max(3 * far, 6 * noise))
        return cls(float(np.median(gaps or [1])), float(persistence), noise, reach, max(reach, size / 2), size)

    def travel(self, velocity: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return the (..., 1, 2) pixels that animals with a (..., 2) `velocity` are expected to go in (...) `steps`."""
        kept = min(self.persistence, 0.99)
        return (velocity * (kept * (1 - kept**steps) / (1 - kept))[..., None])[..., None, :]


def pose_distance(first: np.ndarray, second: np.ndarray, noise: float) -> np.ndarray:
    """Return the (...) distances in pixels between (..., K, 2) poses, which may have NaN points.

    It is a geometric mean over the keypoints, so that a few points on another animal change it little, and it is never
    below the `noise`. Poses that share no keypoint are compared by their centres.
    """
    logs = np.log(_squared_length(first - second) + noise**2)
    is_shared = np.isfinite(logs)
    shared = is_shared.sum(axis=-1)
    means = np.where(is_shared, logs, 0).sum(axis=-1) / np.maximum(shared, 1)
    if not shared.all():
        means = np.where(shared > 0, means, np.log(_squared_length(_centre(first) - _centre(second)) + noise**2))
    return np.exp(means / 2)


def rigidly_moved(poses: np.ndarray, targets: np.ndarray, noise: float) -> np.ndarray:
    """Return the (N, K, 2) `poses`, shifted and turned onto those points of the `targets` that agree within `noise`."""
    # Points are complex numbers here, so that turning them is a product.
    moved, new, shift = (each.view(complex)[..., 0] for each in (poses, targets, common_shift(targets - poses)))
    moved = moved + shift[:, None]
    is_shared = np.isfinite(new - moved)
    new = np.where(is_shared, new, 0)
    for _ in range(2):
        old = np.where(is_shared, moved, 0)
        weights = is_shared / (noise**2 + np.abs(new - old) ** 2) ** 2
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
        old_centre, new_centre = (np.vecdot(weights, each)[:, None] for each in (old, new))
        turn = np.vecdot(old - old_centre, weights * (new - new_centre))[:, None]
        moved = (moved - old_centre) * np.exp(1j * np.angle(turn + noise**2)) + new_centre
    return moved[..., None].view(float)


def common_shift(offsets: np.ndarray) -> np.ndarray:
    """Return the (N, 2) medians of (N, K, 2) `offsets`, or 0 where all are NaN. `np.nanmedian` is ten times slower."""
    known, ordered = np.isfinite(offsets[..., 0]).sum(axis=1), np.sort(offsets, axis=1)
    rows = np.arange(len(offsets))
    return np.where(known[:, None] > 0, (ordered[rows, (known - 1) // 2] + ordered[rows, known // 2]) / 2, 0)


def _squared_length(offsets: np.ndarray) -> np.ndarray:
    return offsets[..., 0] ** 2 + offsets[..., 1] ** 2


def _centre(poses: np.ndarray) -> np.ndarray:
    """Unlike `np.nanmean`, it does not warn of a pose without points."""
    with np.errstate(invalid="ignore"):
        return np.nansum(poses, axis=-2) / np.isfinite(poses).sum(axis=-2)


def _size(frames: list[np.ndarray]) -> float:
    """Return a pose's usual extent in pixels. A single point has none, so half the way to its neighbour stands in."""
    poses = np.concatenate(frames)
    extent = float(np.median(extents(poses)))
    if extent or not (groups := [each for each in frames if len(each) > 1]):
        return extent
    return float(np.median([np.median(np.sort(pose_distance(each[:, None], each, 1))[:, 1]) for each in groups])) / 2


def _steps(run: list[Frame]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return pairs of consecutive (N, 2) shifts, and the (N,) distances of the second ones.

    Only poses count that have had one clear predecessor several times in a row, as false ones seldom do.
    """
    poses = np.full((len(run), max(len(each) for _, each in run), *run[0][1].shape[1:]), np.nan)
    for row, (_, each) in enumerate(run):
        poses[row, : len(each)] = each
    old, new, rows = poses[:-1], poses[1:], np.arange(len(run) - 1)[:, None]
    distances = np.fmin(pose_distance(old[:, :, None], new[:, None], _LEAST_NOISE), np.inf)
    nearest = distances.argmin(axis=1)
    ordered = np.sort(np.pad(distances, [(0, 0), (0, 1), (0, 0)], constant_values=np.inf), axis=1)
    best, second = ordered[:, 0], ordered[:, 1]
    is_mutual = distances.argmin(axis=2)[rows, nearest] == np.arange(poses.shape[1])
    is_clear = is_mutual & (best < _CLEARLY_NEARER * second)

    ages, shifts = np.zeros(poses.shape[:2]), np.zeros((*poses.shape[:2], 2))
    for row in range(len(run) - 1):
        ages[row + 1] = is_clear[row] * (ages[row, nearest[row]] + 1)
    shifts[1:][is_clear] = common_shift((new - old[rows, nearest])[is_clear])
    is_followed = ages[1:] >= min(_STEPS_IN_A_ROW, len(run) - 1)
    return shifts[rows, nearest][is_followed], shifts[1:][is_followed], best[is_followed]
