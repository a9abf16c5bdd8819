"""From each view's CSV of a session to its CSV in 3D."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from posefeed.core.files import atomic_path, digest_of
from posefeed.data.views import bad_camera_message
from posefeed.errors import InputError, some_of
from posefeed.formats.calibration import cameras_for
from posefeed.formats.predictions import Predictions, read_predictions, table_3d
from posefeed.geometry.triangulation import disagreeing_camera, good_error, overall_error, triangulate
from posefeed.tracks import PoseTracks, side_by_side
from posefeed.viz.three_d import write_3d_video
from posefeed.writers.overlay import playback_rate
from posefeed.writers.protocols import Session

log = logging.getLogger(__name__)

SUFFIX, DRAWING_SUFFIX = "_3d.csv", "_3d.mp4"
_SAMPLE_MOMENTS = 2048


@dataclass(frozen=True, kw_only=True)
class Triangulator:
    min_confidence: float = 0.1  # Of the 2D points that are used.
    max_error: float = 15  # Pixels. Beyond it a view is an outlier, if two others remain.

    def __call__(
        self,
        tables: dict[str, Path],
        calibration: Path,
        output: Path,
        *,
        draw_at: float | None = None,
        skeleton: Sequence[tuple[str, str]] = (),
    ) -> str:
        """Write `<output>_3d.csv` from each view's file, and with a frame rate `draw_at` a video. Returns a summary."""
        views = [read_predictions(path) for path in tables.values()]
        names = views[0].keypoint_names
        _check_alike(list(tables.values()), views)
        values = [
            np.dstack([view.keypoints, view.confidence])[:, [view.keypoint_names.index(name) for name in names]]
            for view in views
        ]
        blocks = [(views[0].frames, np.stack(values, axis=1))]
        return self.write(blocks, list(tables), names, calibration, output, draw_at=draw_at, skeleton=skeleton)

    def write(
        self,
        blocks: Iterable[tuple[np.ndarray, np.ndarray]],
        views: Sequence[str],
        names: Sequence[str],
        calibration: Path,
        output: Path,
        *,
        draw_at: float | None = None,
        skeleton: Sequence[tuple[str, str]] = (),
    ) -> str:
        """Likewise, from blocks of frame numbers and their (N, V, K, 3) values."""
        cameras, path = cameras_for(calibration, views), output.with_name(output.name + SUFFIX)
        sample, worlds, counts = _Sample(), [], np.zeros(4, int)
        with atomic_path(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
            for frames, values in blocks:
                confidence = np.nan_to_num(values[..., 2])
                points = np.where(confidence[..., None] < self.min_confidence, np.nan, values[..., :2])
                found = triangulate(cameras, points, confidence, max_error=self.max_error)
                table_3d(names, frames, found, confidence).to_csv(
                    file, header=not file.tell(), index=False, float_format="%.8g"
                )
                solved, seen = np.isfinite(found.errors), np.isfinite(points[..., 0])
                counts += (
                    solved.sum(),
                    solved.size,
                    (seen & np.isnan(found.view_errors) & solved[:, None]).sum(),
                    seen.sum(),
                )
                sample.add(points)
                worlds += [found.world.astype(np.float32)] if draw_at else []

        if not counts[0]:
            log.warning("%s is blank: no point has triangulation.min_confidence in two views.", path.name)
            return str(path)
        error = overall_error(cameras, sample.points) or 0
        if culprit := disagreeing_camera(cameras, sample.points):
            log.warning("%s", bad_camera_message(calibration, culprit))
        elif error > 2 * good_error(cameras):
            log.warning(
                "%s: the views disagree. Are the cameras' names, the videos' sizes and their timing right?", calibration
            )
        if draw_at:
            write_3d_video(
                output.with_name(output.name + DRAWING_SUFFIX), np.concatenate(worlds), names, skeleton, draw_at
            )
        return (
            f"Median reprojection error {error:.2f} px. {counts[0] / counts[1]:.0%} of points triangulated, with "
            f"{counts[2] / counts[3]:.0%} of their views dropped as outliers: {path}"
        )


@dataclass(frozen=True)
class ThreeDWriter:
    """A `SessionWriter` of `<session>_3d.csv`, for the sessions that have a calibration.

    Attributes:
        triangulator: Which 2D points are used.
        draw: Also write `<session>_3d.mp4`.
    """

    triangulator: Triangulator
    draw: bool = False

    def paths(self, session: Session) -> list[Path]:
        """Return the files of `session`."""
        suffixes = [SUFFIX, DRAWING_SUFFIX] if self.draw else [SUFFIX]
        return [Path(session.name + suffix) for suffix in suffixes if session.calibration]

    def settings(self, session: Session) -> dict[str, Any]:
        """Return what decides the files of `session`."""
        calibration = session.calibration and digest_of(session.calibration)
        return {"calibration": calibration, "views": session.cameras, "drawn": self.draw, **asdict(self.triangulator)}

    def write_session(self, views: Sequence[PoseTracks], session: Session, folder: Path) -> None:
        """Triangulate the `views` of `session`, and write into `folder`."""
        assert session.calibration is not None
        first = views[0]
        summary = self.triangulator.write(
            side_by_side(views),
            session.cameras,
            first.keypoint_names,
            session.calibration,
            folder / session.name,
            draw_at=playback_rate(first) if self.draw else None,
            skeleton=first.skeleton,
        )
        log.info("%s", summary.replace(str(folder / session.name), session.name))


class _Sample:
    """A bounded number of the moments at which two views share a point, spread over all that were added."""

    def __init__(self) -> None:
        self.points, self._step = np.empty(0), 1

    def add(self, points: np.ndarray) -> None:
        shared = points[(np.isfinite(points[..., 0]).sum(axis=1) > 1).any(axis=1)][:: self._step]
        self.points = np.concatenate([self.points, shared]) if len(self.points) else shared
        while len(self.points) > _SAMPLE_MOMENTS:
            self.points, self._step = self.points[::2].copy(), 2 * self._step


def _check_alike(paths: list[Path], views: list[Predictions]) -> None:
    for path, view in zip(paths[1:], views[1:], strict=True):
        if different := set(view.keypoint_names) ^ set(views[0].keypoint_names):
            raise InputError(f"{path} and {paths[0]} differ in their keypoints: {some_of(sorted(different))}.")
        if not np.array_equal(view.frames, views[0].frames):
            raise InputError(
                f"{path} and {paths[0]} do not hold the same frames: {len(view.frames)} from {view.frames[0]} on, and "
                f"{len(views[0].frames)} from {views[0].frames[0]} on."
            )
