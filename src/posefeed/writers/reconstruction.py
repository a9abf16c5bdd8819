"""From each view's tracks of a session to each animal's tracks in 3D, and their files."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd

from posefeed.errors import InputError
from posefeed.formats.calibration import cameras_for
from posefeed.formats.in_step import in_step, keypoints_of
from posefeed.formats.records import Record
from posefeed.formats.rigs import bad_camera_message, rig_of
from posefeed.formats.text import as_text_cell
from posefeed.formats.tracks import record_of
from posefeed.formats.tracks_3d import SUFFIX, AniposeTracks, write_numbers, write_tracks_3d
from posefeed.geometry.angles import joint_angles
from posefeed.geometry.axes import axes_from
from posefeed.geometry.rigs import RigFit
from posefeed.geometry.triangulation import Triangulation, good_error, overall_error, triangulate
from posefeed.postprocess.protocols import Postprocess3D
from posefeed.postprocess.windows import sample_of
from posefeed.tracking.views import MatchedViews
from posefeed.tracks import CANDIDATES, ONLY_ANIMAL, MadeTracks, PoseTracks, animal_names, evenly_sampled, joined
from posefeed.viz.three_d import write_3d_poses
from posefeed.writers.protocols import Session
from posefeed.writers.triangulator import Triangulator

log = logging.getLogger(__name__)

MATCHES_SUFFIX, ANGLES_SUFFIX = "_matches.csv", "_angles.csv"
_SAMPLE_MOMENTS, _MOMENTS_OF_A_BLOCK = 2048, 128


class Reconstruction:
    """A `session` whose cameras have been fitted to the tracks of its `views`, and whose animals have been matched."""

    def __init__(self, settings: Triangulator, views: Sequence[PoseTracks], session: Session) -> None:
        self._settings, self._views, self._session, self._names = settings, views, session, keypoints_of(views)
        settings.check(self._names)
        self._rig, self._matched = self._fitted_rig(), None
        if session.several_animals:
            unused = np.flatnonzero(~self._rig.usable).tolist()
            self._matched = MatchedViews(
                views, self._rig.cameras, settings.max_error, settings.least_confidence, unused
            )
        # Each animal's 2D tracks, with a view in place of each animal. The only animal has no name.
        about = {"keypoint_names": self._names, "individuals": session.cameras, "unique_parts": (), "video": None}
        names = animal_names(self._matched.count) if self._matched else [""]
        self._seen = {name: MadeTracks(views[0], partial(self._blocks_of, name), **about) for name in names}

    def write(
        self, folder: Path, draw_at: float | np.ndarray | None = None, postprocess: Postprocess3D | None = None
    ) -> list[Path]:
        """Write `<session>_3d.csv`, or `<session>_<animal>_3d.csv` for each of several with `<session>_matches.csv`.

        Args:
            folder: Where the files go.
            draw_at: Also write a `_3d.mp4` of each animal, at this many frames a second or at these (T,) seconds.
            postprocess: What finds the points. None triangulates each frame by itself.

        Returns:
            The 3D file of each animal.
        """
        session, tables = self._session, []
        if self._matched:
            self._write_matches(self._matched, folder / f"{session.name}{MATCHES_SUFFIX}")
        for name, seen in self._seen.items():
            stem = "_".join(filter(None, [session.name, name]))
            tables.append(table := folder / f"{stem}{SUFFIX}")
            blocks = self._processed(seen, postprocess) if postprocess else self._triangulated(seen, table)
            write_tracks_3d(table, (block.in_axes(self._axes) for block in blocks))
            facts = record_of(self._views[0]).entries("frame_rate", "model") | {"skeleton": seen.skeleton}
            Record(status="complete", individual=name or None, has_angles=bool(self._settings.angles)).updated(
                **facts
            ).save(table)
            if self._settings.angles:
                write_angles(folder / f"{stem}{ANGLES_SUFFIX}", AniposeTracks(table), self._settings.angles)
            if draw_at is not None:
                _draw(AniposeTracks(table), draw_at)
        if not (tables or self._rig.problem):
            log.warning("%s has no 3D file: no animal was seen in two views.", session.name)
        return tables

    def _fitted_rig(self) -> RigFit:
        settings, session, calibration = self._settings, self._session, self._session.calibration
        assert calibration is not None
        rig = rig_of(self._views, calibration, session.cameras, settings.least_confidence, settings.max_error / 3)
        if rig.problem:
            message = f"{calibration} does not fit {session.name}: {rig.problem}"
            if settings.refuse:
                raise InputError(message)
            log.warning("%s Its 3D points are left blank.", message)
        if rig.culprit:
            log.warning("%s: %s", session.name, bad_camera_message(calibration, rig.culprit))
        for camera, calibrated in zip(rig.cameras, cameras_for(calibration, session.cameras), strict=True):
            if camera.size != calibrated.size and not rig.problem:
                sizes = *calibrated.size, *camera.size
                log.info("%s: %s was calibrated at %dx%d, and is adapted to %dx%d.", session.name, camera.name, *sizes)
        return rig

    def _blocks_of(self, animal: str) -> Iterator[PoseTracks]:
        seen = self._seen[animal]
        if self._matched:
            for frames, values in self._matched.blocks_of(list(self._seen).index(animal)):
                yield seen.with_values(values, frames)
            return
        for blocks in in_step(self._views):
            has_candidates = any(block.candidates is not None for block in blocks)
            found = np.full(
                (len(blocks[0]), len(blocks), len(self._names), CANDIDATES if has_candidates else 1, 4), np.nan
            )
            for view in np.flatnonzero(self._rig.usable):
                block, columns = blocks[view], list(map(self._names.index, blocks[view].keypoint_names))
                found[:, view, columns] = np.nan if block.candidates is None else block.candidates[:, 0]
                found[:, view, columns, 0, :3], found[:, view, columns, 0, 3] = block.table()[:, 0], 0
            yield seen.with_values(
                found[..., 0, :3], blocks[0].frame_index, candidates=found if has_candidates else None
            )

    def _solved(self, block: PoseTracks) -> tuple[np.ndarray, Triangulation]:
        """Return the (T, V, K, 2) points of a `block` that are confident enough, and where they meet."""
        settings, cameras, confidence = self._settings, self._rig.cameras, np.nan_to_num(block.confidence)
        points = np.where(confidence[..., None] < settings.least_confidence, np.nan, block.keypoints)
        found = triangulate(cameras, points, confidence, max_error=settings.max_error)
        return points, found.within(max(settings.max_error, 3 * good_error(cameras)))

    def _triangulated(self, seen: PoseTracks, table: Path) -> Iterator[PoseTracks]:
        """A point's confidence is the lowest among the views that were used for it."""
        counts, sample, every = Counter[str](), list[np.ndarray](), 1
        for block in seen.blocks():
            points, found = self._solved(block)
            is_used, is_solved, is_seen = (
                np.isfinite(found.view_errors),
                np.isfinite(found.errors),
                np.isfinite(points[..., 0]),
            )
            counts.update(points=is_solved.size, solved=is_solved.sum(), seen=is_seen.sum())
            counts.update(dropped=(is_seen & ~is_used & is_solved[:, None]).sum())
            sample += map(np.copy, evenly_sampled(points[is_solved.any(axis=1)], _MOMENTS_OF_A_BLOCK)[::every])
            if len(sample) > _SAMPLE_MOMENTS:
                sample, every = sample[::2], 2 * every
            values = np.dstack([found.world, np.fmin.reduce(np.where(is_used, block.confidence, np.nan), axis=1)])
            reprojection = np.dstack([found.errors, is_used.sum(axis=1)])[:, None]
            yield block.with_values(
                values[:, None], block.frame_index, reprojection=reprojection, individuals=[ONLY_ANIMAL]
            )
        if sample:
            log.info(
                "Median reprojection error %.2f px. %.0f%% of points triangulated, with %.0f%% of their views dropped "
                "as outliers: %s",
                overall_error(self._rig.cameras, np.array(sample)) or 0,
                100 * counts["solved"] / counts["points"],
                100 * counts["dropped"] / counts["seen"],
                table.name,
            )
        elif not self._rig.problem:
            log.warning("%s is blank: no point has triangulation.min_confidence in two views that agree.", table.name)

    def _processed(self, seen: PoseTracks, postprocess: Postprocess3D) -> Iterator[PoseTracks]:
        def sure_blocks() -> Iterator[PoseTracks]:
            for block in seen.blocks():
                is_sure = block.confidence[..., None] >= (self._settings.min_confidence or 0)
                yield block.replace(keypoints=np.where(is_sure, block.keypoints, np.nan))

        return postprocess.in_3d(MadeTracks(seen, sure_blocks), self._rig.cameras, self._settings.limbs)

    @cached_property
    def _axes(self) -> np.ndarray | None:
        """All the animals share the axes, and so do the raw and the processed tracks."""
        axes, origin = self._settings.axes or [], self._settings.reference_point
        if not (axes or origin) or self._rig.problem:
            return None
        stretches = (stretch for seen in self._seen.values() for (stretch,) in sample_of([seen]))
        world = np.ma.masked_invalid(self._solved(joined(list(stretches)))[1].world)
        return axes_from(dict(zip(self._names, np.ma.median(world, axis=0).filled(np.nan), strict=True)), axes, origin)

    def _write_matches(self, matched: MatchedViews, path: Path) -> None:
        names = list(self._seen)
        rows = [(frame, names[animal], *map(as_text_cell, tracks)) for frame, animal, tracks in matched.changes()]
        titles = ["frame", "individual", *(as_text_cell(camera.name) for camera in self._rig.cameras)]
        pd.DataFrame(rows, columns=titles).to_csv(path, index=False)


def write_angles(path: Path, tracks: PoseTracks, angles: Mapping[str, Sequence[str]]) -> None:
    """Write the `angles` of one animal's 3D `tracks` to `path`, in degrees and in Anipose's layout."""

    def columns_of(block: PoseTracks) -> dict[str, np.ndarray]:
        points = dict(zip(block.keypoint_names, block.keypoints[:, 0].swapaxes(0, 1), strict=True))
        return joint_angles(points, angles) | {"fnum": block.frame_index}

    blocks = (np.column_stack(list(columns_of(block).values())) for block in tracks.blocks())
    write_numbers(path, list(columns_of(next(tracks.blocks()))), blocks)


def _draw(tracks: AniposeTracks, timing: float | np.ndarray) -> None:
    def poses() -> Iterator[np.ndarray]:
        return (pose for block in tracks.blocks() for pose in block.keypoints[:, 0])

    if sample := evenly_sampled((pose.copy() for pose in poses() if np.isfinite(pose).any()), _SAMPLE_MOMENTS):
        about = tracks.keypoint_names, tracks.skeleton
        write_3d_poses(
            tracks.path.with_suffix(".mp4"), poses(), *about, timing, count=len(tracks), sample=np.array(sample)
        )
