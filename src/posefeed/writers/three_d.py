"""From each view's CSV of a session to its CSV in 3D."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from posefeed.core.files import atomic_path, digest_of
from posefeed.data.views import bad_camera_message
from posefeed.errors import InputError, some_of
from posefeed.formats.calibration import cameras_for
from posefeed.formats.predictions import table_3d
from posefeed.formats.table import as_text_cell
from posefeed.formats.track_tables import one_animal_blocks
from posefeed.geometry.triangulation import disagreeing_camera, good_error, overall_error, triangulate
from posefeed.tracks import BLOCK_FRAMES, PoseTracks, side_by_side
from posefeed.viz.three_d import write_3d_poses
from posefeed.writers.overlay import playback_rate
from posefeed.writers.protocols import Session

log = logging.getLogger(__name__)

SUFFIX, DRAWING_SUFFIX = "_3d.csv", "_3d.mp4"
_SAMPLE_MOMENTS = 2048


@dataclass(frozen=True, kw_only=True)
class Triangulator:
    """Triangulates one animal, a block of frames at a time.

    Attributes:
        min_confidence: 2D points below it are not used.
        max_error: The distance in pixels from its reprojection beyond which a view is dropped, if two others remain.
    """

    min_confidence: float = 0.1
    max_error: float = 15

    def __call__(
        self,
        tables: dict[str, Path],
        calibration: Path,
        output: Path,
        *,
        draw_at: float | None = None,
        skeleton: Sequence[tuple[str, str]] = (),
    ) -> str:
        """Do what `write` does, for the CSV or H5 file that `tables` has for each camera's name."""
        paths = list(tables.values())
        streams = [one_animal_blocks(path) for path in paths]
        first = next(streams[0])
        streams[0], names = chain([first], streams[0]), first.keypoint_names
        blocks = (_aligned(views, paths, names) for views in zip_longest(*streams))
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
        """Write `<output>_3d.csv`, and return a summary.

        Args:
            blocks: Consecutive (N,) frame numbers with their (N, V, K, 3) x, y and confidence.
            views: The V cameras' names.
            names: The K keypoints' names.
            calibration: The Anipose TOML file.
            output: The path of the files, without their endings.
            draw_at: Also write `<output>_3d.mp4`, at this many frames a second.
            skeleton: Pairs of keypoint names that the video joins by a line.
        """
        cameras, path = cameras_for(calibration, views), output.with_name(output.name + SUFFIX)
        sample, world_sample, counts = _Sample(), _Sample(), np.zeros(4, int)
        frame_count = 0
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
                sample.add(points[(seen.sum(axis=1) > 1).any(axis=1)])
                world_sample.add(found.world[solved.any(axis=1)])
                frame_count += len(frames)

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
            drawing, poses = output.with_name(output.name + DRAWING_SUFFIX), _poses_in(path, names)
            write_3d_poses(drawing, poses, names, skeleton, draw_at, count=frame_count, sample=world_sample.points)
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
        return [
            Path(session.name + suffix) for suffix in suffixes if session.calibration and not session.several_animals
        ]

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
    """A bounded number of frames, spread over all that were added."""

    def __init__(self) -> None:
        self.points, self._step = np.empty(0), 1

    def add(self, points: np.ndarray) -> None:
        points = points[:: self._step]
        self.points = np.concatenate([self.points, points]) if len(self.points) else points
        while len(self.points) > _SAMPLE_MOMENTS:
            self.points, self._step = self.points[::2].copy(), 2 * self._step


def _aligned(views: Sequence[PoseTracks | None], paths: list[Path], names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the frame numbers and the (N, V, K, 3) values of each file's block. A file that has ended has None."""
    frames, values = [np.empty(0) if view is None else view.frame_index for view in views], []
    for path, view, numbers in zip(paths, views, frames, strict=True):
        if not np.array_equal(numbers, frames[0]):
            ours, theirs = next(pair for pair in zip_longest(numbers, frames[0]) if pair[0] != pair[1])
            ours, theirs = ("has ended" if number is None else f"has frame {number}" for number in (ours, theirs))
            raise InputError(
                f"{path} and {paths[0]} do not hold the same frames: the first {ours} where the second {theirs}."
            )
        if view is not None:
            if different := set(view.keypoint_names) ^ set(names):
                raise InputError(f"{path} and {paths[0]} differ in their keypoints: {some_of(sorted(different))}.")
            values.append(view.table()[:, 0, [view.keypoint_names.index(name) for name in names]])
    return frames[0], np.stack(values, axis=1)


def _poses_in(path: Path, names: Sequence[str]) -> Iterator[np.ndarray]:
    """Yield the (K, 3) points of each frame in the 3D file that has just been written."""
    columns = [as_text_cell(f"{name}_{axis}") for name in names for axis in "xyz"]
    with pd.read_csv(path, usecols=columns, dtype=float, chunksize=BLOCK_FRAMES) as blocks:
        for block in blocks:
            yield from block[columns].to_numpy().reshape(len(block), -1, 3)
