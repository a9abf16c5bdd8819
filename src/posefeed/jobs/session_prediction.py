"""One model over one session's videos, into a CSV and a record for each, carrying on where an earlier try stopped."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from posefeed import __version__
from posefeed.core.console import ProgressBar
from posefeed.core.files import describe_file, digest_of, existing_file
from posefeed.core.timing import STAGES, Stopwatch, spent_on
from posefeed.errors import InputError, PartialError, PosefeedError, describe
from posefeed.formats.candidates import CandidatesFile
from posefeed.inference.predictor import Predictor
from posefeed.jobs.resumable_csv import ResumableCsv
from posefeed.jobs.tasks import CameraVideo
from posefeed.pipelines.decoders import DecoderName
from posefeed.pipelines.graphs import describe_own_pipeline
from posefeed.pipelines.wrapper import Route
from posefeed.video.index import VideoIndex, frame_times, index_intact_part, index_video
from posefeed.video.integrity import BrokenVideoError
from posefeed.video.reader import DamagedFrameError

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How videos are read.

    Attributes:
        frames: Which frames are predicted.
        decoder: `"native"` is DALI's reader. `"auto"` uses that on a GPU, wherever it agrees with `"pyav"`.
    """

    frames: slice
    decoder: DecoderName = "auto"


def identity_of(predictor: Predictor) -> dict[str, Any]:
    """Return what decides the rows of `predictor`. Float runtimes, devices and batch sizes differ only by rounding."""
    identity = {"xxh3": predictor.model_file.digest, "int8": predictor.runtime.name == "int8", **predictor.settings}
    own_pipeline = describe_own_pipeline(predictor.pipeline)
    return identity | {"pipeline": own_pipeline} if own_pipeline else identity


class SessionPrediction:
    """Predicts the videos of one session into a CSV each. Making it indexes them, and writes nothing.

    Args:
        predictor: A model that was loaded from a file.
        shots: The video of each camera.
        folder: Where the CSVs go.
        reading: Which frames are read, and how.
        cropping: Whatever besides the videos' own box files decides the boxes, as JSON values.
        keep_candidates: Whether each point's candidates are saved too.

    Attributes:
        videos: The index of each video.
        frames: The numbers of the frames to predict.
        csvs: The CSV of each video.
    """

    def __init__(
        self,
        predictor: Predictor,
        shots: Sequence[CameraVideo],
        folder: Path,
        reading: Reading,
        cropping: Any = None,
        *,
        keep_candidates: bool = False,
    ) -> None:
        self.predictor, self._shots, self._reading = predictor, shots, reading
        self._damage: InputError | None = None
        self._files = files = [describe_file(existing_file(shot.video, "video")) for shot in shots]
        self.videos = [self._index(shot.video) for shot in shots]
        self.frames = range(self.videos[0].frame_count)[reading.frames]
        if not self.frames:
            raise self._damage or InputError(
                f"{shots[0].video} has {self.videos[0].frame_count} frames, and start is {reading.frames.start}."
            )
        self._box_digests = boxes = [shot.boxes and digest_of(existing_file(shot.boxes, "box file")) for shot in shots]
        shared = {
            "model": identity_of(predictor),
            "frames": [self.frames.start, self.frames[-1], self.frames.step],
            "cropping": cropping,
        }
        self.csvs = []
        for view, (shot, video) in enumerate(zip(shots, self.videos, strict=True)):
            seen = slice(None) if predictor.stages.num_views > 1 else slice(view, view + 1)
            facts = {
                "path": str(video.path),
                **files[view],
                "height": video.height,
                "width": video.width,
                "codec": video.codec,
                "frame_rate": video.frames_per_second,
            }
            self.csvs.append(
                ResumableCsv(folder, shot.name, facts, shared | {"videos": files[seen], "boxes": boxes[seen]})
            )
        sizes = len(self.frames), len(predictor.keypoint_names)
        self._candidates = [CandidatesFile(csv.table, csv.identity, *sizes) for csv in self.csvs if keep_candidates]

    def lacks_candidates(self) -> bool:
        """Return whether candidates are wanted, and are not all there."""
        return not all(file.is_finished() for file in self._candidates)

    def add_candidates(self, title: str, boxes: Sequence[Path | None]) -> None:
        """Predict again for the candidates, and leave the finished CSVs alone. `title` and `boxes` are as in `run`."""
        log.info("%s: predicting again, for the candidates that were not kept. The CSV stays as it is.", title)
        for file in self._candidates:
            file.open(keep=len(self.frames))
        with ProgressBar(title, len(self.frames), "frames", done=self._rows_done([])) as bar:
            self._write_rows([], boxes, self.frames.stop, bar.advance)

    def is_finished(self) -> bool:
        """Return whether every video's CSV is already there, from this model and these settings."""
        finished = all(csv.is_finished() for csv in self.csvs)
        for csv in self.csvs if finished else ():
            csv.forget_progress()
        return finished

    def run(self, title: str, boxes: Sequence[Path | None], provenance: dict[str, Any], started: float) -> float:
        """Predict the frames that are still missing, finish the CSVs, and return the frames per second.

        Args:
            title: The name on the progress bar.
            boxes: The box file of each video, or None for whole frames.
            provenance: Further entries for the records.
            started: When the work on this session began, by `time.perf_counter`.
        """
        error, stopwatch = None, Stopwatch()
        try:
            for csv in self.csvs:
                csv.open(self.predictor.columns, self.frames)
            for file, csv in zip(self._candidates, self.csvs, strict=False):
                file.open(keep=csv.rows)
            done = self._rows_done(self.csvs)
            if done:
                log.info("%s: continuing after %s of %s frames.", title, f"{done:,}", f"{len(self.frames):,}")
            with ProgressBar(title, len(self.frames), "frames", done=done) as bar:
                try:
                    route = self._write_good_rows(boxes, bar.advance)
                finally:
                    self._check_inputs_unchanged()
            spent = stopwatch.read()
            provenance = provenance | {"stage_seconds": {stage: spent[stage] for stage in STAGES}}
            return self._finish(boxes, provenance, route, len(self.frames) - done, time.perf_counter() - started)
        except (PosefeedError, OSError) as failure:
            error = describe(failure)
            if isinstance(failure, PosefeedError) and (rows := self.csvs[0].rows):
                raise PartialError(
                    f"{error} The {rows:,} rows before that are in {self.csvs[0].partial_table}."
                ) from failure
            raise
        finally:
            for csv in self.csvs:
                csv.close(error)

    def _check_inputs_unchanged(self) -> None:
        for shot, file, digest in zip(self._shots, self._files, self._box_digests, strict=True):
            is_same_video = describe_file(shot.video) == file
            if not is_same_video or (shot.boxes and digest_of(shot.boxes) != digest):
                for csv in self.csvs:
                    csv.discard()
                changed = shot.boxes if is_same_video else shot.video
                raise InputError(f"{changed} changed while it was being read. Predict again once it is complete.")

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
            route = self._write_rows(self.csvs, boxes, self.frames.stop, advance)
        except DamagedFrameError as damage:  # The good frames of the window that held it are not written yet.
            with suppress(InputError):
                self._write_rows(self.csvs, boxes, damage.frame - self.predictor.stages.margin, advance)
            raise self._damage or damage from None
        if self._damage:
            raise self._damage
        return route

    def _rows_done(self, csvs: Sequence[ResumableCsv]) -> int:
        return min([csv.rows for csv in csvs] + [file.rows for file in self._candidates])

    def _write_rows(
        self, csvs: Sequence[ResumableCsv], boxes: Sequence[Path | None], stop: int, advance: Callable[[int], None]
    ) -> Route:
        """Start at a window that an unbroken run also has, because a frame's place in its batch affects rounding."""
        predictor, reading = self.predictor, self._reading
        length, done = predictor.window_length, self._rows_done(csvs)
        row = max(0, done // length - 1) * length
        frames = slice(self.frames[row], max(stop, 0), self.frames.step)
        decoder = "pyav" if self._damage else reading.decoder
        loader = predictor.open_views(self.videos, boxes, frames=frames, decoder=decoder)
        with closing(predictor.stream(loader)) as windows:
            for numbers, poses in windows:
                with spent_on("writing"):
                    for view, csv in enumerate(csvs):
                        csv.write(numbers[csv.rows - row :], poses.view(view).table()[csv.rows - row :])
                    for view, file in enumerate(self._candidates):
                        assert poses.candidates is not None
                        file.write(poses.candidates[file.rows - row :, view])
                row += len(numbers)
                if row > done:
                    advance(row - done)
                    done = row
        return loader.route

    def _finish(
        self, boxes: Sequence[Path | None], provenance: dict[str, Any], route: Route, predicted: int, seconds: float
    ) -> float:
        predictor = self.predictor
        for shot, video, box_file, csv in zip(self._shots, self.videos, boxes, self.csvs, strict=True):
            paths = {
                "device": str(predictor.device),
                "precision": "int8"
                if predictor.runtime.name == "int8"
                else str(predictor.dtype).removeprefix("torch."),
                "runtime": asdict(predictor.runtime),
                "pipeline": asdict(route.graph),
                "decoder": asdict(route.decoders[video.path]),
            }
            csv.finish(
                {
                    "posefeed": __version__,
                    "created": datetime.now(UTC).isoformat(timespec="seconds"),
                    "view": shot.view or None,
                    "individual": shot.individual,
                    "individuals": predictor.columns.individuals,
                    "unique_parts": predictor.columns.unique_parts,
                    "skeleton": predictor.card.skeleton,
                    "frame_rate": _even_frame_rate(video),
                    "model": predictor.model_file.record,
                    "model_error": predictor.card.confidence and predictor.card.confidence.error,
                    "bbox": box_file and str(box_file.absolute()),
                    **provenance,
                    "paths": paths,
                    "frames": len(self.frames),
                    "seconds": seconds,
                    "frames_per_second": predicted / seconds,
                }
            )
        for csv in self.csvs:
            csv.forget_progress()
        return predicted / seconds


def _even_frame_rate(video: VideoIndex) -> float | None:
    """Return the frames per second, if they give each frame's time to a millisecond."""
    times = frame_times(video)
    if times is None or not times[-1] > 0:
        return None
    for rate in (video.frames_per_second, float((len(times) - 1) / times[-1])):
        if np.abs(times - np.arange(len(times)) / rate).max() <= 1e-3:
            return rate
    return None
