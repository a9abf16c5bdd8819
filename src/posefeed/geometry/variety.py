"""Choosing a few examples that differ from each other, in what they show or in time."""

import numpy as np


def most_varied(
    features: np.ndarray, count: int, *, known: np.ndarray | None = None, weights: np.ndarray | None = None
) -> list[int]:
    """Return the rows of up to `count` examples. Each is the farthest from all that were chosen before it.

    Args:
        features: (N, D) finite numbers that describe each example.
        count: How many to choose.
        known: (M, D) examples that are there already. Without any, the most typical example is chosen first.
        weights: (N,) positive factors on each example's distance, so that some are preferred.
    """
    if not len(features):
        return []
    features, weights = features.astype(np.float32), np.ones(len(features)) if weights is None else weights

    def distances(example: np.ndarray) -> np.ndarray:
        return np.linalg.norm(features - example, axis=1)

    nearest, chosen = np.full(len(features), np.inf), list[int]()
    for example in [] if known is None else known:
        nearest = np.minimum(nearest, distances(example))
    for _ in range(min(count, len(features))):
        scores = -distances(features.mean(axis=0)) if np.isposinf(nearest).all() else nearest * weights
        chosen.append(row := int(scores.argmax()))
        nearest = np.minimum(nearest, distances(features[row]))
        nearest[row] = -1
    return chosen


def pose_features(points: np.ndarray) -> np.ndarray:
    """Return (N, 2K) features for `most_varied` of (N, K, 2) `points`: their places about the pose's own centre.

    A missing point is put where that keypoint usually is.
    """
    known = np.ma.masked_invalid(points)
    centred = known - (known - known.mean(axis=0)).mean(axis=1, keepdims=True)
    return (centred - centred.mean(axis=0)).filled(0).reshape(len(points), 2 * points.shape[1])


def worst_apart(scores: np.ndarray, count: int) -> list[int]:
    """Return the rows of the `count` highest of (T,) `scores`, spaced so that one bad second is listed once."""
    scores, gap, rows = np.nan_to_num(scores, nan=-1), len(scores) // (4 * count), list[int]()
    while len(rows) < count and scores.max() >= 0:
        rows.append(row := int(scores.argmax()))
        scores[max(0, row - gap) : row + gap + 1] = -1
    return rows
