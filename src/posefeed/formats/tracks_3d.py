"""Reading the 3D points in Anipose's CSV."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from posefeed.errors import InputError
from posefeed.formats.table import from_text_cell
from posefeed.formats.text import encoding_of


@dataclass(frozen=True)
class Tracks3D:
    """One animal's K keypoints in T frames.

    Attributes:
        keypoint_names: The K names.
        frame_index: (T,) frame numbers.
        values: (T, K, 4) x, y and z in the calibration's unit, and confidence. They are NaN where absent.
    """

    keypoint_names: list[str]
    frame_index: np.ndarray
    values: np.ndarray


def read_tracks_3d(path: Path) -> Tracks3D:
    """Read the 3D file at `path`, which has `<keypoint>_x`, `_y`, `_z` and `_score` columns, and `fnum`."""
    try:
        table = pd.read_csv(path, dtype=float, encoding=encoding_of(path, "3D file")).rename(columns=from_text_cell)
        names = [name.removesuffix("_z") for name in table.columns if name.endswith("_z")]
        values = np.stack([table[[f"{name}_{part}" for part in ("x", "y", "z", "score")]] for name in names], axis=1)
        if table.empty:
            raise ValueError("it has no rows")
        return Tracks3D(names, table["fnum"].astype(int).to_numpy(), values)
    except (KeyError, ValueError) as error:
        raise InputError(f"{path} is not a table of 3D points in Anipose's layout: {error}") from None
