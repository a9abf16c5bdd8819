"""One animal's path in 3D, fitted to all its views at once, with smooth motion and steady limbs.

All three costs are squares in pixels, whose weights are chosen anew in each round. A view counts less the further it is
from the path, and smoothness counts less where the path is seen to accelerate. A frame is coupled only to the two
before and after it, so a round is one banded system of equations, and takes time in proportion to the frames.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations_with_replacement, product
from typing import TYPE_CHECKING, Self

import numpy as np
import scipy

from posefeed.postprocess.limbs import Limbs, Pairs
from posefeed.postprocess.rays import AGREEING, Rays, filled, without_spikes
from posefeed.postprocess.windows import FILLED_CONFIDENCE, interpolated, sample_of, time_since, windows_of
from posefeed.tracks import PoseTracks, joined

if TYPE_CHECKING:  # Smoothing in 2D starts faster without OpenCV.
    from posefeed.geometry.cameras import Camera

_ROUNDS = 8
_AT_REST = 0.05  # The least acceleration that is expected, in jitters for each squared row.
_NEARBY_ROWS = 1.5  # The standard deviation of the rows over which an acceleration or a miss is averaged.
_LIMB_WEIGHT, _STRAIGHT_WEIGHT, _GUESS_WEIGHT = 10, 1, 1e-4  # A sure view has 1.
_OUTLIER = 10  # Times a small miss, or times the jitter.
_LEAST_JITTER = 1e-5  # Of the distance that the points range over.
_PIECE, _OVERLAP = 512, 64  # Rows that are fitted together, and those on either side.


@dataclass(frozen=True)
class PathFit:
    """What is learnt from a sample of the tracks of one animal with K keypoints.

    Attributes:
        step: The usual number of frames from one row to the next.
        noise: (K,) how far the views disagree, as a standard deviation along one axis in pixels.
        jitter: (K,) the part of that which changes from one row to the next.
        scale: (K,) the pixels that a point moves in a view for each unit in the world.
        limbs: The rigid segments.
    """

    step: float
    noise: np.ndarray
    jitter: np.ndarray
    scale: np.ndarray
    limbs: Limbs

    @classmethod
    def of(cls, sample: PoseTracks, rays: Rays, limbs: Pairs | None) -> Self:
        """Measure the `rays` of a `sample` of the tracks. `limbs` are as in `Limbs.fit`."""
        step = float(np.median(np.diff(sample.frame_index))) if len(sample) > 1 else 1
        places = np.where(rays.confidence[..., 0] > 0, rays.pixels[..., 0], np.nan)
        # A third difference has twenty times the variance of the jitter, and hardly any of a smooth movement.
        jitter = _typical(np.abs(np.diff(places, 3, axis=0)), 0.3) / np.sqrt(-40 * np.log(0.7))
        jitter = np.maximum(jitter, _LEAST_JITTER * (np.abs(rays.pixels).max() or 1))
        rays = rays.without_detours(_OUTLIER * jitter)
        world, is_seen = rays.met(), rays.confidence[..., 0] > 0
        # The point itself takes up three of the views' numbers.
        misses = np.abs(rays.misses(world)[..., 0]) / np.sqrt(1 - 1.5 / is_seen.sum(axis=-1, keepdims=True).clip(2))
        # A model's errors have long tails, which count as noise up to the point where they are plainly outliers.
        misses[misses > _OUTLIER * np.maximum(_typical(misses, 0.3), jitter)[:, None]] = np.nan
        noise = np.maximum(_typical(misses, 0.8) / np.sqrt(-2 * np.log(0.2)), jitter)
        noise = np.maximum(noise, np.median(noise))
        sizes = np.linalg.norm(rays.poses[:, 0, :3], axis=1) / np.where(is_seen, np.abs(rays.depths(world)), np.nan)
        scale = _typical(sizes, 0.5)
        scale[scale == 0] = 1
        world = rays.agreed(noise, scale, sample.frame_index / step)
        return cls(step, noise, jitter, scale, Limbs.fit(sample, limbs, world, noise / scale))


def smoothed_path(
    seen: PoseTracks, cameras: Sequence["Camera"], limbs: Pairs | None, min_confidence: float, max_gap: int
) -> Iterator[PoseTracks]:
    """Yield consecutive blocks of one animal's 3D tracks.

    Args:
        seen: Its 2D tracks, with one of the `cameras` in place of each animal. Or its 3D tracks, with no cameras.
        cameras: The V cameras.
        limbs: Pairs of keypoints that keep their distance. None finds them.
        min_confidence: A candidate below it is no sighting.
        max_gap: Up to this many rows without a sighting are filled. One view alone carries a point for as many rows
            from where two saw it, and with a limb for twice as many.
    """
    rays_of = partial(Rays.of, cameras=cameras, min_confidence=min_confidence)
    sample = joined([stretch for (stretch,) in sample_of([seen])])
    fit = PathFit.of(sample, rays_of(sample), limbs)
    for (window,), own in windows_of([seen], 1):
        parts = []
        for start in range(own.start, own.stop, _PIECE):
            stop, lead = min(start + _PIECE, own.stop), min(start, _OVERLAP)
            piece = window.rows(slice(start - lead, stop + _OVERLAP))
            parts.append(_fitted(piece, rays_of(piece), fit, max_gap).rows(slice(lead, lead + stop - start)))
        yield joined(parts)


def _fitted(piece: PoseTracks, rays: Rays, fit: PathFit, max_gap: int) -> PoseTracks:
    times, limbs, limits = piece.frame_index / fit.step, fit.limbs, AGREEING * fit.noise
    rays = rays.without_detours(np.maximum(_OUTLIER * fit.jitter, 2 * fit.noise))
    agreed = rays.agreed(fit.noise, fit.scale, times)
    reach = max_gap * np.where(np.isin(np.arange(len(limits)), limbs.ends), 2, 1)
    # Only for so long after two views have agreed on a point is anything known of it.
    is_known = np.minimum(*time_since(np.isfinite(agreed[..., 0]), times)) <= reach
    is_held = limbs.hold(agreed) & is_known[:, limbs.ends].all(axis=-1)
    is_lone = is_known & ((rays.confidence[..., 0] > 0).sum(axis=-1) == 1)
    guess = np.where(is_lone[..., None], rays.nearest_to(filled(agreed, times)), agreed)
    world = np.nan_to_num(filled(without_spikes(guess, fit.noise / fit.scale, times), times))

    for number in range(_ROUNDS):
        used, weights = _likeliest(rays, world, limits)
        used, straight, pull = _bridged(used, world, fit, times)
        left, right = used.equations(weights / np.maximum(rays.depths(world) ** 2, 1e-300))
        left, right = left + pull[..., None] * np.eye(3), right + pull * straight
        # Limbs slow a point that has far to go, so the first round is without them.
        world = _solved(left, right, world, _stiffness(world, times, fit), times, fit, is_held & (number > 0))

    used, _ = _likeliest(rays, world, limits)
    misses = np.ma.masked_invalid(np.abs(used.misses(world)[..., 0]))
    misses[misses > limits[:, None]] = np.ma.masked
    views = misses.count(axis=-1)
    is_sure = is_known & (views > 1)
    is_carried = is_lone & (views == 1) & (np.minimum(*time_since(is_sure, times)) <= reach)
    is_kept = np.add(*time_since(is_sure | is_carried, times))[..., None] <= max_gap + 1.5

    confidence = np.where(np.ma.getmaskarray(misses), 1, used.confidence[..., 0]).min(axis=-1)
    confidence = np.where(is_sure, confidence, FILLED_CONFIDENCE * interpolated(confidence, is_sure, times))
    values = np.where(is_kept, np.dstack([world, confidence]), np.nan)[:, None]
    own = np.where(is_kept, np.dstack([misses.mean(axis=-1).filled(np.nan), views]), [np.nan, 0])[:, None]
    reprojection = piece.reprojection if piece.dimensions == 3 else own
    names = piece.individuals[:1]
    return piece.with_values(values, piece.frame_index, time=piece.time, reprojection=reprojection, individuals=names)


def _likeliest(rays: Rays, world: np.ndarray, limits: np.ndarray) -> tuple[Rays, np.ndarray]:
    """Return each view's best candidate for the `world` points, and (T, K, V) weights that halve at the `limits`."""
    weights = np.nan_to_num(rays.confidence / (1 + (np.abs(rays.misses(world)) / limits[:, None, None]) ** 6))
    return rays.chosen(weights.argmax(axis=-1)), weights.max(axis=-1)


def _bridged(used: Rays, world: np.ndarray, fit: PathFit, times: np.ndarray) -> tuple[Rays, np.ndarray, np.ndarray]:
    """Allow for a view being wrong in the same way for many frames, or else a point would jump when one loses it.

    Returns:
        The rays, less what they missed by before and after each such gap. A (T, K, 3) path that goes straight through
        the gaps, and its (T, K, 1) weights, which matter only while the point is within the noise of that path.
    """
    misses = used.misses(world)[..., 0]
    is_used = np.abs(misses) <= AGREEING * fit.noise[:, None]
    is_whole = is_used.sum(axis=-1, keepdims=True) == is_used.sum(axis=-1, keepdims=True).max(axis=0)
    is_known = (is_whole & is_used).reshape(len(times), -1)
    average = partial(scipy.ndimage.gaussian_filter1d, sigma=_NEARBY_ROWS, axis=0)
    nearby = average(np.where(is_known, misses.reshape(is_known.shape), 0)) / np.maximum(average(1.0 * is_known), 1e-9)
    lasting = 1 - (fit.jitter / fit.noise)[:, None] ** 2
    usual = ~is_whole * lasting * interpolated(nearby, is_known, times).reshape(misses.shape)
    straight = filled(np.where(is_whole, world, np.nan), times)
    strayed = np.square(world - straight).sum(axis=-1, keepdims=True) * (fit.scale / fit.noise)[:, None] ** 2
    pull = _GUESS_WEIGHT + ~is_whole * _STRAIGHT_WEIGHT * lasting / (1 + strayed)
    return replace(used, pixels=used.pixels - usual[..., None]), straight, pull * fit.scale[:, None] ** 2


def _differences(times: np.ndarray) -> np.ndarray:
    """Return the (3, T - 2) factors by which three consecutive places give the acceleration."""
    before, after = np.diff(times)[:-1], np.diff(times)[1:]
    return np.array([1 / before, -1 / before - 1 / after, 1 / after]) * 2 / (before + after)


def _stiffness(world: np.ndarray, times: np.ndarray, fit: PathFit) -> np.ndarray:
    """Return the (T - 2, K) weights of the squared accelerations, which are low where the path has high ones."""
    rows = max(len(times) - 2, 0)
    accelerations = sum(each[:, None, None] * world[at : at + rows] for at, each in enumerate(_differences(times)))
    squares = np.square(accelerations).mean(axis=-1) * (fit.scale / fit.jitter) ** 2
    return fit.scale**2 / (scipy.ndimage.gaussian_filter1d(squares, _NEARBY_ROWS, axis=0) + _AT_REST**2)


def _solved(
    left: np.ndarray,
    right: np.ndarray,
    world: np.ndarray,
    stiffness: np.ndarray,
    times: np.ndarray,
    fit: PathFit,
    is_held: np.ndarray,
) -> np.ndarray:
    """Return the next path, from the views' (T, K, 3, 3) `left` and (T, K, 3) `right`, smoothness and the limbs."""
    limbs, (frames, keypoints, _) = fit.limbs, world.shape
    spans = world[:, limbs.ends[:, 0]] - world[:, limbs.ends[:, 1]]
    lengths = np.maximum(np.linalg.norm(spans, axis=-1, keepdims=True), 1e-6 * limbs.lengths[:, None])
    directions, strain = spans / lengths, 1 - limbs.lengths[:, None] / lengths
    weights = (_LIMB_WEIGHT * is_held * fit.scale[limbs.ends].prod(axis=1))[..., None]
    # The strain keeps a limb that has the wrong length from swinging far in one round.
    springs = directions[..., None] * directions[..., None, :] + np.abs(strain[..., None]).clip(max=1) * np.eye(3)
    springs *= weights[..., None]
    pulls = (springs @ spans[..., None])[..., 0] - weights * strain * spans
    for limb, (first, second) in enumerate(limbs.ends):
        left[:, [first, second]] += springs[:, limb, None]
        right[:, first] += pulls[:, limb]
        right[:, second] -= pulls[:, limb]

    couplings, factors = np.zeros((frames, keypoints, 3)), _differences(times)  # With the same row, and the next two.
    for row, later in combinations_with_replacement(range(3), 2):
        couplings[row : row + len(stiffness), :, later - row] += stiffness * (factors[row] * factors[later])[:, None]

    solved = np.empty_like(world)
    for group in limbs.groups(keypoints):
        # Each column of the matrix, from its diagonal down. Its unknowns go by row, then by keypoint, then by axis.
        width = 3 * len(group)
        band = np.zeros((frames, len(group), 3, 2 * width + 1))
        band[..., ::width] = couplings[:, group, None]
        for axis in range(3):
            band[:, :, axis, : 3 - axis] += left[:, group, axis, axis:]
        for limb, axis in product(np.flatnonzero(np.isin(limbs.ends[:, 0], group)).tolist(), range(3)):
            first, second = np.searchsorted(group, limbs.ends[limb])
            start = 3 * (second - first) - axis
            band[:, first, axis, start : start + 3] -= springs[:, limb, axis]
        matrix, known = band.reshape(frames * width, -1).T[: frames * width], right[:, group].ravel()
        found = scipy.linalg.solveh_banded(matrix, known, overwrite_ab=True, lower=True, check_finite=False)
        solved[:, group] = found.reshape(frames, -1, 3)
    return solved


def _typical(values: np.ndarray, share: float) -> np.ndarray:
    """Return a quantile of each keypoint's finite (T, K, V) `values`, or 0 if it has none."""
    own = (each[np.isfinite(each)] for each in values.swapaxes(0, 1))
    return np.array([np.quantile(each, share) if len(each) else 0.0 for each in own])
