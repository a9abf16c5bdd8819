"""The cameras of a session: its calibration, as it applies to the videos that its tracks come from."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from posefeed.errors import PosefeedError
from posefeed.formats.anipose import camera_offsets
from posefeed.formats.calibration import cameras_for
from posefeed.formats.in_step import file_of, keypoints_of, side_by_side
from posefeed.formats.recordings import VideoFinder
from posefeed.formats.tracks import record_of
from posefeed.geometry.rigs import RigFit, fit_rig, misfit
from posefeed.geometry.triangulation import good_error
from posefeed.tracks import PoseTracks, evenly_sampled
from posefeed.video.index import index_video

_POSES = 512  # That are compared. Several animals are compared in pairs, and so in fewer frames.
_FEWEST_MOMENTS, _LAST_MOMENTS = 16, 32
_SURE = 0.5


def read_rig(
    calibration: Path,
    names: Sequence[str],
    sizes: Sequence[tuple[int, int] | None],
    points: Sequence[np.ndarray] = (),
    *,
    near: Sequence[Path] = (),
    tolerance: float = 0,
) -> RigFit:
    """Read the cameras with these `names`, apply Anipose's offsets, and fit them as `fit_rig` does.

    The offsets are those of the project that one of the files `near` lies in, or else the `calibration`.
    """
    offsets = next(filter(None, (camera_offsets(file.parent) for file in [*near, calibration])), {})
    cameras = [
        camera.cropped(offsets[camera.name], size or camera.size) if camera.name in offsets else camera
        for camera, size in zip(cameras_for(calibration, names), sizes, strict=True)
    ]
    return fit_rig(cameras, sizes, points or [np.full((1, 1, 1, 2), np.nan)] * len(cameras), tolerance)


def rig_of(
    views: Sequence[PoseTracks], calibration: Path, names: Sequence[str], min_confidence: float, tolerance: float = 0
) -> RigFit:
    """Return the cameras with these `names`, fitted to the `views`' videos and judged by a sample of their points."""
    most = max(_FEWEST_MOMENTS, _POSES // max(len(view.individuals) for view in views) ** 2)
    moments = evenly_sampled(_shared_moments(views, min_confidence), most)
    points = [_surest(np.array(own), min_confidence) for own in zip(*moments, strict=True)]
    near = [file for view in views for file in (file_of(view), view.video) if isinstance(file, Path)]
    rig = read_rig(calibration, names, list(map(_picture_size, views)), points, near=near, tolerance=tolerance)
    if rig.problem or not _has_slipped(views, rig, min_confidence):
        return rig
    return replace(
        rig,
        problem="the tracks differ in length, and their last rows fit together better than rows of the same number. "
        "A video has lost frames or began late. Trim or fill the videos, so that frame N is the same moment in each.",
    )


def _shared_moments(views: Sequence[PoseTracks], min_confidence: float) -> Iterator[list[np.ndarray]]:
    """Yield each view's (A, K, 3) values in the frames in which two views have the same keypoint."""
    for _, tables in side_by_side(views):
        seen = np.sum([(table[..., 2] >= min_confidence).any(axis=1) for table in tables], axis=0)
        yield from ([table[row].copy() for table in tables] for row in np.flatnonzero((seen > 1).any(axis=1)))


def _surest(values: np.ndarray, min_confidence: float) -> np.ndarray:
    """Return the x and y of the confident (..., 3) `values`. A model's doubtful points say little of a calibration."""
    confidence = values[..., 2:]
    used = confidence[confidence >= min_confidence]
    least = max(min_confidence, min(_SURE, np.median(used)) if len(used) else 0)
    return np.where(confidence >= least, values[..., :2], np.nan)


def _has_slipped(views: Sequence[PoseTracks], rig: RigFit, min_confidence: float) -> bool:
    """Return whether tracks of different lengths end at the same moment, as when a camera has dropped frames."""
    lasts = [max(block.frame_index[-1] for block in view.blocks()) for view in views]
    if len(set(lasts)) == 1:
        return False
    as_numbered, as_ended = (
        misfit(rig.cameras, [_surest(values, min_confidence) for values in _last_values(views, ends)])
        for ends in ([min(lasts)] * len(views), lasts)
    )
    return 2 * as_ended < as_numbered and as_ended < good_error(rig.cameras)


def _last_values(views: Sequence[PoseTracks], ends: Sequence[int]) -> list[np.ndarray]:
    """Return each view's (T, A, K, 3) values in the few frames up to its own of the `ends`, counted back from there."""
    shapes = ((_LAST_MOMENTS, len(view.individuals), len(keypoints_of(views)), 3) for view in views)
    found = [np.full(shape, np.nan) for shape in shapes]
    for frames, tables in side_by_side(views):
        for values, table, end in zip(found, tables, ends, strict=True):
            is_late = (frames <= end) & (frames > end - _LAST_MOMENTS)
            values[end - frames[is_late]] = table[is_late]
    return found


def _picture_size(tracks: PoseTracks) -> tuple[int, int] | None:
    """Return the width and height of the video, from the tracks' record or from the video itself, or None."""
    facts = record_of(tracks).entries().get("video") or {}
    if facts.get("width") and facts.get("height"):
        return facts["width"], facts["height"]
    if video := VideoFinder()(tracks, table) if isinstance(table := file_of(tracks), Path) else tracks.video:
        with suppress(OSError, PosefeedError):
            index = index_video(video)
            return index.width, index.height
    return None


def bad_camera_message(calibration: Path, camera: str) -> str:
    """Return the warning that the `camera` with this name disagrees with the others in the `calibration` file."""
    return (
        f"{calibration}: the camera {camera!r} disagrees with the others, and is left out. Calibrate it again, or "
        "check that its frames are in step with theirs."
    )
