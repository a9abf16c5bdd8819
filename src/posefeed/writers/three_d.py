"""From each view's tracks of a session to a CSV in 3D for each animal."""

import glob
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from posefeed.core.components import settings_of
from posefeed.core.files import atomic_path, digest_of
from posefeed.errors import InputError
from posefeed.formats.anipose import camera_offsets
from posefeed.formats.calibration import cameras_for
from posefeed.formats.in_step import in_step, keypoints_of, side_by_side
from posefeed.formats.rigs import bad_camera_message, rig_of
from posefeed.formats.text import as_text_cell
from posefeed.formats.tracks_3d import blocks_3d, read_tracks_3d, table_3d, write_rows_3d
from posefeed.geometry.rigs import RigFit
from posefeed.geometry.triangulation import good_error, overall_error, triangulate
from posefeed.tracking.views import MatchedViews
from posefeed.tracks import ONLY_ANIMAL, PoseTracks, animal_names, evenly_sampled
from posefeed.viz.three_d import write_3d_poses
from posefeed.writers.overlay import playback_times
from posefeed.writers.protocols import Session, Writer3D

log = logging.getLogger(__name__)

SUFFIX, DRAWING_SUFFIX, MATCHES_SUFFIX = "_3d.csv", "_3d.mp4", "_matches.csv"
_SAMPLE_MOMENTS = 2048

_Blocks = Iterable[tuple[np.ndarray, np.ndarray]]  # (T,) frame numbers, with their (T, V, K, 3) x, y and confidence.


@dataclass(frozen=True, kw_only=True)
class Triangulator:
    """Triangulates a session, a block of frames at a time.

    Attributes:
        min_confidence: 2D points below it are not used.
        max_error: The distance in pixels from its reprojection beyond which a view is dropped, if two others remain.
            A point whose last two views are that far off is blank. A third of it is accepted as a session's median.
        refuse: Raise `InputError` if a calibration does not fit a session. Otherwise its points are left blank.
    """

    min_confidence: float = 0.1
    max_error: float = 15
    refuse: bool = False

    def __call__(
        self, views: Sequence[PoseTracks], session: Session, folder: Path, draw_at: float | np.ndarray | None
    ) -> dict[str, Path]:
        """Write `<session>_3d.csv`, or `<session>_<animal>_3d.csv` for each of several with `<session>_matches.csv`.

        Args:
            views: The tracks of each camera.
            session: Its name, its cameras and their calibration.
            folder: Where the files go.
            draw_at: Also write a `_3d.mp4` of each animal, at this many frames a second or at these (T,) seconds.

        Returns:
            The 3D file of each animal, by its name. That of the only one is "".
        """
        assert session.calibration is not None
        rig, names = self._rig(views, session, session.calibration), keypoints_of(views)
        animals: dict[str, _Blocks] = {"": ((frames, np.hstack(tables)) for frames, tables in side_by_side(views))}
        if session.several_animals:
            animals = self._matched(views, rig, folder / f"{session.name}{MATCHES_SUFFIX}")
        tables = {name: folder / ("_".join(filter(None, [session.name, name])) + SUFFIX) for name in animals}
        for name, table in tables.items():
            count, world = self._write(animals[name], rig, names, table)
            if draw_at is not None and len(world):
                poses = (pose for block in blocks_3d(table) for pose in block.values[..., :3])
                drawing = table.with_suffix(".mp4")
                write_3d_poses(drawing, poses, names, views[0].skeleton, draw_at, count=count, sample=world)
        if not (tables or rig.problem):
            log.warning("%s has no 3D file: no animal was seen in two views.", session.name)
        return tables

    def _rig(self, views: Sequence[PoseTracks], session: Session, calibration: Path) -> RigFit:
        rig = rig_of(views, calibration, session.cameras, self.min_confidence, self.max_error / 3)
        if rig.problem:
            message = f"{calibration} does not fit {session.name}: {rig.problem}"
            if self.refuse:
                raise InputError(message)
            log.warning("%s Its 3D points are left blank.", message)
        if rig.culprit:
            log.warning("%s: %s", session.name, bad_camera_message(calibration, rig.culprit))
        for camera, calibrated in zip(rig.cameras, cameras_for(calibration, session.cameras), strict=True):
            if camera.size != calibrated.size and not rig.problem:
                sizes = *calibrated.size, *camera.size
                log.info("%s: %s was calibrated at %dx%d, and is adapted to %dx%d.", session.name, camera.name, *sizes)
        return rig

    def _matched(self, views: Sequence[PoseTracks], rig: RigFit, matches: Path) -> dict[str, _Blocks]:
        """Return each animal's blocks, and list in the file `matches` which of each camera's tracks it has."""
        cameras = rig.cameras
        matched = MatchedViews(
            views, cameras, self.max_error, self.min_confidence, np.flatnonzero(~rig.usable).tolist()
        )
        names = animal_names(matched.count)
        rows = [(frame, names[animal], *map(as_text_cell, tracks)) for frame, animal, tracks in matched.changes()]
        titles = ["frame", "individual", *(as_text_cell(camera.name) for camera in cameras)]
        pd.DataFrame(rows, columns=titles).to_csv(matches, index=False)
        return {name: matched.blocks_of(animal) for animal, name in enumerate(names)}

    def _write(self, blocks: _Blocks, rig: RigFit, names: Sequence[str], path: Path) -> tuple[int, np.ndarray]:
        """Return the number of frames, and a sample of (N, K, 3) points in the world."""
        cameras, farthest = rig.cameras, max(self.max_error, 3 * good_error(rig.cameras))
        counts = Counter[str]()

        def solved_moments() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for frames, values in blocks:
                confidence = np.nan_to_num(values[..., 2])
                points = np.where(confidence[..., None] < self.min_confidence, np.nan, values[..., :2])
                points[:, ~rig.usable] = np.nan
                found = triangulate(cameras, points, confidence, max_error=self.max_error).within(farthest)
                write_rows_3d(file, table_3d(names, frames, found, confidence))
                solved, seen = np.isfinite(found.errors), np.isfinite(points[..., 0])
                dropped = seen & np.isnan(found.view_errors) & solved[:, None]
                counts.update(frames=len(frames), solved=solved.sum(), seen=seen.sum(), dropped=dropped.sum())
                yield from ((points[row].copy(), found.world[row].copy()) for row in np.flatnonzero(solved.any(axis=1)))

        with atomic_path(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
            sample = evenly_sampled(solved_moments(), _SAMPLE_MOMENTS)
        points, world = (np.array([moment[part] for moment in sample]) for part in range(2))
        if sample:
            log.info(
                "Median reprojection error %.2f px. %.0f%% of points triangulated, with %.0f%% of their views dropped "
                "as outliers: %s",
                overall_error(cameras, points) or 0,
                100 * counts["solved"] / (counts["frames"] * len(names)),
                100 * counts["dropped"] / counts["seen"],
                path.name,
            )
        elif not rig.problem:
            log.warning("%s is blank: no point has triangulation.min_confidence in two views that agree.", path.name)
        return counts["frames"], world


@dataclass(frozen=True)
class ThreeDWriter:
    """A `SessionWriter` of the 3D files, for the sessions that have a calibration.

    Attributes:
        triangulator: Which 2D points are used.
        draw: Also write a video of each animal's points.
        further: Writers that store the points in other formats too, as `<session>_3d<suffix>`.
    """

    triangulator: Triangulator
    draw: bool = False
    further: Sequence[Writer3D] = ()

    def paths(self, session: Session) -> list[Path]:
        """Return those files of `session` whose names do not depend on the animals that are found."""
        own = [MATCHES_SUFFIX] if session.several_animals else [SUFFIX, DRAWING_SUFFIX] if self.draw else [SUFFIX]
        suffixes = [*own, *(f"_3d{writer.suffix}" for writer in self.further)]
        return [Path(session.name + suffix) for suffix in suffixes] if session.calibration else []

    def settings(self, session: Session) -> dict[str, Any]:
        """Return what decides the files of `session`."""
        calibration = session.calibration and digest_of(session.calibration)
        own: dict[str, Any] = {"calibration": calibration, "views": session.cameras, "drawn": self.draw}
        own |= {"min_confidence": self.triangulator.min_confidence, "max_error": self.triangulator.max_error}
        if offsets := session.calibration and camera_offsets(session.calibration.parent):
            own["offsets"] = {name: list(offset) for name, offset in offsets.items()}
        return own | {writer.suffix: settings_of(writer) for writer in self.further}

    def write_session(self, views: Sequence[PoseTracks], session: Session, folder: Path) -> None:
        """Triangulate the `views` of `session`, and write into `folder`."""
        tables = self.triangulator(views, session, folder, playback_times(views[0]) if self.draw else None)
        if self.further and tables:
            animals = {name: read_tracks_3d(table) for name, table in tables.items()}
            parts = [first.time for first, *_ in in_step(views) if first.time is not None]
            times = np.concatenate(parts) if parts else None
            for writer in self.further:
                writer.write_3d(animals, times, views, folder / f"{session.name}_3d{writer.suffix}")


def earlier_animals(output: Path) -> list[Path]:
    """Return the 3D files beside `<output>_matches.csv` whose animals are not in that table."""
    matches = output.with_name(output.name + MATCHES_SUFFIX)
    if not matches.exists():
        return []
    current = {f"{output.name}_{name}_3d" for name in pd.read_csv(matches)["individual"]}
    files = output.parent.glob(f"{glob.escape(output.name)}_{ONLY_ANIMAL}[0-9]*_3d.*")
    return sorted(path for path in files if path.stem not in current)
