"""Telling by a glance what a file among tracks is. Tools share the suffixes `.csv` and `.h5`, so contents decide."""

import re
from contextlib import suppress
from enum import Enum
from itertools import islice
from pathlib import Path

import h5py
import numpy as np

from posefeed.errors import InputError
from posefeed.formats.nwb_tracks import parts_of_type
from posefeed.formats.pandas_h5 import H5_SUFFIXES, keypoint_tables, opened_hdf5, pandas_h5_blocks
from posefeed.formats.sheet_header import is_header, read_header
from posefeed.formats.text import Table, encoding_of, read_lines


class Kind(Enum):
    """What a file is, in the words of a message."""

    TABLE = "a table of tracks in DeepLabCut's layout"
    SLEAP = "a SLEAP file"
    SLEAP_ANALYSIS = "SLEAP's analysis H5"
    SLEAP_CSV = "SLEAP's analysis CSV"
    NWB = "an NWB file"
    DAMAGED = "a damaged file"
    IMAGE_POSES = "a table of poses in still images"
    LABELS = "a file of labelled frames"
    ANIPOSE_3D = "a table of 3D points in Anipose's layout"
    DEEPLABCUT_3D = "a table of 3D points in DeepLabCut's layout"
    NWB_3D = "an NWB file of 3D points"
    NWB_WITHOUT_POSES = "an NWB file without poses"
    IDTRACKER = "idtracker.ai's table of each animal's centre"
    BOXES = "a table of boxes"
    OTHER = "some other table or data"


def kind_of(path: Path) -> Kind:
    """Return what the file at `path` is, from its first rows or the names of its parts."""
    try:
        is_hdf5 = path.suffix.lower() in (*H5_SUFFIXES, ".slp", ".nwb") or h5py.is_hdf5(path)
        return _kind_of_hdf5(path) if is_hdf5 else _kind_of_text(path)
    except Exception:  # Whatever h5py makes of a damaged file. Its reader will say what is wrong.
        return Kind.DAMAGED


def has_placed_poses(path: Path) -> bool:
    """Return whether a person has placed a pose in the SLEAP file at `path`."""
    with opened_hdf5(path, Kind.SLEAP.value) as file:
        return len(file["points"]) > 0


def keypoints_3d(titles: list[str]) -> list[str]:
    """Return the keypoints that have `_x`, `_y` and `_z` among the `titles` of a table in Anipose's layout."""
    names = (title.removesuffix("_z") for title in titles if title.endswith("_z"))
    return [name for name in names if f"{name}_x" in titles and f"{name}_y" in titles]


def _kind_of_hdf5(path: Path) -> Kind:
    with h5py.File(path, "r", locking=False) as file:
        if "videos_json" in file:
            is_by_hand = len(file["points"]) and not len(file["pred_points"])
            steps = np.diff(np.unique(file["frames"]["frame_idx"]))
            return Kind.LABELS if is_by_hand and (steps == 1).sum() <= len(steps) / 2 else Kind.SLEAP
        if "track_occupancy" in file:
            return Kind.SLEAP_ANALYSIS
        if "nwb_version" in file.attrs:
            axes = {series["data"].shape[1] for series in parts_of_type(file, "PoseEstimationSeries")}
            return Kind.NWB if 2 in axes else Kind.NWB_3D if axes else Kind.NWB_WITHOUT_POSES
        if not any("pandas_type" in group.attrs for group in file.values() if group is not None):
            return Kind.OTHER
    index, numeric, _, textual = next(pandas_h5_blocks(path, "prediction file", 1, *keypoint_tables(path)[:1]))
    coords = {levels[-1].lower() for levels in numeric + textual if len(levels) > 2}
    return _kind_of_table(coords, "/".join(index[0]) if index else "")


def _kind_of_text(path: Path) -> Kind:
    try:
        table = Table(path, "file", lambda cells: is_header(cells) or _kind_of_header(cells) is not None, "")
    except InputError:
        line = next(read_lines(path, encoding_of(path, "file")), "")
        is_damaged = re.search(r"\b(scorer|instance\.score)\b", line) or not re.search(r"[,;\t|\n]", line)
        return Kind.DAMAGED if is_damaged else Kind.OTHER
    if kind := _kind_of_header([cell.lower() for cell in next(table.rows())[1]]):
        return kind
    if not {"x", "y"} <= {cell.lower() for _, cells in islice(table.rows(), 4) for cell in cells}:
        return Kind.OTHER if len(list(islice(table.rows(), 5))) > 4 else Kind.DAMAGED
    header, key = read_header(table), ""
    with suppress(StopIteration):
        key = "".join(next(table.rows(after_line=header.last_line))[1][: header.positions[0]])
    return _kind_of_table({coord for _, _, coord in header.columns}, key)


def _kind_of_header(cells: list[str]) -> Kind | None:
    """Return the kind of table that has this one row of lower-case `cells` for a header."""
    names = {cell.lstrip("# ") for cell in cells}
    if {"frame_idx", "track"} <= names and any(name.endswith(".x") for name in names):
        return Kind.SLEAP_CSV
    if keypoints_3d(cells):
        return Kind.ANIPOSE_3D
    if {"x", "y"} <= names and names & {"w", "width"}:
        return Kind.BOXES
    if {"x1", "y1"} <= names or {"frame", "individual", "x", "y"} <= names:
        return Kind.IDTRACKER
    return None


def _kind_of_table(coords: set[str], first_key: str) -> Kind:
    if not {"x", "y"} <= coords:
        return Kind.OTHER
    if "z" in coords:
        return Kind.DEEPLABCUT_3D
    if not any(map(str.isalpha, first_key)):
        return Kind.TABLE
    return Kind.IMAGE_POSES if "likelihood" in coords else Kind.LABELS
