"""How well each camera of a calibrated session agrees with the others."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from posefeed.errors import Problems
from posefeed.formats.calibration import read_calibration
from posefeed.formats.in_step import in_step, side_by_side
from posefeed.formats.records import Record
from posefeed.formats.rigs import rig_of
from posefeed.formats.sessions import session_of, video_name, view_of
from posefeed.formats.tracks import open_tracks
from posefeed.geometry.cameras import Camera
from posefeed.geometry.triangulation import good_error, median_error, triangulate
from posefeed.tracking.views import MatchedViews
from posefeed.tracks import PoseTracks

_EVERY = 10  # Of the frames after the first block, every so many are used.


def camera_errors(
    tables: Sequence[Path], calibration: Path | None, min_confidence: float, problems: Problems
) -> dict[Path, dict[str, float | None]]:
    """Return, for each table that belongs to a calibrated session, the median reprojection error of every camera.

    Without a `calibration`, a table has the one that it was predicted with, if any.
    """
    sessions: dict[tuple[Path, str], dict[str, Path]] = defaultdict(dict)
    for table in tables:
        record, name = Record.of(table), video_name(table)
        if path := calibration or record.calibration:
            with problems.caught(str(table)):
                if view := record.view or view_of(name, read_calibration(Path(path))):
                    sessions[Path(path), session_of(name, view) or ""][view] = table
    found: dict[Path, dict[str, float | None]] = {}
    for (path, _), views in sessions.items():
        with problems.caught():
            if len(views) > 1:
                tracks = list(map(open_tracks, views.values()))
                errors = _errors(tracks, rig_of(tracks, path, list(views), min_confidence).cameras, min_confidence)
                found |= {table: dict(zip(views, errors, strict=True)) for table in views.values()}
    return found


def _errors(views: list[PoseTracks], cameras: list[Camera], min_confidence: float) -> list[float | None]:
    """No view is dropped as an outlier, so that a wrong camera shows. Several animals count in the first block."""
    if any(len(view.individuals) > 1 for view in views):
        matched = MatchedViews(next(in_step(views)), cameras, 3 * good_error(cameras), min_confidence)
        parts = [values for animal in range(matched.count) for _, values in matched.blocks_of(animal)]
    else:
        blocks = enumerate(side_by_side(views))
        parts = [np.hstack(tables)[:: _EVERY if number else 1] for number, (_, tables) in blocks]
    if not sum(part.size for part in parts):
        return [None] * len(views)
    values = np.concatenate(parts)
    errors = triangulate(cameras, np.where(values[..., 2:] >= min_confidence, values[..., :2], np.nan)).view_errors
    return [median_error(errors[:, view]) for view in range(len(views))]
