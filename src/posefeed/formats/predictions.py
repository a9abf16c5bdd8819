"""3D predictions in Anipose's layout."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from posefeed.formats.table import as_text_cell
from posefeed.geometry.triangulation import Triangulation


def table_3d(names: Sequence[str], frames: np.ndarray, found: Triangulation, confidence: np.ndarray) -> pd.DataFrame:
    """Return Anipose's table, in the calibration's own frame of reference.

    Args:
        names: The K keypoints.
        frames: (N,) frame numbers.
        found: Their 3D points.
        confidence: (N, V, K). A point's score is the lowest among the views that were used for it.
    """
    used = np.isfinite(found.view_errors)
    quantities = dict(zip("xyz", np.moveaxis(found.world, -1, 0), strict=True)) | {
        "error": found.errors,
        "ncams": used.sum(axis=1),
        "score": np.fmin.reduce(np.where(used, confidence, np.nan), axis=1),
    }
    columns = {
        as_text_cell(f"{name}_{quantity}"): values[:, k]
        for k, name in enumerate(names)
        for quantity, values in quantities.items()
    }
    reference = {f"M_{i}{j}": float(i == j) for i in range(3) for j in range(3)} | {
        f"center_{i}": 0.0 for i in range(3)
    }
    return pd.DataFrame(columns | {"fnum": frames} | reference)
