"""3D points in Anipose's CSV."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pandas as pd

from posefeed.errors import InputError
from posefeed.formats.text import as_text_cell, encoding_of, from_text_cell
from posefeed.geometry.triangulation import Triangulation
from posefeed.tracks import BLOCK_FRAMES


class Tracks3D(NamedTuple):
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
    names, frames, values = zip(*blocks_3d(path), strict=True)
    return Tracks3D(names[0], np.concatenate(frames), np.concatenate(values))


def blocks_3d(path: Path) -> Iterator[Tracks3D]:
    """Yield what `read_tracks_3d` returns for the file at `path`, a few thousand frames at a time."""
    try:
        with pd.read_csv(path, dtype=float, encoding=encoding_of(path, "3D file"), chunksize=BLOCK_FRAMES) as blocks:
            for table in (block.rename(columns=from_text_cell) for block in blocks):
                if table.empty:
                    raise ValueError("it has no rows")
                names = [name.removesuffix("_z") for name in table.columns if name.endswith("_z")]
                points = [table[[f"{name}_{part}" for part in ("x", "y", "z", "score")]] for name in names]
                yield Tracks3D(names, table["fnum"].astype(int).to_numpy(), np.stack(points, axis=1))
    except (KeyError, ValueError) as error:
        raise InputError(f"{path} is not a table of 3D points in Anipose's layout: {error}") from None


def table_3d(names: Sequence[str], frames: np.ndarray, found: Triangulation, confidence: np.ndarray) -> pd.DataFrame:
    """Return Anipose's table of the 3D points `found` in (N,) `frames`, in the calibration's own frame of reference.

    A point's score is the lowest (N, V, K) `confidence` among the views that were used for it.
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


def write_rows_3d(file: TextIO, table: pd.DataFrame) -> None:
    """Add the rows of a `table` from `table_3d` to a `file`, after its header if the file is empty."""
    if not file.tell():
        table.head(0).to_csv(file, index=False, lineterminator="\n")
    # One format for the whole block is several times faster than pandas, which formats each cell.
    row_format = ",".join("%d" if name == "fnum" else "%.8g" for name in table) + "\n"
    file.write((row_format * len(table) % tuple(table.to_numpy().ravel().tolist())).replace("nan", ""))
