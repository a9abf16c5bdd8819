"""What the cameras saw of one animal, as equations in its 3D points, and a first guess at those points."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product
from typing import TYPE_CHECKING, Self

import numpy as np
import scipy

from posefeed.postprocess.sightings import Sightings
from posefeed.postprocess.windows import interpolated
from posefeed.tracks import PoseTracks

if TYPE_CHECKING:  # Smoothing in 2D starts faster without OpenCV.
    from posefeed.geometry.cameras import Camera

AGREEING = 5  # Times the noise. A view that is further from a point has not seen it.
_FLAT_VIEWS = np.eye(4)[[[0, 1, 3], [1, 2, 3], [2, 0, 3]]]  # They look along z, x and y, without perspective.
_LONGEST_DETOUR = 64  # Rows.
_LEAST_LEAP = 4  # Pixels.
_SPIKE, _STEPS = 5, 7  # Rows, for the running medians of a point's place and of its speed.


@dataclass(frozen=True)
class Rays:
    """The C candidates for K keypoints in V views, in T frames or in any other leading shape.

    Attributes:
        poses: (V, 3, 4) matrices that take points in the world to each view's pixels, but for the division by depth.
        pixels: (T, K, V, C) x + iy from the optical axis, as a lens without distortion would show them.
        confidence: (T, K, V, C), which is 0 for a candidate that is absent.
    """

    poses: np.ndarray
    pixels: np.ndarray
    confidence: np.ndarray

    @classmethod
    def of(cls, seen: PoseTracks, cameras: Sequence["Camera"], min_confidence: float) -> Self:
        """Take 2D tracks that have a view in place of each animal, with their `cameras`, or one animal's 3D tracks."""
        if seen.dimensions == 3:
            flat = seen.keypoints[:, 0, :, None] @ (_FLAT_VIEWS[:, 0, :3] + 1j * _FLAT_VIEWS[:, 1, :3]).T
            confidence = np.where(np.isnan(flat), 0, np.fmax(seen.confidence[:, 0, :, None, None], min_confidence))
            return cls(_FLAT_VIEWS, np.nan_to_num(flat).swapaxes(2, 3), confidence.swapaxes(2, 3))
        found, shape = Sightings.of([seen]), (*seen.confidence.shape, -1)
        places, confidence = (each.reshape(shape).swapaxes(1, 2).copy() for each in (found.places, found.confidence))
        confidence[confidence < min_confidence] = 0
        pixels = np.zeros_like(places)
        for view, camera in enumerate(cameras):
            if len(own := places[:, :, view][is_seen := confidence[:, :, view] > 0]):
                rays = camera.rays(np.c_[own.real, own.imag]) * camera.matrix.diagonal()[:2]
                pixels[:, :, view][is_seen] = rays @ [1, 1j]
        poses = np.array([camera.matrix.diagonal()[:, None] * camera.extrinsics for camera in cameras])
        return cls(poses, pixels, confidence)

    def chosen(self, choice: np.ndarray) -> Self:
        """Return only the candidates with these (T, K, V) numbers. A view whose number is C has none."""
        choice, last = choice[..., None], self.pixels.shape[-1] - 1
        pixels, confidence = (
            np.take_along_axis(each, choice.clip(max=last), -1) for each in (self.pixels, self.confidence)
        )
        return replace(self, pixels=pixels, confidence=confidence * (choice <= last))

    def depths(self, world: np.ndarray) -> np.ndarray:
        """Return (T, K, V) how far (T, K, 3) `world` points lie in front of each camera."""
        return world @ self.poses[:, 2, :3].T + self.poses[:, 2, 3]

    def misses(self, world: np.ndarray) -> np.ndarray:
        """Return the (T, K, V, C) steps x + iy to the candidates from (T, K, 3) `world` points, NaN for none."""
        rows, depths = self.poses[:, 0] + 1j * self.poses[:, 1], self.depths(world)
        with np.errstate(invalid="ignore"):
            expected = (world @ rows[:, :3].T + rows[:, 3]) / np.where(depths > 0, depths, np.nan)
        return np.where(self.confidence > 0, self.pixels - expected[..., None], np.nan)

    def equations(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (T, K, 3, 3) and (T, K, 3) sides of the normal equations of the first candidates.

        With (T, K, V) `weights` that are divided by the squared depths, they minimise the squared errors in pixels.
        """
        pixels = np.stack([self.pixels[..., 0].real, self.pixels[..., 0].imag], axis=-1)
        rows = (self.poses[:, :2] - pixels[..., None] * self.poses[:, 2:]) * np.sqrt(weights)[..., None, None]
        rows = rows.reshape(*weights.shape[:-1], 2 * len(self.poses), 4)
        products = rows[..., :3].mT @ rows
        return products[..., :3], -products[..., 3]

    def met(self) -> np.ndarray:
        """Return the (T, K, 3) points where the first candidates' rays meet, NaN if there are fewer than two."""
        weights = self.confidence[..., 0]
        is_seen = (weights > 0).sum(axis=-1) > 1
        left, right = self.equations(weights + ~is_seen[..., None])
        left += 1e-12 * np.eye(3) * left.trace(axis1=-1, axis2=-2)[..., None, None]  # Two rays may be parallel.
        return np.where(is_seen[..., None], np.linalg.solve(left, right[..., None])[..., 0], np.nan)

    def without_detours(self, least: np.ndarray) -> Self:
        """Drop a view's first candidates where it alone leaps away and back, by the (K,) `least` pixels or more."""
        steps = np.diff(np.where(self.confidence[..., 0] > 0, self.pixels[..., 0], np.nan), axis=0)
        lengths = np.nan_to_num(np.abs(steps))
        speeds = scipy.ndimage.median_filter(lengths, _STEPS, axes=0, mode="mirror")
        others = np.sort(lengths, axis=-1)[..., -2:-1]
        is_leap = lengths > np.maximum(least, _LEAST_LEAP)[:, None] + 3 * np.maximum(speeds, others)
        misses = np.nan_to_num(np.abs(self.misses(self.met())[..., 0]))
        confidence = self.confidence.copy()
        for keypoint, view in np.argwhere(is_leap.sum(axis=0) > 1):
            own, miss = steps[:, keypoint, view], misses[:, keypoint, view]
            for out, back in pairwise(np.flatnonzero(is_leap[:, keypoint, view])):
                returns = back - out <= _LONGEST_DETOUR and abs(own[out] + own[back]) < abs(own[out]) / 2
                if returns and miss[out + 1] + miss[back] > miss[out] + miss[back + 1]:
                    confidence[out + 1 : back + 1, keypoint, view, 0] = 0
        return replace(self, confidence=confidence)

    def nearest_to(self, world: np.ndarray) -> np.ndarray:
        """Return the points that are nearest to (T, K, 3) `world` points on the ray of a single view that sees them."""
        left, right = self.equations(self.confidence[..., 0])
        pull = 1e-6 * left.trace(axis1=-1, axis2=-2)[..., None] + 1e-300
        return np.linalg.solve(left + pull[..., None] * np.eye(3), (right + pull * world)[..., None])[..., 0]

    def agreed(self, noise: np.ndarray, scale: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the (T, K, 3) points on which two views or more agree, and which are no spikes. The rest are NaN.

        Args:
            noise: (K,) the standard deviation of a view's point along one axis, in pixels.
            scale: (K,) the pixels that a point moves in a view for each unit in the world.
            times: (T,) in rows.
        """
        world, limits = self.met(), np.broadcast_to(AGREEING * noise, self.pixels.shape[:2])
        is_near = np.abs(self.misses(world)[..., 0]) <= limits[..., None]
        is_doubtful = (is_near != (self.confidence[..., 0] > 0)).any(axis=-1)
        world[is_doubtful] = np.nan
        guide = filled(without_spikes(world, noise / scale, times), times)
        own = replace(self, pixels=self.pixels[is_doubtful], confidence=self.confidence[is_doubtful])
        world[is_doubtful] = own._best_supported(limits[is_doubtful], guide[is_doubtful], (limits / scale)[is_doubtful])
        return without_spikes(world, noise / scale, times)

    def _best_supported(self, limits: np.ndarray, guide: np.ndarray, leeway: np.ndarray) -> np.ndarray:
        """Return, of the (N, 3) points on which two views' candidates agree, those that are best borne out.

        A point gains by each view within its (N,) `limits` in pixels. If several do equally well, it helps to lie
        within the (N,) `leeway` of the (N, 3) `guide`.
        """
        count, views, each = self.pixels.shape
        best, scores = np.full((count, 3), np.nan), np.full(count, -np.inf)
        for first, second, candidate in product(range(views), range(views), range(each)):
            if first < second or (candidate and first != second):
                choice = np.full((1, views), each)
                choice[0, [first, second]] = 0, candidate
                world = self.chosen(choice).met()
                closeness = np.fmax(1 - np.abs(self.misses(world) / limits[:, None, None]) ** 2, 0)
                support = (closeness * (1 + self.confidence)).max(axis=-1)
                strayed = np.nan_to_num(np.linalg.norm(world - guide, axis=-1)) / leeway
                score = support.sum(axis=-1) - np.log1p(strayed) / 2
                is_better = ((support > 0).sum(axis=-1) > 1) & (score > scores)
                best[is_better], scores[is_better] = world[is_better], score[is_better]
        return best


def filled(world: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return (T, K, 3) `world` points at (T,) `times`, with straight lines where they are NaN."""
    flat = world.reshape(len(world), -1)
    return interpolated(flat, np.isfinite(flat), times).reshape(world.shape)


def without_spikes(world: np.ndarray, noise: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Blank the (T, K, 3) `world` points that leave their path for a row or two, by more than the (K,) `noise` allows.

    A real stroke is fast for several steps in a row.
    """
    path = np.nan_to_num(filled(world, times))
    steps = np.linalg.norm(np.diff(path, axis=0, prepend=path[:1]), axis=-1)
    usual, speeds = (
        scipy.ndimage.median_filter(each, size, axes=0, mode="mirror")
        for each, size in ((path, _SPIKE), (steps, _STEPS))
    )
    is_spike = np.linalg.norm(path - usual, axis=-1) > AGREEING * noise + 2 * speeds
    return np.where(is_spike[..., None], np.nan, world)
