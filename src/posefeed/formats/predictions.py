"""2D predictions in DeepLabCut's layouts, and 3D ones in Anipose's."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from posefeed.formats.table import as_text_cell
from posefeed.formats.track_tables import one_animal_blocks
from posefeed.geometry.triangulation import Triangulation


@dataclass(frozen=True)
class Predictions:
    """One animal's points in N frames, as `PoseTracks` has them but without the axis of animals.

    Attributes:
        keypoint_names: The K names.
        frames: (N,) frame numbers.
        keypoints: (N, K, 2) in source pixels.
        confidence: (N, K). It is 0 for an absent point, and otherwise 1 if the file has no likelihoods.
    """

    keypoint_names: list[str]
    frames: np.ndarray
    keypoints: np.ndarray
    confidence: np.ndarray


def read_predictions(path: Path) -> Predictions:
    """Read one animal's points from the table at `path`. `read_tracks` also takes several animals."""
    blocks = list(one_animal_blocks(path))
    values = np.concatenate([block.table()[:, 0] for block in blocks])
    frames = np.concatenate([block.frame_index for block in blocks])
    return Predictions(blocks[0].keypoint_names, frames, values[..., :2], np.nan_to_num(values[..., 2]))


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
