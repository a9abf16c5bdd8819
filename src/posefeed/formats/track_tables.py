"""Between points and the rows of a table in DeepLabCut's layout, a block at a time."""

from pathlib import Path

import numpy as np

from posefeed.errors import InputError
from posefeed.formats.sheet import Sheet, arrange
from posefeed.tracks import ONLY_ANIMAL, PREDICTION_COORDS, PoseTracks

_FARTHEST = 10**7
_MOST_DIGITS = 17


def std_table(table: Path) -> Path:
    """Return where the standard deviations of the smoothed tracks in `table` are kept."""
    return table.parent / "std" / table.name


def points_of(sheet: Sheet, path: Path) -> np.ndarray:
    """Return (rows, animals, keypoints, 3) x, y and confidence from a `sheet` of the file at `path`, NaN if absent."""
    values = arrange(sheet, sheet.individuals, sheet.keypoint_names, PREDICTION_COORDS, path)
    for row in np.flatnonzero((np.abs(values) > _FARTHEST).any(axis=(1, 2, 3)))[:1]:
        raise InputError(f"{sheet.origins[row]}: a number beyond {_FARTHEST:,} cannot be a place in a picture.")
    has_likelihoods = any(coord == "likelihood" for _, _, coord in sheet.columns)
    values[..., 2] = np.nan_to_num(values[..., 2], nan=0 if has_likelihoods else 1)
    values[np.isnan(values).any(axis=-1)] = np.nan
    return values


def tracks_of(sheet: Sheet, path: Path) -> PoseTracks:
    """Return the tracks in a `sheet` of the file at `path`, whose keys must be frame numbers."""
    if not sheet.keys:
        raise InputError(f"{path} has no rows.")
    for key, origin in zip(sheet.keys, sheet.origins, strict=True):
        if not (key.isdecimal() and len(key) <= _MOST_DIGITS):
            raise InputError(f"{origin}: {key!r} is not a frame number, so this is not a video's prediction file.")
    animals = sheet.animals_only()
    values = points_of(animals, path)
    return PoseTracks(
        keypoints=values[..., :2],
        confidence=values[..., 2],
        frame_index=np.array([int(key) for key in sheet.keys], dtype=np.int64),
        keypoint_names=animals.keypoint_names,
        individuals=[name or ONLY_ANIMAL for name in animals.individuals],
        unique_parts=sheet.unique_parts,
        unique_points=points_of(sheet.unique_only(), path)[:, 0] if sheet.unique_parts else None,
    )
