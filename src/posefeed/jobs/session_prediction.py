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

from posefeed.core.console import ProgressBar
from posefeed.core.files import describe_file, digest_of, existing_file
from posefeed.core.ownership import OutputFolder
from posefeed.core.timing import STAGES, Stopwatch, spent_on
from posefeed.errors import InputError, PartialError, PosefeedError, describe
from posefeed.formats.baseline import Glimpses, novelty
from posefeed.formats.records import Record, RecordedVideo
from posefeed.formats.thumbnails import ThumbnailFile
from posefeed.formats.tracks import open_tracks
from posefeed.inference.predictor import Predictor
from posefeed.jobs.tables import GrowingTable
from posefeed.jobs.tasks import CameraVideo
from posefeed.jobs.widening import fitted_to, places_in
from posefeed.pipelines.decoders import DecoderName
from posefeed.pipelines.wrapper import Route
from posefeed.tracks import PoseTracks
from posefeed.video.container import BrokenVideoError
from posefeed.video.index import VideoIndex, frame_times, index_intact_part, index_video
from posefeed.video.reader import DamagedFrameError

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Reading:
    """Which `frames` of each video are predicted, and the `decoder` that reads them, as in `Predictor.open_views`."""

    frames: slice
    decoder: DecoderName = "auto"


class SessionPrediction:
    """Predicts the videos of one session into a table each. Making it indexes them, and writes nothing.

    `cropping` is whatever besides the videos' own box files decides the boxes, as JSON values.
    """

    def __init__(
        self,
        predictor: Predictor,
        cameras: Sequence[CameraVideo],
        folder: OutputFolder,
        reading: Reading,
        cropping: Any = None,
        *,
        keep_candidates: bool = False,
    ) -> None:
        self.predictor, self._cameras, self._reading = predictor, cameras, reading
        self._damage: InputError | None = None
        self._files = files = [describe_file(existing_file(each.video, "video")) for each in cameras]
        self.videos = [self._index(each.video) for each in cameras]
        self.frames = frames = range(self.videos[0].frame_count)[reading.frames]
        if not frames:
            raise self._damage or InputError(
                f"{cameras[0].video} has {self.videos[0].frame_count} frames, and start is {reading.frames.start}."
            )
        self._box_digests = [each.boxes and digest_of(existing_file(each.boxes, "box file")) for each in cameras]
        shared = {"model": predictor.identity, "frames": [frames.start, frames[-1], frames.step], "cropping": cropping}
        self._thumbnails: list[ThumbnailFile] = []
        self.tables, candidates = [], len(predictor.keypoint_names) if keep_candidates else 0
        for view, (camera, video) in enumerate(zip(cameras, self.videos, strict=True)):
            seen = slice(None) if predictor.stages.num_views > 1 else slice(view, view + 1)
            identity = shared | {"videos": files[seen], "boxes": self._box_digests[seen]}
            facts: dict[str, Any] = {
                "height": video.height,
                "width": video.width,
                "codec": video.codec,
                "frame_rate": video.frames_per_second,
            }
            record = Record(identity=identity, video=RecordedVideo(path=str(video.path), **files[view], **facts))
            own = folder.keeping_earlier(identity=identity | {"frames": None})  # More frames of the same lose nothing.
            self.tables.append(GrowingTable(own, camera.name, record, frames, candidates=candidates))
            self._thumbnails.append(ThumbnailFile(self.tables[-1].path, identity))

    @property
    def is_finished(self) -> bool:
        """Whether every video's CSV is already there, from this model and these settings."""
        return all(table.is_finished for table in self.tables)

    def run(self, title: str, boxes: Sequence[Path | None], provenance: dict[str, Any], started: float) -> float:
        """Predict the frames that are still missing, finish the tables, and return the frames per second.

        `boxes` has each video's box file or None, and `provenance` further entries for the records. The rate counts
        from `started`, by `time.perf_counter`.
        """
        stopwatch, self._glimpses = Stopwatch(), Glimpses(self.frames, len(self.videos))
        try:
            self._done = kept = min(table.open() for table in self.tables)
            for file in self._thumbnails:
                file.cut_before(self.frames.start + kept * self.frames.step)
            if kept:
                log.info("%s: continuing after %s of %s frames.", title, f"{kept:,}", f"{len(self.frames):,}")
            with ProgressBar(title, len(self.frames), "frames", done=kept) as bar:
                try:
                    route = self._write_good_rows(boxes, bar.advance)
                finally:
                    self._check_inputs_unchanged()
            spent, seconds = stopwatch.read(), time.perf_counter() - started
            rate = (len(self.frames) - kept) / seconds
            timing = {"stage_seconds": {stage: spent[stage] for stage in STAGES}, "seconds": seconds}
            self._finish(boxes, route, provenance | timing | {"frames_per_second": rate})
        except (PosefeedError, OSError) as failure:
            for table in self.tables:
                table.give_up(describe(failure))
            if isinstance(failure, PosefeedError) and (table := self.tables[0]).rows:
                raise PartialError(
                    f"{failure} The {table.rows:,} rows before that are in {table.partial}."
                ) from failure
            raise
        return rate

    def tracks(self, tables: Sequence[GrowingTable]) -> list[PoseTracks]:
        """Open a finished one of the `tables` for each video, which may have moved since the record was written."""
        views = [open_tracks(table.path) for table in tables]
        for tracks, video in zip(views, self.videos, strict=True):
            tracks.video, tracks.skeleton = video.path, self.predictor.card.skeleton
        return views

    def _check_inputs_unchanged(self) -> None:
        for camera, file, digest in zip(self._cameras, self._files, self._box_digests, strict=True):
            is_same_video = describe_file(camera.video) == file
            if not is_same_video or (camera.boxes and digest_of(camera.boxes) != digest):
                changed = camera.boxes if is_same_video else camera.video
                error = f"{changed} changed while it was being read. Predict again once it is complete."
                for table in self.tables:
                    table.give_up(error, keep_rows=False)
                raise InputError(error)

    def _index(self, video: Path) -> VideoIndex:
        try:
            return index_video(video)
        except BrokenVideoError as broken:
            if len(self._cameras) > 1 or self._cameras[0].boxes:  # The other files have the whole video's length.
                raise
            self._damage = broken
            return index_intact_part(video, broken)

    def _write_good_rows(self, boxes: Sequence[Path | None], advance: Callable[[int], None]) -> Route:
        try:
            route = self._write_rows(boxes, self.frames.stop, advance)
        except DamagedFrameError as damage:  # The good frames of the window that held it are not written yet.
            with suppress(InputError):
                self._write_rows(boxes, damage.frame - self.predictor.stages.margin, advance)
            raise self._damage or damage from None
        if self._damage:
            raise self._damage
        return route

    def _write_rows(self, boxes: Sequence[Path | None], stop: int, advance: Callable[[int], None]) -> Route:
        """Start at a window that an unbroken run also has, because a frame's place in its batch affects rounding."""
        length = self.predictor.window_length
        row = max(0, self._done // length - 1) * length
        frames = slice(self.frames[row], max(stop, 0), self.frames.step)
        decoder = "pyav" if self._damage else self._reading.decoder
        loader = self.predictor.open_views(self.videos, boxes, frames=frames, decoder=decoder)
        with closing(self.predictor.windows(loader, self._glimpses)) as windows:
            for views in windows:
                with spent_on("writing"):
                    for table, thumbnails, block in zip(self.tables, self._thumbnails, views, strict=True):
                        thumbnails.append(block)  # These come first, so that no row that outlasts a kill lacks its own.
                        table.append(fitted_to(table.partial, block))
                if (row := row + len(views[0])) > self._done:
                    advance(row - self._done)
                    self._done = row
        return loader.route

    def _finish(self, boxes: Sequence[Path | None], route: Route, provenance: dict[str, Any]) -> None:
        predictor, runtime = self.predictor, self.predictor.loaded.runtime
        inexact = getattr(runtime, "precision", runtime.name)
        views = zip(self._cameras, self.videos, boxes, self.tables, self._glimpses.views, strict=True)
        for camera, video, box_file, table, glimpses in views:
            known = [] if box_file else predictor.card.glimpses  # Those are of whole images.
            table.finish(
                created=datetime.now(UTC).isoformat(timespec="seconds"),
                view=camera.view or None,
                individual=camera.individual,
                individuals=places_in(table.partial),
                unique_parts=predictor.columns.unique_parts,
                skeleton=predictor.card.skeleton,
                frame_rate=_even_frame_rate(video),
                model=predictor.model_file.record,
                model_error=predictor.card.confidence and predictor.card.confidence.error,
                baseline=predictor.card.baseline,
                novelty=novelty(glimpses, known) if known and glimpses else None,
                bbox=box_file and str(box_file.absolute()),
                paths={
                    "device": str(predictor.device),
                    "precision": str(predictor.dtype).removeprefix("torch.") if runtime.is_exact else inexact,
                    "runtime": asdict(predictor.runtime),
                    "pipeline": asdict(route.graph),
                    "decoder": asdict(route.decoders[video.path]),
                },
                **provenance,
            )


def _even_frame_rate(video: VideoIndex) -> float | None:
    """Return the frames per second, if they give each frame's time to a millisecond."""
    times = frame_times(video)
    if times is None or not times[-1] > 0:
        return None
    for rate in (video.frames_per_second, float((len(times) - 1) / times[-1])):
        if np.abs(times - np.arange(len(times)) / rate).max() <= 1e-3:
            return rate
    return None
