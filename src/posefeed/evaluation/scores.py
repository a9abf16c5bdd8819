"""The figures of a `Comparison`: all those of `posefeed evaluate` with their intervals, and those of a run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from posefeed.data.views import Rig, moment_of
from posefeed.errors import InputError
from posefeed.evaluation.comparison import Comparison
from posefeed.formats.labels import Labels

_VALUES_AT_ONCE = 2**20  # Resamples are taken in groups, so that their arrays stay about this large.
_BINS = 10
_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_MOST_POSES = 20  # COCO counts only this many of an image's poses.


@dataclass(frozen=True, kw_only=True)
class Scorer:
    """Measures predictions against labels.

    Attributes:
        pck_fraction: A point is correct within this fraction of the longer side of its animal's box.
        pck_pixels: A fixed distance in source pixels to use instead, or None.
        oks_sigma: COCO's sigma, as one number or as one for each keypoint by name.
        min_confidence: A point above this confidence is predicted to be visible.
        resamples: How often the frames are resampled for the 95% intervals. With 0 there are no intervals.
        seed: Decides the resamples.
    """

    pck_fraction: float = 0.05
    pck_pixels: float | None = None
    oks_sigma: float | dict[str, float] = 0.025
    min_confidence: float = 0.6
    resamples: int = 1000
    seed: int = 0

    def __call__(self, comparison: Comparison) -> dict[str, Any]:
        """Return the figures of a `comparison` as JSON values. One that its labels cannot give is None."""
        labels, every = comparison.labels, np.arange(len(comparison.labels))
        sigmas = self._sigmas(labels.keypoint_names)
        whole = RankedPoses.of(comparison, sigmas, slice(None))
        by_keypoint = {}
        for k, name in enumerate(labels.keypoint_names):
            column = slice(k, k + 1)
            by_keypoint[name] = self._group(comparison, RankedPoses.of(comparison, sigmas, column), every, column)
        sessions = _session_names(labels)
        by_session = {
            name: self._group(comparison, whole, every[sessions == name], slice(None))
            for name in dict.fromkeys(sessions.tolist())
        }
        return self._group(comparison, whole, every, slice(None)) | {"keypoints": by_keypoint, "sessions": by_session}

    def tolerances(self, comparison: Comparison) -> np.ndarray:
        """Return the (N,) distances in source pixels within which the points of a `comparison` are correct."""
        if self.pck_pixels:
            return np.full(len(comparison.labels), self.pck_pixels)
        return self.pck_fraction * comparison.sizes.max(axis=1)

    def _sigmas(self, names: Sequence[str]) -> np.ndarray:
        if not isinstance(self.oks_sigma, dict):
            return np.full(len(names), self.oks_sigma)
        if lacking := [name for name in names if name not in self.oks_sigma]:
            raise InputError(f"oks_sigma has no value for {', '.join(lacking)}. Give one number, or one for each.")
        return np.array([self.oks_sigma[name] for name in names])

    def _group(self, comparison: Comparison, ranked: "RankedPoses", rows: np.ndarray, columns: slice) -> dict[str, Any]:
        """Return the figures of some instances and keypoints. All views and animals of a moment are drawn together."""
        labels, errors, ranked = comparison.labels, comparison.errors[rows, columns], ranked.among(rows)
        is_labelled, is_hidden = np.isfinite(labels.keypoints[rows, columns, 0]), labels.hidden[rows, columns]
        is_correct = errors <= self.tolerances(comparison)[rows, None]
        is_seen = comparison.predicted[rows, columns, -1] > self.min_confidence
        is_rightly_seen, is_wrongly_seen = is_seen & is_labelled, is_seen & is_hidden

        def figures(weights: np.ndarray) -> dict[str, np.ndarray]:
            precision = _ratio(is_rightly_seen, is_rightly_seen | is_wrongly_seen, weights)
            return {
                "pixel_error_mean": _ratio(np.nan_to_num(errors), np.isfinite(errors), weights),
                "pixel_error_median": _median(errors, weights),
                "pck": _ratio(is_correct, is_labelled, weights),
                "oks_map": ranked.mean_average_precision(weights),
                "visibility_precision": precision if is_hidden.any() else precision * np.nan,
                "visibility_recall": _ratio(is_rightly_seen, is_labelled, weights),
            }

        moments, moment_of_row = np.unique([moment_of(labels.instances[r]) for r in rows], axis=0, return_inverse=True)
        group: dict[str, Any] = {key: _number(value[0]) for key, value in figures(np.ones((1, len(rows)))).items()}
        draws = self._draws(len(moments), len(rows) * len(labels.keypoint_names))
        resampled = [figures(counts[:, moment_of_row]) for counts in draws]
        intervals = {key: _interval([each[key] for each in resampled]) for key in group}
        return group | {
            "intervals": intervals,
            "frames": len(moments),
            "points": int(is_labelled.sum()),
            "missing": int((is_labelled & np.isnan(errors)).sum()),
            "hidden": int(is_hidden.sum()),
        }

    def _draws(self, moments: int, points: int) -> Iterator[np.ndarray]:
        """Yield (resamples, moments) counts of how often each moment is drawn. One moment cannot be resampled."""
        random, step = np.random.default_rng(self.seed), max(1, _VALUES_AT_ONCE // points)
        for done in range(0, self.resamples if moments > 1 else 0, step):
            yield random.multinomial(moments, np.full(moments, 1 / moments), min(step, self.resamples - done))


def _session_names(labels: Labels) -> np.ndarray:
    """Return each instance's recording, with its folders where two recordings have the same name."""
    names = {instance.image.session: instance.image.recording for instance in labels.instances}
    are_distinct = len(set(names.values())) == len(names)
    return np.array([each.image.recording if are_distinct else each.image.session for each in labels.instances])


def _ratio(above: np.ndarray, below: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return (R,) ratios of the sums of two (N, K) arrays, whose rows count as the (R, N) `weights` say."""
    with np.errstate(invalid="ignore"):
        return (weights @ above.sum(axis=1)) / (weights @ below.sum(axis=1))


def _median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return (R,) medians of the finite (N, K) `values`, whose rows count as the (R, N) `weights` say."""
    order = np.argsort(values, axis=None)[: np.isfinite(values).sum()]
    ranks = weights[:, order // values.shape[1]].cumsum(axis=1)
    half, ordered = ranks[:, -1:] / 2, np.append(values.ravel()[order], np.nan)
    return (ordered[(ranks < half).sum(axis=1)] + ordered[(ranks <= half).sum(axis=1)]) / 2


def _interval(parts: list[np.ndarray]) -> list[float] | None:
    values = np.concatenate([[], *parts])
    values = values[np.isfinite(values)]
    return np.quantile(values, [0.025, 0.975]).tolist() if len(values) else None


def _number(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def pixel_errors(comparison: Comparison, rig: Rig) -> dict[str, Any]:
    """Return the distances in source pixels that a run's `metrics.json` holds for one split.

    They are over every labelled point of the `comparison`, whatever its confidence. Those for which the model gave
    nothing are counted under `missing`. The `rig` adds the figures of each view, and the reprojection error.
    """
    labels, errors = comparison.labels, comparison.errors
    labelled = np.isfinite(labels.keypoints[..., 0])
    by_name = {name: _statistics(errors[labelled[:, k], k]) for k, name in enumerate(labels.keypoint_names)}
    metrics = {**_statistics(errors[labelled]), "instances": len(labels), "keypoints": by_name}
    if rig.views:
        views = np.array([[instance.view] for instance in labels.instances])
        metrics["views"] = {view: _statistics(errors[labelled & (views == view)]) for view in rig.views}
    if comparison.are_detected:
        metrics |= comparison.animal_counts()
    elif rig.calibrations:
        predicted = np.where(labelled[..., None], comparison.predicted[..., :2], np.nan)
        of_labels = rig.agreement(labels, labels.keypoints)
        metrics["reprojection_error_median"] = rig.agreement(labels, predicted).median
        metrics["reprojection_error_median_of_labels"] = of_labels.median
        metrics["disagreeing_cameras"] = {str(path): camera for path, camera in of_labels.culprits.items()}
    return metrics


def _statistics(errors: np.ndarray) -> dict[str, Any]:
    found = errors[~np.isnan(errors)]
    mean, median = (float(np.mean(found)), float(np.median(found))) if len(found) else (None, None)
    missing = len(errors) - len(found)
    return {"pixel_error_mean": mean, "pixel_error_median": median, "points": len(errors), "missing": missing}


def reliability_curve(comparison: Comparison, tolerance: float | np.ndarray) -> np.ndarray:
    """Return (bins, 3) rows for the tenths of confidence that have points: mean confidence, share right, and count.

    Args:
        comparison: Predictions beside their labels. Labelled points and hidden ones are counted.
        tolerance: The distance in source pixels within which a point is right, as one number or as (N, 1).
    """
    confidence = comparison.predicted[..., -1]
    known = (np.isfinite(comparison.errors) | comparison.labels.hidden) & np.isfinite(confidence)
    confidence, is_right = confidence[known], (comparison.errors <= tolerance)[known]
    bins = np.clip(confidence * _BINS, 0, _BINS - 1).astype(int)
    rows = [(confidence[bins == b].mean(), is_right[bins == b].mean(), (bins == b).sum()) for b in np.unique(bins)]
    return np.reshape(rows, (-1, 3))


def similarities(labelled: np.ndarray, predicted: np.ndarray, areas: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
    """Return the (D, N) OKS, from 0 to 1, of each predicted pose with each labelled one.

    Args:
        labelled: (N, K, 2) in pixels, NaN if not labelled. Each pose has at least one point.
        predicted: (D, K, 2) in pixels, NaN if absent.
        areas: (N,) the labelled animals' areas in square pixels.
        sigmas: (K,) how far labels of each keypoint scatter, as a fraction of the animal's size.
    """
    squared = ((predicted[:, None] - labelled) ** 2).sum(axis=-1)
    closeness = np.exp(-squared / (8 * areas[:, None] * sigmas**2))
    return np.nansum(closeness, axis=-1) / np.isfinite(labelled[..., 0]).sum(axis=-1)


@dataclass(frozen=True)
class RankedPoses:
    """D predicted poses from the most confident down, and whether each found a labelled animal.

    Attributes:
        hits: (10, D), for each threshold of OKS.
        rows: (D,) for each pose, the row of one labelled instance in its image.
        animals: The rows of the instances that there are to find.
    """

    hits: np.ndarray
    rows: np.ndarray
    animals: np.ndarray

    @classmethod
    def of(cls, comparison: Comparison, sigmas: np.ndarray, columns: slice) -> Self:
        """Match the poses of a `comparison` by the keypoints in `columns` alone. `sigmas` is (K,), for all of them."""
        labelled, poses = comparison.labels.keypoints[:, columns], comparison.poses[:, columns]
        has_points, has_pose = (np.isfinite(each[..., 0]).any(axis=1) for each in (labelled, poses))
        scores, areas = np.nan_to_num(poses[..., -1]).mean(axis=1), comparison.sizes.prod(axis=1)
        ranked, hits, rows = [], [np.empty((len(_THRESHOLDS), 0), bool)], []
        for instances, found in comparison.by_image():
            # The partner of an instance without a labelled point cannot be judged, so it is neither right nor wrong.
            unjudged = {comparison.partners[row] for row in instances if not has_points[row]}
            best = [pose for pose in sorted(found, key=lambda p: -scores[p]) if has_pose[pose] and pose not in unjudged]
            best, animals = best[:_MOST_POSES], [row for row in instances if has_points[row]]
            hits.append(_hits(similarities(labelled[animals], poses[best, :, :-1], areas[animals], sigmas[columns])))
            ranked += best
            rows += [instances[0]] * len(best)
        order = np.argsort(-scores[ranked], kind="stable")
        return cls(np.concatenate(hits, axis=1)[:, order], np.array(rows, int)[order], np.flatnonzero(has_points))

    def among(self, rows: np.ndarray) -> Self:
        """Return the poses of some images alone. `rows` are their instances, rising, and are numbered anew from 0."""
        is_kept, animals = np.isin(self.rows, rows), np.flatnonzero(np.isin(rows, self.animals))
        return type(self)(self.hits[:, is_kept], np.searchsorted(rows, self.rows[is_kept]), animals)

    def mean_average_precision(self, weights: np.ndarray) -> np.ndarray:
        """Return (R,) values for (R, N) `weights`, which say how often each instance's image counts. NaN if none do."""
        total, counts = weights[:, self.animals].sum(axis=1), weights[:, None, self.rows]
        found, tried = (counts * self.hits).cumsum(axis=-1), counts.cumsum(axis=-1)
        precision = np.maximum.accumulate((found / np.maximum(tried, 1))[..., ::-1], axis=-1)[..., ::-1]
        reached = np.searchsorted(_RECALLS, found / np.maximum(total, 1)[:, None, None], side="right")
        average = (precision * np.diff(reached, axis=-1, prepend=0)).sum(axis=-1) / len(_RECALLS)
        return np.where(total > 0, average.mean(axis=1), np.nan)


def _hits(similarity: np.ndarray) -> np.ndarray:
    """Let each pose in turn take the most similar animal that is still free, and return (thresholds, D) successes."""
    hits = np.zeros((len(_THRESHOLDS), len(similarity)), bool)
    is_free = np.ones((len(_THRESHOLDS), similarity.shape[1]), bool)
    for pose, values in enumerate(similarity if similarity.size else ()):
        offered = is_free * values
        hits[:, pose] = hit = offered.max(axis=1) >= _THRESHOLDS
        is_free[hit, offered.argmax(axis=1)[hit]] = False
    return hits
