"""Object keypoint similarity (OKS), and its mean average precision as the COCO benchmark defines it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from posefeed.evaluation.comparison import Comparison

_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_MOST_POSES = 20  # COCO counts only this many of an image's poses.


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
        scores, areas = np.nan_to_num(poses[..., 2]).mean(axis=1), comparison.sizes.prod(axis=1)
        ranked, hits, rows = [], [np.empty((len(_THRESHOLDS), 0), bool)], []
        for instances, found in comparison.by_image():
            # The partner of an instance without a labelled point cannot be judged, so it is neither right nor wrong.
            unjudged = {comparison.partners[row] for row in instances if not has_points[row]}
            best = [pose for pose in sorted(found, key=lambda p: -scores[p]) if has_pose[pose] and pose not in unjudged]
            best, animals = best[:_MOST_POSES], [row for row in instances if has_points[row]]
            hits.append(_hits(similarities(labelled[animals], poses[best, :, :2], areas[animals], sigmas[columns])))
            ranked += best
            rows += [instances[0]] * len(best)
        order = np.argsort(-scores[ranked], kind="stable")
        return cls(np.concatenate(hits, axis=1)[:, order], np.array(rows, int)[order], np.flatnonzero(has_points))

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
