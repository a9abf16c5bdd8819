"""From a task to its files: boxes if there is a detector, each video's CSV and record, and what is made from those."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from posefeed.core import migrations
from posefeed.core.components import settings_of
from posefeed.core.files import std_table
from posefeed.core.ownership import OutputFolder
from posefeed.core.timing import spent_on
from posefeed.errors import InputError
from posefeed.formats.boxes import BOX_SUFFIX, write_boxes
from posefeed.formats.calibration import cameras_for
from posefeed.formats.records import Record
from posefeed.formats.tracks import open_tracks, record_of
from posefeed.inference.predictor import Predictor
from posefeed.jobs.boxes import BoxMaker
from posefeed.jobs.derived import write_processed
from posefeed.jobs.session_prediction import Reading, SessionPrediction
from posefeed.jobs.tasks import Recording, with_unique_names
from posefeed.jobs.tracking import Tracking
from posefeed.models.card import warn_if_resized
from posefeed.postprocess.protocols import Postprocess
from posefeed.report.verdicts import Verdict
from posefeed.tracks import PoseTracks
from posefeed.writers.protocols import Session, SessionWriter, Writer
from posefeed.writers.three_d import set_aside_outdated

log = logging.getLogger(__name__)

Writers = Sequence[Writer | SessionWriter]


class VideoTask:
    """The work on one video, or on one session's videos. Its other methods are called within `open`.

    Args:
        recording: The videos, and the names of their files.
        folder: Where the files go. With its `overwrite`, finished videos are predicted again.
        reading: Which frames are read, and how.
        make_boxes: What turns a detector's points into boxes.
        tracking: What gives the poses of several animals their identities. Those are decided once all the poses are
            saved in `detections/`, so a command that was killed ends with the same ones.

    Attributes:
        summary: A line on what `predict` did, or None if the CSVs were already there.
        verdicts: The verdict on each camera's raw tracks, with a line that names them and gives the reason.
    """

    def __init__(
        self,
        recording: Recording,
        folder: OutputFolder,
        reading: Reading,
        make_boxes: BoxMaker,
        tracking: Tracking | None = None,
    ) -> None:
        self.name, self._recording, self._folder = recording.name, recording, folder
        self._reading, self._make_boxes, self._tracking = reading, make_boxes, tracking
        self.summary: str | None = None
        self.verdicts: list[tuple[str, str]] = []
        self._raw_views: dict[str, Sequence[PoseTracks]] = {}  # What the tracks in each subfolder were made from.

    @contextmanager
    def open(
        self, predictor: Predictor, detector: Predictor | None, writers: Writers, postprocess: Postprocess | None = None
    ) -> Iterator[None]:
        """Index the videos, lock their files for the block, and check what would otherwise fail only after hours.

        A `detector` is a model of whole frames that finds the boxes for `predictor`.
        """
        self._started, self._detector, folder, tracking = time.perf_counter(), detector, self._folder, self._tracking
        raw = folder.within("detections") if tracking else folder
        self._recording = recording = with_unique_names(self._recording, raw.path)
        self._session = Session(
            name=recording.name,
            stems=[camera.name for camera in recording.cameras],
            cameras=[camera.view for camera in recording.cameras],
            calibration=recording.calibration,
            priors=predictor.card.priors,
            several_animals=tracking is not None,
        )
        self._folder = folder = replace(folder, planned=self._planned(writers, postprocess))
        raw = replace(folder, path=raw.path)
        cropping = detector and [detector.identity, self._make_boxes.smoothing, self._make_boxes.min_confidence]
        keep_candidates = getattr(postprocess, "needs_candidates", False) and not tracking
        with spent_on("storage"):
            self._prediction = SessionPrediction(
                predictor, recording.cameras, raw, self._reading, cropping, keep_candidates=keep_candidates
            )
        self._check_videos(predictor)
        with ExitStack() as stack:
            for table in self._prediction.tables:
                stack.enter_context(folder.lock(table.path.name))
                table.check_nothing_is_lost()
                if tracking:
                    is_stale = Record.of(table.path).identity != table.record.identity
                    tracked = tracking.table_for(table.path, table.path.stem, folder, is_stale=is_stale)
                    if not tracked.is_finished:
                        tracked.check_nothing_is_lost()
            check_outputs(self._session, writers, folder)
            try:
                yield
            finally:
                self._raw_views = {}
                del self._prediction  # A plan may hold thousands of tasks, and each index has its video's length.

    def predict(self) -> list[PoseTracks]:
        """Write, continue or skip each camera's CSV, and return the tracks in them."""
        recording, prediction, detector = self._recording, self._prediction, self._detector
        tables, outcome = prediction.tables, None
        if not prediction.is_finished:
            provenance = {
                "detector": detector and detector.model_file.record,
                "calibration": recording.calibration and str(recording.calibration.absolute()),
            }
            rate = prediction.run(recording.name, self._boxes(), provenance, self._started)
            outcome = f"{len(prediction.frames):,} frames at {rate:.1f} frames/s"
        elif any(table.lacks_candidates for table in tables):
            log.info("%s: predicting again, for the candidates that were not kept. The CSV stays as it is.", self.name)
            prediction.run(recording.name, self._boxes(), {}, self._started)
        if self._tracking:
            with spent_on("writing"):
                tables = [self._tracking.table_for(raw.path, raw.path.stem, self._folder) for raw in prediction.tables]
                poses = prediction.tracks(prediction.tables)
                for own, table in zip(poses, tables, strict=True):
                    if self._tracking.save(own, table):
                        outcome = outcome or ("corrected" if self._tracking.corrections else "tracked again")
        self.summary = outcome and f"{outcome}: {', '.join(str(table.path) for table in tables)}"
        views = prediction.tracks(tables)
        for table, tracks in zip(tables, views, strict=True):
            verdict = Verdict.of(tracks, record_of(tracks))
            self.verdicts.append((verdict.word, f"{table.path.stem}: {verdict.reason}"))
        return views

    def write(self, views: Sequence[PoseTracks], writers: Writers, subfolder: str = "") -> None:
        """Have the `writers` make their files from the `views`, whose CSVs are in `subfolder` of the results."""
        with spent_on("writing"):
            session = replace(self._session, raw_views=self._raw_views.get(subfolder, ()))
            write_outputs(views, session, writers, folder := self._folder.within(subfolder))
            if session.calibration:
                set_aside_outdated(folder, session.name)

    def save_processed(self, views: Sequence[PoseTracks], postprocess: Postprocess) -> list[PoseTracks]:
        """Save what `postprocess` makes of the `views` in its folder, and return those tracks."""
        with spent_on("writing"):
            raw = {stem: self._folder.path / f"{stem}.csv" for stem in self._session.stems}
            folder = self._folder.within(postprocess.folder).keeping_earlier(raw.values())
            sources = {stem: Record.of(table) for stem, table in raw.items()}
            tables = [folder.path / f"{stem}.csv" for stem in sources]
            used = (Path(file).name for table in tables for file in Record.of(table).inputs)
            has_corrections = any(map(self._folder.was_changed, used)) and not folder.overwrite
            self._raw_views[postprocess.folder] = () if has_corrections else views
            if not has_corrections and write_processed(
                views, postprocess, sources, [each.version for each in sources.values()], folder
            ):
                self.summary = ", ".join(filter(None, [self.summary, *map(str, tables)]))
            return [open_tracks(table) for table in tables]

    def _planned(self, writers: Writers, postprocess: Postprocess | None) -> set[Path]:
        names = [path for output in _outputs(self._session, writers) for path in output.paths]
        if postprocess:
            tables = [Path(f"{stem}.csv") for stem in self._session.stems]
            names += [postprocess.folder / name for name in (*names, *tables, *map(std_table, tables))]
        return {self._folder.path / name for name in names}

    def _boxes(self) -> list[Path | None]:
        return self._detect(self._detector) if self._detector else self._recording.boxes

    def _check_videos(self, predictor: Predictor) -> None:
        recording, videos = self._recording, self._prediction.videos
        for boxes, video, table in zip(recording.boxes, videos, self._prediction.tables, strict=True):
            warn_if_resized(video, predictor.card.source_sizes, predictor.card.cuts)
            if boxes and table.path.resolve() == boxes.resolve():
                raise InputError(f"The predictions would replace the box file {boxes}. Choose another output_dir.")
        if recording.calibration:
            cameras_for(recording.calibration, self._session.cameras)  # It raises if a camera is not in the file.

    def _detect(self, detector: Predictor) -> list[Path | None]:
        """Write each video's box file. Frames that are not predicted get boxes between those of their neighbours."""
        cameras, folder = self._recording.cameras, self._folder
        names = [Path("boxes", f"{camera.name}{BOX_SUFFIX}") for camera in cameras]
        detection = SessionPrediction(detector, cameras, folder.within("boxes/detector"), self._reading)
        folder.check_free(names)
        if not detection.is_finished:
            detection.run(f"{self._recording.name}, boxes", [None] * len(names), {}, time.perf_counter())
        with folder.keeping_earlier(table.path for table in detection.tables).staged(cameras[0].name) as staging:
            for name, video, tracks in zip(names, detection.videos, detection.tracks(detection.tables), strict=True):
                boxes = self._make_boxes.from_blocks((block.table()[:, 0] for block in tracks.blocks()), video.path)
                filled = [np.interp(range(video.frame_count), detection.frames, column) for column in boxes.T]
                write_boxes(staging / name, np.stack(filled, axis=1))
        return [folder.path / name for name in names]


@dataclass(frozen=True)
class _Output:
    """The files of one call of a writer. `write` takes the views and a folder."""

    paths: list[Path]
    settings: dict[str, Any]
    write: Callable[[Sequence[PoseTracks], Path], None]


def check_outputs(session: Session, writers: Writers, folder: OutputFolder) -> None:
    """Raise before predicting, and not hours later, if the `writers` may not write for `session` in `folder`."""
    for output in _outputs(session, writers):
        folder.check_free(output.paths)


def write_outputs(views: Sequence[PoseTracks], session: Session, writers: Writers, folder: OutputFolder) -> None:
    """Have the `writers` make those files of `session` that are missing from `folder`, or out of date.

    The session's CSVs are in that folder. Their records list the files made from them, so none is made twice.
    """
    tables = [folder.path / f"{stem}.csv" for stem in session.stems]
    for output in _outputs(session, writers):
        name, records = output.paths[0].name, list(map(Record.of, tables))
        is_current = all(record.companions.get(name) == output.settings for record in records)
        if is_current and all(migrations.stored_as(folder.path / path).exists() for path in output.paths):
            continue
        own = folder.keeping_earlier(tables, calibration=output.settings.get("calibration"))
        with own.staged(session.stems[0]) as staging:
            output.write(deepcopy(views), staging)  # What a writer loads or changes ends with its own copy.
        for table, record in zip(tables, records, strict=True):
            record.updated(companions=record.companions | {name: output.settings}).save(table)


def _outputs(session: Session, writers: Writers) -> Iterator[_Output]:
    for writer in writers:
        if not isinstance(writer, SessionWriter):
            for view, stem in enumerate(session.stems):
                path = Path(stem + writer.suffix)
                yield _Output([path], settings_of(writer), partial(_write_view, writer, view, path))
        elif paths := writer.paths(session):
            yield _Output(paths, writer.settings(session), partial(_write_session, writer, session))


def _write_view(writer: Writer, view: int, path: Path, views: Sequence[PoseTracks], folder: Path) -> None:
    writer.write(views[view], folder / path)
    if not (folder / path).is_file():
        raise InputError(f"{type(writer).__name__}.write made no file at the path that it was given, {path}.")


def _write_session(writer: SessionWriter, session: Session, views: Sequence[PoseTracks], folder: Path) -> None:
    for path in writer.paths(session):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
    writer.write_session(views, session, folder)
