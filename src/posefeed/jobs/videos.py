"""From a task to its files: boxes if there is a detector, each video's CSV and record, and what is made from those."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from posefeed.core.files import read_record
from posefeed.core.ownership import OutputFolder
from posefeed.core.timing import spent_on
from posefeed.errors import InputError
from posefeed.formats.boxes import BOX_SUFFIX, write_boxes
from posefeed.formats.calibration import cameras_for
from posefeed.formats.tracks import open_tracks
from posefeed.inference.predictor import Predictor
from posefeed.jobs.boxes import BoxMaker
from posefeed.jobs.processed import write_processed
from posefeed.jobs.session_prediction import Reading, SessionPrediction, identity_of
from posefeed.jobs.tasks import Task, with_unique_names
from posefeed.jobs.writing import Writers, check_outputs, write_outputs
from posefeed.models.priors import Priors
from posefeed.postprocess.protocols import Postprocess
from posefeed.tracks import PoseTracks
from posefeed.writers.protocols import Session

log = logging.getLogger(__name__)


class VideoTask:
    """The work on one video, or on one session's videos. Its other methods are called within `open`.

    Args:
        task: The videos, and the names of their files.
        folder: Where the files go. With its `overwrite`, finished videos are predicted again.
        reading: Which frames are read, and how.
        make_boxes: What turns a detector's points into boxes.

    Attributes:
        summary: A line on what `predict` did, or None if the CSVs were already there.
    """

    raw_folder = ""  # Where the model's own CSVs go, within the folder.

    def __init__(self, task: Task, folder: OutputFolder, reading: Reading, make_boxes: BoxMaker) -> None:
        self.name, self._task, self._folder, self._reading, self._make_boxes = (
            task.name,
            task,
            folder,
            reading,
            make_boxes,
        )
        self.summary: str | None = None

    @contextmanager
    def open(
        self, predictor: Predictor, detector: Predictor | None, writers: Writers, postprocess: Postprocess | None = None
    ) -> Iterator[None]:
        """Index the videos, lock their files for the block, and check what would otherwise fail only after hours.

        Args:
            predictor: The model.
            detector: A model of whole frames that finds the boxes for it, or None.
            writers: The writers that will be used.
            postprocess: What will process the tracks, or None.
        """
        self._started, self._detector, boxes = time.perf_counter(), detector, self._make_boxes
        raw = replace(self._folder, path=self._folder.path / self.raw_folder)
        self._task = task = with_unique_names(self._task, raw.path)
        self._session = replace(session_of(task, predictor.card.priors), several_animals=bool(predictor.card.detection))
        cropping = detector and [identity_of(detector), boxes.smoothing, boxes.min_confidence]
        with spent_on("storage"):
            self._prediction = SessionPrediction(
                predictor,
                task.shots,
                raw.path,
                self._reading,
                cropping,
                keep_candidates=getattr(postprocess, "needs_candidates", False) and not self.raw_folder,
            )
        self._check_videos(predictor)
        with ExitStack() as stack:
            for csv in self._prediction.csvs:
                stack.enter_context(self._folder.lock(csv.table.name))
                if not self._folder.overwrite:
                    csv.check_nothing_is_lost(self._prediction.frames)
            check_outputs(self._session, writers, self._folder)
            try:
                yield
            finally:
                del self._prediction  # A plan may hold thousands of tasks, and each index has its video's length.

    def predict(self) -> list[PoseTracks]:
        """Write, continue or skip each camera's CSV, and return the tracks in them."""
        task, prediction, detector = self._task, self._prediction, self._detector
        if self._folder.overwrite or not prediction.is_finished():
            provenance = {
                "detector": detector and detector.model_file.record,
                "calibration": task.calibration and str(task.calibration.absolute()),
            }
            rate = prediction.run(task.name, self._boxes(), provenance, self._started)
            tables = ", ".join(str(csv.table) for csv in prediction.csvs)
            self.summary = f"{len(prediction.frames):,} frames at {rate:.1f} frames/s: {tables}"
        elif prediction.lacks_candidates():
            prediction.add_candidates(task.name, self._boxes())
        return self._tracks_in(prediction)

    def write(self, views: Sequence[PoseTracks], writers: Writers, subfolder: str = "") -> None:
        """Have the `writers` make their files from the `views`, whose CSVs are in `subfolder` of the results."""
        with spent_on("writing"):
            write_outputs(views, self._session, writers, replace(self._folder, path=self._folder.path / subfolder))

    def save_processed(self, views: Sequence[PoseTracks], postprocess: Postprocess) -> list[PoseTracks]:
        """Save what `postprocess` makes of the `views` in its folder, and return those tracks."""
        raw = self._folder.path
        with spent_on("writing"):
            folder = replace(self._folder, path=raw / postprocess.folder)
            sources = {stem: read_record(raw / f"{stem}.json") for stem in self._session.stems}
            version = [each.get("made_from") or [each["created"], each["seconds"]] for each in sources.values()]
            tables = [folder.path / f"{stem}.csv" for stem in sources]
            if write_processed(views, postprocess, sources, version, folder):
                listed = ", ".join(map(str, tables))
                self.summary = f"{self.summary}, {listed}" if self.summary else listed
            return [open_tracks(table) for table in tables]

    def _boxes(self) -> list[Path | None]:
        return self._detect(self._detector) if self._detector else [shot.boxes for shot in self._task.shots]

    def _tracks_in(self, prediction: SessionPrediction) -> list[PoseTracks]:
        views = [open_tracks(csv.table) for csv in prediction.csvs]
        for tracks, video in zip(views, prediction.videos, strict=True):
            # The video may have moved since its record was written, and an older record has no skeleton.
            tracks.video, tracks.skeleton = video.path, prediction.predictor.card.skeleton
        return views

    def _check_videos(self, predictor: Predictor) -> None:
        task, videos = self._task, self._prediction.videos
        for shot, video, csv in zip(task.shots, videos, self._prediction.csvs, strict=True):
            predictor.card.warn_if_resized(video)
            if shot.boxes and csv.table.resolve() == shot.boxes.resolve():
                raise InputError(f"The predictions would replace the box file {shot.boxes}. Choose another output_dir.")
        cameras = cameras_for(task.calibration, self._session.cameras) if task.calibration else []
        for camera, video in zip(cameras, videos, strict=False):
            if camera.size != (size := (video.width, video.height)):
                log.warning("%s is %dx%d, but its camera was calibrated at %dx%d.", video.path, *size, *camera.size)

    def _detect(self, detector: Predictor) -> list[Path | None]:
        """Write each video's box file. Frames that are not predicted get boxes between those of their neighbours."""
        task, folder = self._task, self._folder
        names = [Path("boxes", f"{shot.name}{BOX_SUFFIX}") for shot in task.shots]
        detection = SessionPrediction(detector, task.shots, folder.path / "boxes" / "detector", self._reading)
        folder.adopt(name for name, csv in zip(names, detection.csvs, strict=True) if read_record(csv.record_path))
        folder.check_free(names)
        if folder.overwrite or not detection.is_finished():
            detection.run(f"{task.name}, boxes", [None] * len(names), {}, time.perf_counter())
        with folder.staged(task.shots[0].name) as staging:
            for name, video, tracks in zip(names, detection.videos, self._tracks_in(detection), strict=True):
                boxes = self._make_boxes.from_blocks((block.table()[:, 0] for block in tracks.blocks()), video.path)
                filled = [np.interp(range(video.frame_count), detection.frames, column) for column in boxes.T]
                write_boxes(staging / name, np.stack(filled, axis=1))
        return [folder.path / name for name in names]


def session_of(task: Task, priors: Priors | None) -> Session:
    """Return what writers are told of `task`, whose model has these `priors`."""
    stems, cameras = [shot.name for shot in task.shots], [shot.view for shot in task.shots]
    return Session(name=task.name, stems=stems, cameras=cameras, calibration=task.calibration, priors=priors)
