"""How often points of each confidence are in fact in sight and in the right place."""

import numpy as np

from posefeed.evaluation.comparison import Comparison

_BINS = 10


def reliability_curve(comparison: Comparison, tolerance: float | np.ndarray) -> np.ndarray:
    """Return (bins, 3) rows for the tenths of confidence that have points: mean confidence, share right, and count.

    Args:
        comparison: Predictions beside their labels. Labelled points and hidden ones are counted.
        tolerance: The distance in source pixels within which a point is right, as one number or as (N, 1).
    """
    confidence = comparison.predicted[..., 2]
    known = (np.isfinite(comparison.errors) | comparison.labels.hidden) & np.isfinite(confidence)
    confidence, is_right = confidence[known], (comparison.errors <= tolerance)[known]
    bins = np.clip(confidence * _BINS, 0, _BINS - 1).astype(int)
    rows = [(confidence[bins == b].mean(), is_right[bins == b].mean(), (bins == b).sum()) for b in np.unique(bins)]
    return np.reshape(rows, (-1, 3))
