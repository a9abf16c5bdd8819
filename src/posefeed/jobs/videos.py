"""From a task to its files: boxes if there is a detector, each video's CSV and record, and what is made from those."""

import logging
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from posefeed.core.files import file_lock
from posefeed.core.timing import spent_on
from posefeed.errors import InputError
from posefeed.formats.boxes import BOX_SUFFIX, write_boxes
from posefeed.formats.calibration import cameras_for
from posefeed.formats.keypoint_csv import read_blocks
from posefeed.jobs.boxes import BoxMaker
from posefeed.jobs.session_prediction import Reading, SessionPrediction, Stage
from posefeed.jobs.tasks import Task
from posefeed.jobs.writing import Companions

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class VideoJob:
    """Called with a task, it writes the task's files. A `detector` first finds the boxes that `model` then sees."""

    model: Stage
    detector: Stage | None
    make_boxes: BoxMaker
    companions: Companions
    reading: Reading
    output_dir: Path
    overwrite: bool

    def __call__(self, task: Task) -> str | None:
        """Returns what was done; None if the predictions were already there."""
        started, outcome = time.perf_counter(), None
        cropping = self.detector and [self.detector.identity, self.make_boxes.smoothing, self.make_boxes.min_confidence]
        with spent_on("storage"):
            tracking = SessionPrediction(self.model, task.shots, self.output_dir, self.reading, cropping)
        self._check(task, tracking)
        with ExitStack() as stack:
            for shot, journal in zip(task.shots, tracking.journals, strict=True):
                stack.enter_context(file_lock(self.output_dir / f".{shot.name}.lock", journal.table))
            if self.overwrite or not tracking.is_finished():
                boxes = self._detect(self.detector, task) if self.detector else [shot.boxes for shot in task.shots]
                provenance = {
                    "detector": self.detector and self.detector.record,
                    "calibration": task.calibration and str(task.calibration.absolute()),
                }
                rate = tracking.run(task.name, boxes, provenance, started)
                tables = ", ".join(str(journal.table) for journal in tracking.journals)
                outcome = f"{len(tracking.frames):,} frames at {rate:.1f} frames/s: {tables}"
            with spent_on("writing"):
                self.companions(task, tracking, self.model.predictor.card)
        return outcome

    def _check(self, task: Task, tracking: SessionPrediction) -> None:
        """What would otherwise be found only after hours of predicting."""
        for shot, video, journal in zip(task.shots, tracking.videos, tracking.journals, strict=True):
            self.model.predictor.card.warn_if_resized(video)
            if shot.boxes and journal.table.resolve() == shot.boxes.resolve():
                raise InputError(f"The predictions would replace the box file {shot.boxes}. Choose another output_dir.")
            if not self.overwrite and (foreign := journal.foreign_files()):
                raise InputError(f"{foreign[0]} is not posefeed's. Choose another output_dir, or give overwrite=true.")
        cameras = cameras_for(task.calibration, [shot.view for shot in task.shots]) if task.calibration else []
        for camera, video in zip(cameras, tracking.videos, strict=False):
            if camera.size != (video.width, video.height):
                log.warning(
                    "%s is %dx%d, but its camera was calibrated at %dx%d.",
                    video.path,
                    video.width,
                    video.height,
                    *camera.size,
                )

    def _detect(self, detector: Stage, task: Task) -> list[Path | None]:
        """Frames that are not predicted get boxes between those of their neighbours."""
        folder, paths = self.output_dir / "boxes", list[Path | None]()
        tracking = SessionPrediction(detector, task.shots, folder / "detector", self.reading)
        if self.overwrite or not tracking.is_finished():
            tracking.run(f"{task.name}, boxes", [None] * len(task.shots), {}, time.perf_counter())
        for shot, video, journal in zip(task.shots, tracking.videos, tracking.journals, strict=True):
            boxes = self.make_boxes.from_blocks(
                (values[:, 0] for _, values in read_blocks([journal.table])), shot.video
            )
            paths.append(path := folder / f"{shot.name}{BOX_SUFFIX}")
            write_boxes(
                path, np.stack([np.interp(range(video.frame_count), tracking.frames, each) for each in boxes.T], axis=1)
            )
        return paths
