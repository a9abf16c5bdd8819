"""A video's predictions in DeepLabCut's layout, whichever program wrote them, read a block of frames at a time."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from posefeed.errors import InputError, some_of
from posefeed.formats.problems import Problems
from posefeed.formats.sheet import Sheet, arrange, sheet_blocks
from posefeed.tracks import BLOCK_FRAMES, ONLY_ANIMAL, PREDICTION_COORDS, PoseTracks

log = logging.getLogger(__name__)

_FARTHEST = 10**7
_MOST_DIGITS = 17


def track_blocks(path: Path, *, frames: int | None = BLOCK_FRAMES, warn: bool = True) -> Iterator[PoseTracks]:
    """Yield the tracks in a table of any size, in order. There is at least one block, and none is empty.

    Args:
        path: A CSV or H5 file, of one animal or several. Reading raises `InputError` at a block that has a bad row.
        frames: The number of frames in every block but the last. None reads the whole table as one.
        warn: Whether to log what is left out. A second reading need not.
    """
    problems = Problems()

    def report() -> None:
        Problems(problems.errors, warnings=problems.warnings if warn else []).report_and_raise()
        problems.warnings.clear()

    for sheet in sheet_blocks(path, "prediction file", problems, rows=frames):
        report()
        yield _tracks_of(sheet, path)
    report()


def one_animal_blocks(path: Path) -> Iterator[PoseTracks]:
    """Do what `track_blocks` does, but refuse a table at `path` that holds several animals."""
    for number, block in enumerate(track_blocks(path)):
        if number == 0 and block.unique_parts:
            log.warning(
                "%s: unique body parts belong to no animal, and are left out: %s.", path, some_of(block.unique_parts)
            )
        if len(block.individuals) > 1:
            raise InputError(f"{path} holds {len(block.individuals)} individuals. Save each in a file of its own.")
        yield block


def points_of(sheet: Sheet, path: Path) -> np.ndarray:
    """Return (rows, animals, keypoints, 3) x, y and confidence from a `sheet` of the file at `path`, NaN if absent."""
    values = arrange(sheet, sheet.individuals, sheet.keypoint_names, PREDICTION_COORDS, path)
    for row in np.flatnonzero((np.abs(values) > _FARTHEST).any(axis=(1, 2, 3)))[:1]:
        raise InputError(f"{sheet.origins[row]}: a number beyond {_FARTHEST:,} cannot be a place in a picture.")
    has_likelihoods = any(coord == "likelihood" for _, _, coord in sheet.columns)
    values[..., 2] = np.nan_to_num(values[..., 2], nan=0 if has_likelihoods else 1)
    values[np.isnan(values).any(axis=-1)] = np.nan
    return values


def _tracks_of(sheet: Sheet, path: Path) -> PoseTracks:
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
