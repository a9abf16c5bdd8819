"""One model over one session's videos, into a CSV and a record for each, carrying on where an earlier try stopped."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from posefeed import __version__
from posefeed.core.console import ProgressBar
from posefeed.core.files import describe_file, digest_of, existing_file
from posefeed.core.timing import STAGES, Stopwatch, spent_on
from posefeed.errors import InputError, PosefeedError, describe
from posefeed.inference.predictor import Predictor
from posefeed.jobs.resumable_csv import ResumableCsv
from posefeed.jobs.tasks import CameraVideo
from posefeed.pipelines.decoders import DecoderName
from posefeed.pipelines.graphs import PipelineName
from posefeed.pipelines.wrapper import Route
from posefeed.video.index import VideoIndex, index_intact_part, index_video
from posefeed.video.integrity import BrokenVideoError
from posefeed.video.reader import DamagedFrameError

log = logging.getLogger(__name__)


class PartialError(InputError):
    """A video broke midway, and its good rows are kept."""


@dataclass(frozen=True)
class Stage:
    """A predictor, and the file that it came from."""

    predictor: Predictor
    file: Path

    @cached_property
    def record(self) -> dict[str, str]:
        return {"path": str(self.file.absolute()), "xxh3": digest_of(self.file)}

    @property
    def identity(self) -> dict[str, Any]:
        """The float runtimes, devices and batch sizes differ by rounding alone, so one may continue another's work."""
        return {"xxh3": self.record["xxh3"], "int8": self.predictor.runtime.name == "int8"}


@dataclass(frozen=True, kw_only=True)
class Reading:
    frames: slice
    pipeline: PipelineName
    decoder: DecoderName


class SessionPrediction:
    """`cropping` is whatever, besides the shots' own box files, decides the boxes."""

    def __init__(
        self, stage: Stage, shots: Sequence[CameraVideo], folder: Path, reading: Reading, cropping: Any = None
    ) -> None:
        self._stage, self._shots, self._reading = stage, shots, reading
        self._damage: InputError | None = None
        self.videos = [self._index(shot.video) for shot in shots]
        self.frames = range(self.videos[0].frame_count)[reading.frames]
        if not self.frames:
            raise self._damage or InputError(
                f"{shots[0].video} has {self.videos[0].frame_count} frames, and start is {reading.frames.start}."
            )
        files = [describe_file(shot.video) for shot in shots]
        boxes = [shot.boxes and digest_of(existing_file(shot.boxes, "box file")) for shot in shots]
        shared = {
            "model": stage.identity,
            "frames": [self.frames.start, self.frames[-1], self.frames.step],
            "cropping": cropping,
        }
        self.journals = []
        for view, (shot, video) in enumerate(zip(shots, self.videos, strict=True)):
            seen = slice(None) if stage.predictor.stages.num_views > 1 else slice(view, view + 1)
            facts = {
                "path": str(video.path),
                **files[view],
                "height": video.height,
                "width": video.width,
                "codec": video.codec,
            }
            self.journals.append(
                ResumableCsv(folder, shot.name, facts, shared | {"videos": files[seen], "boxes": boxes[seen]})
            )

    def is_finished(self) -> bool:
        finished = all(journal.is_finished() for journal in self.journals)
        for journal in self.journals if finished else ():
            journal.forget_progress()
        return finished

    def run(self, title: str, boxes: Sequence[Path | None], provenance: dict[str, Any], started: float) -> float:
        """Returns the frames per second since `started`."""
        error, stopwatch = None, Stopwatch()
        try:
            for journal in self.journals:
                journal.open(self._stage.predictor.keypoint_names, self.frames)
            done = min(journal.rows for journal in self.journals)
            if done:
                log.info("%s: continuing after %s of %s frames.", title, f"{done:,}", f"{len(self.frames):,}")
            with ProgressBar(title, len(self.frames), "frames", done=done) as bar:
                route = self._write_good_rows(boxes, bar.advance)
            spent = stopwatch.read()
            provenance = provenance | {"stage_seconds": {stage: spent[stage] for stage in STAGES}}
            return self._finish(boxes, provenance, route, len(self.frames) - done, time.perf_counter() - started)
        except (PosefeedError, OSError) as failure:
            error = describe(failure)
            if isinstance(failure, PosefeedError) and (rows := self.journals[0].rows):
                raise PartialError(
                    f"{error} The {rows:,} rows before that are in {self.journals[0].partial_table}."
                ) from failure
            raise
        finally:
            for journal in self.journals:
                journal.close(error)

    def _index(self, video: Path) -> VideoIndex:
        try:
            return index_video(video)
        except BrokenVideoError as broken:
            if len(self._shots) > 1 or self._shots[0].boxes:  # The other files have the whole video's length.
                raise
            self._damage = broken
            return index_intact_part(video, broken)

    def _write_good_rows(self, boxes: Sequence[Path | None], advance: Callable[[int], None]) -> Route:
        try:
            route = self._write_rows(boxes, self.frames.stop, advance)
        except DamagedFrameError as damage:  # The good frames of the window that held it are not written yet.
            with suppress(InputError):
                self._write_rows(boxes, damage.frame - self._stage.predictor.stages.margin, advance)
            raise self._damage or damage from None
        if self._damage:
            raise self._damage
        return route

    def _write_rows(self, boxes: Sequence[Path | None], stop: int, advance: Callable[[int], None]) -> Route:
        """Rounding can depend on a frame's place in its batch, so this starts at a window that an unbroken run has."""
        predictor, reading = self._stage.predictor, self._reading
        length, done = predictor.window_length, min(journal.rows for journal in self.journals)
        row = max(0, done // length - 1) * length
        frames = slice(self.frames[row], max(stop, 0), self.frames.step)
        decoder = "pyav" if self._damage else reading.decoder
        loader = predictor.open_views(self.videos, boxes, frames=frames, pipeline=reading.pipeline, decoder=decoder)
        with closing(predictor.stream(loader)) as windows:
            for numbers, poses in windows:
                with spent_on("writing"):
                    for view, journal in enumerate(self.journals):
                        journal.write(numbers[journal.rows - row :], poses.view(view).table()[journal.rows - row :])
                row += len(numbers)
                if row > done:
                    advance(row - done)
                    done = row
        return loader.route

    def _finish(
        self, boxes: Sequence[Path | None], provenance: dict[str, Any], route: Route, predicted: int, seconds: float
    ) -> float:
        predictor = self._stage.predictor
        for shot, video, box_file, journal in zip(self._shots, self.videos, boxes, self.journals, strict=True):
            paths = {
                "device": str(predictor.device),
                "precision": "int8"
                if predictor.runtime.name == "int8"
                else str(predictor.dtype).removeprefix("torch."),
                "runtime": asdict(predictor.runtime),
                "pipeline": asdict(route.graph),
                "decoder": asdict(route.decoders[video.path]),
            }
            journal.finish(
                {
                    "posefeed": __version__,
                    "created": datetime.now(UTC).isoformat(timespec="seconds"),
                    "view": shot.view or None,
                    "model": self._stage.record,
                    "bbox": box_file and str(box_file.absolute()),
                    **provenance,
                    "paths": paths,
                    "frames": len(self.frames),
                    "seconds": seconds,
                    "frames_per_second": predicted / seconds,
                }
            )
        for journal in self.journals:
            journal.forget_progress()
        return predicted / seconds
