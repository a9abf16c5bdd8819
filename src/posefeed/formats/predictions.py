"""2D predictions in DeepLabCut's layouts, and 3D ones in Anipose's."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from posefeed.errors import InputError
from posefeed.formats.problems import Problems
from posefeed.formats.sheet import arrange, read_sheet
from posefeed.formats.table import as_text_cell
from posefeed.geometry.triangulation import Triangulation
from posefeed.tracks import PREDICTION_COORDS

_FARTHEST = 10**7


@dataclass(frozen=True)
class Predictions:
    keypoint_names: list[str]
    frames: np.ndarray  # (N,) frame numbers
    keypoints: np.ndarray  # (N, K, 2) in source pixels
    confidence: np.ndarray  # (N, K); 1 if the file has no likelihoods


def read_predictions(path: Path) -> Predictions:
    """One animal's points in each frame of a video."""
    problems = Problems()
    sheet = read_sheet(path, "prediction file", problems)
    problems.report_and_raise()
    individuals = list(dict.fromkeys(individual for individual, _, _ in sheet.columns))
    names = list(dict.fromkeys(name for _, name, _ in sheet.columns))
    if len(individuals) > 1:
        raise InputError(f"{path} holds {len(individuals)} individuals. Save each in a file of its own.")
    if not sheet.keys:
        raise InputError(f"{path} has no rows.")
    for key, origin in zip(sheet.keys, sheet.origins, strict=True):
        if not (key.isdecimal() and len(key) < 18):
            raise InputError(f"{origin}: {key!r} is not a frame number, so this is not a video's prediction file.")
    values = arrange(sheet, individuals, names, PREDICTION_COORDS, path)[:, 0]
    for row in np.flatnonzero((np.abs(values) > _FARTHEST).any(axis=(1, 2)))[:1]:
        raise InputError(f"{sheet.origins[row]}: a number beyond {_FARTHEST:,} cannot be a place in a picture.")
    rated = any(coord == "likelihood" for _, _, coord in sheet.columns)
    points = np.where(np.isnan(values[..., :2]).any(axis=-1, keepdims=True), np.nan, values[..., :2])
    return Predictions(
        names, np.array(sheet.keys, dtype=np.int64), points, np.nan_to_num(values[..., 2], nan=0 if rated else 1)
    )


def table_3d(names: Sequence[str], frames: np.ndarray, found: Triangulation, confidence: np.ndarray) -> pd.DataFrame:
    """A point's score is the lowest (N, V, K) `confidence` among the views used. The frame is the calibration's own."""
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
