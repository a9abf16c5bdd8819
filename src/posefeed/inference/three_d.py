"""From each view's CSV of a session to its CSV in 3D."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from posefeed.data.views import blame
from posefeed.errors import InputError, some_of
from posefeed.formats.calibration import cameras_for
from posefeed.formats.predictions import Predictions, read_predictions, write_3d_csv
from posefeed.geometry.triangulation import disagreeing_camera, good_error, overall_error, triangulate
from posefeed.inference.tasks import DRAWING_SUFFIX
from posefeed.viz.three_d import write_3d_video

log = logging.getLogger(__name__)

SUFFIX = "_3d.csv"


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
        cameras = cameras_for(calibration, list(tables))
        views = [read_predictions(path) for path in tables.values()]
        names, frames = views[0].keypoint_names, views[0].frames
        _check_alike(list(tables.values()), views)
        orders = [[view.keypoint_names.index(name) for name in names] for view in views]
        points = np.stack([view.keypoints[:, order] for view, order in zip(views, orders, strict=True)], axis=1)
        confidence = np.stack([view.confidence[:, order] for view, order in zip(views, orders, strict=True)], axis=1)
        points[confidence < self.min_confidence] = np.nan

        found = triangulate(cameras, points, confidence, max_error=self.max_error)
        path = output.with_name(output.name + SUFFIX)
        write_3d_csv(path, names, frames, found, confidence)
        if (error := overall_error(cameras, points)) is None:
            log.warning("%s is blank: no point has triangulation.min_confidence in two views.", path)
            return str(path)
        if culprit := disagreeing_camera(cameras, points):
            log.warning("%s", blame(calibration, culprit))
        elif error > 2 * good_error(cameras):
            log.warning(
                "%s: the views disagree. Are the cameras' names, the videos' sizes and their timing right?", calibration
            )
        if draw_at:
            write_3d_video(output.with_name(output.name + DRAWING_SUFFIX), found.world, names, skeleton, draw_at)
        solved, seen = np.isfinite(found.errors), np.isfinite(points[..., 0])
        dropped = (seen & np.isnan(found.view_errors) & solved[:, None]).sum() / seen.sum()
        return (
            f"Median reprojection error {error:.2f} px. {solved.mean():.0%} of points triangulated, with "
            f"{dropped:.0%} of their views dropped as outliers: {path}"
        )


def _check_alike(paths: list[Path], views: list[Predictions]) -> None:
    for path, view in zip(paths[1:], views[1:], strict=True):
        if different := set(view.keypoint_names) ^ set(views[0].keypoint_names):
            raise InputError(f"{path} and {paths[0]} differ in their keypoints: {some_of(sorted(different))}.")
        if not np.array_equal(view.frames, views[0].frames):
            raise InputError(
                f"{path} and {paths[0]} do not hold the same frames: {len(view.frames)} from {view.frames[0]} on, and "
                f"{len(views[0].frames)} from {views[0].frames[0]} on."
            )
