"""How far animals move between frames, measured on the poses themselves, and how alike two poses are."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np

_FRAMES_TO_FIT = 1000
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
    """

    step: float
    persistence: float
    noise: float
    reach: float
    leap: float

    @classmethod
    def fitted_to(cls, frames: Iterable[tuple[int, np.ndarray]]) -> "Motion":
        """Measure the first `frames`, each of which is its number and the (D, K, 2) poses in it, with D above 0."""
        sample = list(islice(frames, _FRAMES_TO_FIT))
        if not sample:
            return cls(1, 0, _LEAST_NOISE, _LEAST_NOISE, _LEAST_NOISE)
        every_pose = np.concatenate([poses for _, poses in sample])
        size = np.median(np.linalg.norm(np.nanmax(every_pose, axis=1) - np.nanmin(every_pose, axis=1), axis=-1))
        before, after, moved = _steps([poses for _, poses in sample])
        # An animal that stands still only jitters, so each step counts by its length.
        persistence = np.clip((before * after).sum() / max(np.sqrt((before**2).sum() * (after**2).sum()), 1e-9), 0, 1)
        usual, far = np.percentile(moved, [50, 90]) if len(moved) else (0, 0)
        noise = max(usual, size / 30, _LEAST_NOISE)
        step = np.median(np.diff([number for number, _ in sample])) if len(sample) > 1 else 1
        reach = float(max(3 * far, 6 * noise))
        return cls(float(step), float(persistence), float(noise), reach, max(reach, float(size / 2)))

    def travel(self, velocity: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return the (..., 1, 2) pixels that animals with a (..., 2) `velocity` are expected to go in (...) `steps`."""
        kept = min(self.persistence, 0.99)
        return (velocity * (kept * (1 - kept**steps) / (1 - kept))[..., None])[..., None, :]


def pose_distance(first: np.ndarray, second: np.ndarray, noise: float) -> np.ndarray:
    """Return the (...) distances in pixels between (..., K, 2) poses, which may have NaN points.

    It is a geometric mean over the keypoints, so that a few points on another animal change it little, and it is never
    below the `noise`. Poses that share no keypoint are compared by their centres.
    """
    logs = np.log(((first - second) ** 2).sum(axis=-1) + noise**2)
    shared = np.isfinite(logs).sum(axis=-1)
    means = np.nansum(logs, axis=-1) / np.maximum(shared, 1)
    if not shared.all():
        apart = np.nanmean(first, axis=-2) - np.nanmean(second, axis=-2)
        means = np.where(shared > 0, means, np.log((apart**2).sum(axis=-1) + noise**2))
    return np.exp(means / 2)


def rigidly_moved(poses: np.ndarray, targets: np.ndarray, noise: float) -> np.ndarray:
    """Return the (N, K, 2) `poses`, shifted and turned onto those points of the `targets` that agree within `noise`."""
    old, new = (each[..., 0] + 1j * each[..., 1] for each in (poses + common_shift(targets - poses)[:, None], targets))
    for _ in range(2):  # Points are complex numbers here, so that turning them is a product.
        weights = np.nan_to_num(1 / (noise**2 + np.abs(new - old) ** 2) ** 2)
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
        old_centre, new_centre = (np.nansum(weights * each, axis=1, keepdims=True) for each in (old, new))
        turn = np.nansum(weights * (new - new_centre) * (old - old_centre).conj(), axis=1, keepdims=True)
        old = (old - old_centre) * np.exp(1j * np.angle(turn + noise**2)) + new_centre
    return np.stack([old.real, old.imag], axis=-1)


def common_shift(offsets: np.ndarray) -> np.ndarray:
    """Return the (N, 2) medians of (N, K, 2) `offsets`, or 0 where all are NaN. `np.nanmedian` is ten times slower."""
    known, ordered = np.isfinite(offsets[..., 0]).sum(axis=1), np.sort(offsets, axis=1)
    rows = np.arange(len(offsets))
    return np.nan_to_num((ordered[rows, (known - 1) // 2] + ordered[rows, known // 2]) / 2)


def _steps(frames: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Follow the poses that are each other's nearest. Return pairs of consecutive (N, 2) shifts, and the distances."""
    before, after, moved, last = [np.empty((0, 2))], [np.empty((0, 2))], [np.empty(0)], None
    for old, new in pairwise(frames):
        distances = pose_distance(old[:, None], new[None], _LEAST_NOISE)
        nearest = distances.argmin(axis=0)
        is_mutual = distances.argmin(axis=1)[nearest] == np.arange(len(new))
        shifts = np.where(is_mutual[:, None], common_shift(new - old[nearest]), np.nan)
        moved.append(distances.min(axis=0)[is_mutual])
        if last is not None:
            is_known = is_mutual & np.isfinite(last[nearest, 0])
            before.append(last[nearest][is_known])
            after.append(shifts[is_known])
        last = shifts
    distances = np.concatenate(moved)
    earlier, later = np.concatenate(before), np.concatenate(after)
    limit = 3 * np.percentile(distances, 90) if len(distances) else 0  # Longer steps are to another animal.
    is_plausible = np.maximum(np.linalg.norm(earlier, axis=-1), np.linalg.norm(later, axis=-1)) < limit
    return earlier[is_plausible], later[is_plausible], distances
