"""`postprocess=smooth`: the best path through each keypoint's candidates, and a Kalman smoother along it."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt

from posefeed.geometry.mirrors import mirrored_keypoints
from posefeed.postprocess.kalman import fit_jitter, smooth_robustly
from posefeed.postprocess.limbs import Pairs
from posefeed.postprocess.path_3d import smoothed_path
from posefeed.postprocess.sightings import Sightings, best_paths, columns_of
from posefeed.postprocess.unsure import SURE, Bodies, count_nearby, stays_below
from posefeed.postprocess.view_pairs import ViewPair
from posefeed.postprocess.windows import FILLED_CONFIDENCE, interpolated, sample_of, time_since, windows_of
from posefeed.tracks import BLOCK_FRAMES, PoseTracks

if TYPE_CHECKING:  # Smoothing in 2D starts faster without OpenCV.
    from posefeed.geometry.cameras import Camera

log = logging.getLogger(__name__)

_ALWAYS_FILLED = 3.5  # Frames. A longer gap stays empty if crossing it takes ...
_FASTEST_FILL = 3  # ... more than this many times the point's reach in each frame.
# A weak peak may be the right one if the model's others are known. A weak point alone is mostly a guess.
_LEAST_AMONG_CANDIDATES, _LEAST_ALONE = 0.02, 0.1
_LEAST_FOR_LONG = 0.2  # A model whose best guess stays below it has lost the point.
_POINTS_IN_A_WINDOW, _MOST_BLOCKS = 300_000, 8  # Blocks are smoothed together, within these limits.
_NOWHERE = complex(np.nan, np.nan)


@dataclass(frozen=True)
class _Fit:
    """What is learnt from a sample of N tracks.

    Attributes:
        frame_time: The usual time from one row to the next, in the unit of `Sightings.times`.
        reach: (N,) as in `best_paths`.
        jitter: (N,) as in `smooth_robustly`.
        pairs: The views that are known to agree.
        bodies: How far each point lies from the rest of its animal.
        min_confidence: A candidate below it is no sighting.
    """

    frame_time: float
    reach: np.ndarray
    jitter: np.ndarray
    pairs: list[ViewPair]
    bodies: Bodies
    min_confidence: float


@dataclass(frozen=True, kw_only=True)
class Smoother:
    """A `Postprocess` that makes smooth tracks, with a standard deviation for each point if the model's error is known.

    Attributes:
        min_confidence: A candidate below it is no sighting. None is 0.02, or 0.1 for tracks without candidates,
            and 0.2 where the model has no better one for over ten rows.
        max_gap: Up to this many rows without a sighting are filled, if they lie between two that have one.
        use_views: Whether a point's other views, from cameras or mirrors, help to place it.
        mirrored_views: The endings of keypoint names that say which mirror shows them. None guesses them.
        model_error: The standard deviation in pixels of a fully confident point from its label, which smoothing cannot
            remove. None takes the one that the model measured in training. Without either, the tracks have no `std`.
    """

    folder: ClassVar[str] = "smoothed"
    needs_candidates: ClassVar[bool] = True

    min_confidence: Annotated[float, Field(gt=0, lt=1)] | None = None
    max_gap: Annotated[NonNegativeInt, Field(le=200)] = 10
    use_views: bool = True
    mirrored_views: list[str] | None = None
    model_error: NonNegativeFloat | None = None

    def __call__(self, views: Sequence[PoseTracks]) -> Iterator[list[PoseTracks]]:
        """Yield consecutive blocks of frames, each a list with the smoothed tracks of each of the session's `views`."""
        return self.resume(views, 0)

    def resume(self, views: Sequence[PoseTracks], done: int) -> Iterator[list[PoseTracks]]:
        """Yield the blocks that a call with these `views` would, after the first `done` of them."""
        fit, points = self._fit(views), sum(own.size for own in columns_of(views))
        together = min(max(_POINTS_IN_A_WINDOW // (points * BLOCK_FRAMES), 1), _MOST_BLOCKS)
        for number, (window, own) in enumerate(windows_of(views, together)):
            if starts := range(own.start, own.stop, BLOCK_FRAMES)[max(done - number * together, 0) :]:
                smoothed = self._smoothed(window, fit)
                for start in starts:
                    yield [view.rows(slice(start, min(start + BLOCK_FRAMES, own.stop))) for view in smoothed]

    def in_3d(self, seen: PoseTracks, cameras: Sequence["Camera"], limbs: Pairs | None) -> Iterator[PoseTracks]:
        """Yield consecutive blocks of one animal's smooth path, as `Postprocess3D` says."""
        least = _LEAST_ALONE if next(seen.blocks()).candidates is None else _LEAST_AMONG_CANDIDATES
        return smoothed_path(seen, cameras, limbs, self.min_confidence or least, self.max_gap)

    def _fit(self, views: Sequence[PoseTracks]) -> _Fit:
        stretches = [Sightings.of(stretch) for stretch in sample_of(views)]
        intervals = np.concatenate([np.diff(stretch.times) for stretch in stretches])
        confidence = np.concatenate([stretch.confidence[..., 0] for stretch in stretches])
        places = np.concatenate([stretch.places[..., 0] for stretch in stretches])
        has_candidates = stretches[0].places.shape[-1] > 1
        least = self.min_confidence or (_LEAST_AMONG_CANDIDATES if has_candidates else _LEAST_ALONE)
        if not has_candidates:
            log.info("These tracks have no candidates, so a wrong point can be dropped but not replaced.")
        if None in self._model_errors(views):
            log.info("The model's error is unknown, so no standard deviations are given. See postprocess.model_error.")
        if not (confidence >= (needed := self.min_confidence or _LEAST_FOR_LONG)).any():
            log.warning("No point has a confidence of %g (postprocess.min_confidence), so the result is empty.", needed)
        places[confidence < least] = _NOWHERE
        paired = self._paired_columns(views, np.where(confidence >= SURE, places, _NOWHERE))
        pairs = [ViewPair.fit(columns, places, confidence) for columns in paired]
        if None in pairs:
            log.info("%d of %d pairs of views show no relation, and are not used.", pairs.count(None), len(pairs))
        jitter = fit_jitter(places, np.maximum(confidence, least))
        frame_time = float(np.median(intervals)) if len(intervals) else 1
        reach = _fit_reach(places, jitter, views)
        bodies = Bodies.fit([animal for view in columns_of(views) for animal in view], places, confidence)
        return _Fit(frame_time, reach, jitter, [pair for pair in pairs if pair], bodies, least)

    def _paired_columns(self, views: Sequence[PoseTracks], sure: np.ndarray) -> list[np.ndarray]:
        """Return (2, P) tracks of the same points, for each two cameras, or mirrors that (T, N) `sure` places show."""
        columns = columns_of(views)
        if not self.use_views:
            return []
        if len(views) == 1:
            names = views[0].keypoint_names
            poses = np.stack([sure.real, sure.imag], axis=-1).reshape(-1, len(names), 2)
            groups = mirrored_keypoints(names, self.mirrored_views, "postprocess.mirrored_views", poses)
            by_mirror = [columns[0][:, mirror].ravel() for mirror in np.transpose(groups)]
            return [np.array(pair) for pair in combinations(by_mirror, 2)]
        if any(len(view.individuals) > 1 for view in views):  # Nothing says that the views name the animals alike.
            return []
        by_name = [
            dict(zip(view.keypoint_names, own[0], strict=True)) for view, own in zip(views, columns, strict=True)
        ]
        return [
            np.array([(one[name], other[name]) for name in one if name in other], int).reshape(-1, 2).T
            for one, other in combinations(by_name, 2)
        ]

    def _smoothed(self, window: list[PoseTracks], fit: _Fit) -> list[PoseTracks]:
        sightings = Sightings.of(window)
        times = sightings.times / fit.frame_time
        chosen, weights, spread = sightings.along(self._paths(sightings, times, fit))
        is_seen = weights > 0
        with np.errstate(divide="ignore"):
            noise = fit.jitter / weights + spread**2
        smoothed, variance = smooth_robustly(chosen, noise, fit.jitter, times, self.max_gap)

        is_kept = _within_short_gaps(chosen, is_seen, times, self.max_gap, fit.reach)
        # A sure point that has jumped at the end of a track lies in no gap, so the track is carried on to its frame.
        is_beside = count_nearby(is_seen, min(self.max_gap, int(_ALWAYS_FILLED))) > 0
        is_kept |= is_beside & (sightings.confidence[..., 0] >= SURE)
        filled = FILLED_CONFIDENCE * interpolated(weights, is_seen, times)
        confidence = np.where(is_kept, np.where(is_seen, weights, filled), np.nan)
        places = np.where(is_kept, smoothed, _NOWHERE)

        # A model is wrong in the same way from one frame to the next, so these parts do not average out.
        errors, columns = self._model_errors(window), columns_of(window)
        of_model = np.repeat([error or 0 for error in errors], [own.size for own in columns]) ** 2 / confidence
        variances = np.dstack([variance + interpolated(spread**2, is_seen, times) + of_model] * 2)
        for pair in fit.pairs:
            pair.reconcile(places, variances)
        if any(error is not None for error in errors):
            # That a point may be somewhere else altogether is no reason to move it towards its mirror.
            elsewhere = sightings.dissent(chosen) + fit.bodies.doubt(chosen, weights)
            variances += interpolated(elsewhere, is_seen, times)[..., None]
        return [
            view.replace(
                keypoints=np.stack([places.real, places.imag], axis=-1)[:, own],
                confidence=confidence[:, own],
                std=None if error is None else np.sqrt(variances[:, own]),
                candidates=None,
            )
            for view, own, error in zip(window, columns, errors, strict=True)
        ]

    def _paths(self, sightings: Sightings, times: np.ndarray, fit: _Fit) -> np.ndarray:
        """Return the (T, N) candidates on the best paths, with -1 also where the model has lost a point."""
        paths = best_paths(sightings.places, _gains(sightings, fit), times, fit.reach)
        places, confidence, _ = sightings.along(paths)
        is_lost = stays_below(sightings.confidence.max(axis=-1), self.min_confidence or _LEAST_FOR_LONG)
        return np.where(is_lost | fit.bodies.are_astray(places, confidence), -1, paths)

    def _model_errors(self, views: Sequence[PoseTracks]) -> list[float | None]:
        return [view.model_error if self.model_error is None else self.model_error for view in views]


def _gains(sightings: Sightings, fit: _Fit) -> np.ndarray:
    with np.errstate(divide="ignore"):
        gains = np.log(sightings.confidence / fit.min_confidence)
    gains[gains < 0] = -np.inf
    support, views = np.zeros_like(gains), np.zeros(gains.shape[1])
    for pair in fit.pairs:
        support[:, pair.columns] += pair.support(sightings.places, sightings.confidence)
        views[pair.columns] += 1
    return gains + support / np.maximum(views, 1)[:, None]


def _fit_reach(places: np.ndarray, jitter: np.ndarray, views: Sequence[PoseTracks]) -> np.ndarray:
    """Return how far each point strays in a frame when it moves briskly, and at least a few times its jitter."""
    steps = np.abs(np.diff(places, axis=0))
    brisk = [np.quantile(each[np.isfinite(each)], 0.9) if np.isfinite(each).any() else 0 for each in steps.T]
    return np.maximum(np.maximum(brisk, 10 * np.sqrt(jitter)), 5)


def _within_short_gaps(
    places: np.ndarray, is_seen: np.ndarray, times: np.ndarray, max_gap: int, reach: np.ndarray
) -> np.ndarray:
    """Return which of the (T, N) rows are seen, or lie in a short gap that the point could well have crossed."""
    lengths, path = np.add(*time_since(is_seen, times)) - 1, interpolated(places, is_seen, times)
    speeds = np.abs(np.diff(path, axis=0, prepend=path[:1])) / np.diff(times, prepend=times[0] - 1)[:, None]
    return (lengths <= max_gap + 0.5) & ((lengths <= _ALWAYS_FILLED) | (speeds <= _FASTEST_FILL * reach))
