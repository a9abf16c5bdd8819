"""`postprocess=smooth`: the best path through each keypoint's candidates, and a Kalman smoother along it."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt

from posefeed.geometry.mirrors import mirrored_keypoints
from posefeed.postprocess.kalman import fit_jitter, smooth_robustly
from posefeed.postprocess.paths import best_paths
from posefeed.postprocess.sightings import Sightings, columns_of
from posefeed.postprocess.view_pairs import ViewPair
from posefeed.postprocess.windows import sample_of, windows_of
from posefeed.tracks import PoseTracks

log = logging.getLogger(__name__)

_FILLED_CONFIDENCE = 0.5  # Of that of the sightings around the gap.


@dataclass(frozen=True)
class _Fit:
    """What is learnt from a sample of N tracks.

    Attributes:
        frame_time: The usual time from one row to the next, in the unit of `Sightings.times`.
        reach: (N,) as in `best_paths`.
        jitter: (N,) as in `smooth_robustly`.
        pairs: The views that are known to agree.
    """

    frame_time: float
    reach: np.ndarray
    jitter: np.ndarray
    pairs: list[ViewPair]


@dataclass(frozen=True, kw_only=True)
class Smoother:
    """A `Postprocess` that makes smooth tracks, with a standard deviation for each point.

    Attributes:
        min_confidence: A candidate below it is no sighting.
        max_gap: Up to this many rows without a sighting are filled, if they lie between two that have one.
        use_views: Whether a point's other views, from cameras or mirrors, help to place it.
        mirrored_views: The endings of keypoint names that say which mirror shows them. None guesses them.
        model_error: The standard deviation in pixels of a fully confident point from its label, which smoothing cannot
            remove. None takes the one that the model measured in training, or 0 if that is unknown.
    """

    folder: ClassVar[str] = "smoothed"
    needs_candidates: ClassVar[bool] = True

    min_confidence: Annotated[float, Field(gt=0, lt=1)] = 0.02
    max_gap: Annotated[NonNegativeInt, Field(le=200)] = 10
    use_views: bool = True
    mirrored_views: list[str] | None = None
    model_error: NonNegativeFloat | None = None

    def __call__(self, views: Sequence[PoseTracks]) -> Iterator[list[PoseTracks]]:
        """Yield consecutive blocks of frames, each a list with the smoothed tracks of each of the session's `views`."""
        return self.resume(views, 0)

    def resume(self, views: Sequence[PoseTracks], done: int) -> Iterator[list[PoseTracks]]:
        """Yield the blocks that a call with these `views` would, after the first `done` of them."""
        fit = self._fit(views)
        for number, (window, own) in enumerate(windows_of(views)):
            if number >= done:
                yield [view.rows(own) for view in self._smoothed(window, fit)]

    def _fit(self, views: Sequence[PoseTracks]) -> _Fit:
        stretches = [Sightings.of(stretch) for stretch in sample_of(views)]
        intervals = np.concatenate([np.diff(stretch.times) for stretch in stretches])
        confidence = np.concatenate([stretch.confidence[..., 0] for stretch in stretches])
        places = np.concatenate([stretch.places[..., 0] for stretch in stretches])
        places[confidence < self.min_confidence] = np.nan
        pairs = [ViewPair.fit(columns, places, confidence) for columns in self._paired_columns(views)]
        if None in pairs:
            log.info("%d of %d pairs of views show no relation, and are not used.", pairs.count(None), len(pairs))
        jitter = fit_jitter(places, np.maximum(confidence, self.min_confidence))
        frame_time = float(np.median(intervals)) if len(intervals) else 1
        return _Fit(frame_time, _fit_reach(places, jitter, views), jitter, [pair for pair in pairs if pair])

    def _paired_columns(self, views: Sequence[PoseTracks]) -> list[np.ndarray]:
        """Return (2, P) tracks of the same points, for each two mirrors or cameras."""
        columns = columns_of(views)
        if not self.use_views:
            return []
        if len(views) == 1:
            groups = mirrored_keypoints(views[0].keypoint_names, self.mirrored_views, "postprocess.mirrored_views")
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
        places, confidence, spread = sightings.along(
            best_paths(sightings.places, self._gains(sightings, fit), times, fit.reach)
        )
        is_seen = confidence > 0
        with np.errstate(divide="ignore"):
            noise = fit.jitter / confidence + spread**2
        places, variance = smooth_robustly(places, noise, fit.jitter, times)

        is_kept = _gap_lengths(is_seen, times) <= self.max_gap + 0.5
        around, spread = (_interpolated(values, is_seen, times) for values in (confidence, spread))
        confidence = np.where(is_kept, np.where(is_seen, confidence, _FILLED_CONFIDENCE * around), np.nan)
        # A model is wrong in the same way from one frame to the next, so this part does not average out.
        lasting = spread**2 + self._model_errors(window) ** 2 / confidence
        places, variances = np.where(is_kept, places, complex(np.nan, np.nan)), np.dstack([variance + lasting] * 2)
        for pair in fit.pairs:
            pair.reconcile(places, variances)
        return [
            view.replace(
                keypoints=np.stack([places.real, places.imag], axis=-1)[:, own],
                confidence=confidence[:, own],
                std=np.sqrt(variances[:, own]),
                candidates=None,
            )
            for view, own in zip(window, columns_of(window), strict=True)
        ]

    def _gains(self, sightings: Sightings, fit: _Fit) -> np.ndarray:
        with np.errstate(divide="ignore"):
            gains = np.log(sightings.confidence / self.min_confidence)
        gains[gains < 0] = -np.inf
        support, views = np.zeros_like(gains), np.zeros(gains.shape[1])
        for pair in fit.pairs:
            support[:, pair.columns] += pair.support(sightings.places, sightings.confidence)
            views[pair.columns] += 1
        return gains + support / np.maximum(views, 1)[:, None]

    def _model_errors(self, views: Sequence[PoseTracks]) -> np.ndarray:
        errors = [view.model_error or 0 if self.model_error is None else self.model_error for view in views]
        return np.repeat(errors, [columns.size for columns in columns_of(views)])


def _fit_reach(places: np.ndarray, jitter: np.ndarray, views: Sequence[PoseTracks]) -> np.ndarray:
    """Return how far each point strays in a frame when it moves briskly, and at least a few times its jitter."""
    steps = np.abs(np.diff(places, axis=0))
    brisk = [np.quantile(each[np.isfinite(each)], 0.9) if np.isfinite(each).any() else 0 for each in steps.T]
    return np.maximum(np.maximum(brisk, 10 * np.sqrt(jitter)), 5)


def _gap_lengths(is_seen: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return (T, N) lengths in frames of the gap that each row lies in: below 0 if it is seen, and inf at the ends."""
    last = np.maximum.accumulate(np.where(is_seen, times[:, None], -np.inf))
    following = np.minimum.accumulate(np.where(is_seen, times[:, None], np.inf)[::-1])[::-1]
    return following - last - 1


def _interpolated(values: np.ndarray, is_seen: np.ndarray, times: np.ndarray) -> np.ndarray:
    tracks = zip(values.T, is_seen.T, strict=True)
    return np.stack(
        [np.interp(times, times[seen], each[seen]) if seen.any() else each for each, seen in tracks], axis=1
    )
