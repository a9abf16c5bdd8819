"""From a task to its files: each video's CSV and record, and boxes, diagnostics, overlays and 3D as asked for."""

import logging
import time
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import xxhash

from posefeed import __version__
from posefeed.console import ProgressBar
from posefeed.errors import InputError
from posefeed.files import write_json
from posefeed.formats.boxes import BOX_SUFFIX, write_boxes
from posefeed.formats.calibration import cameras_for
from posefeed.formats.keypoint_csv import keypoint_csv
from posefeed.inference.boxes import BoxMaker
from posefeed.inference.diagnostics import diagnostic_files
from posefeed.inference.predictor import Poses, Predictor
from posefeed.inference.tasks import OVERLAY_SUFFIX, Shot, Task
from posefeed.inference.three_d import Triangulator
from posefeed.pipelines.decoders import DecoderName
from posefeed.pipelines.graphs import PipelineName
from posefeed.pipelines.wrapper import LitDaliWrapper, Route
from posefeed.video.index import index_video
from posefeed.viz.overlay import write_overlay

log = logging.getLogger(__name__)

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Stage:
    """A predictor, and the file that it came from."""

    predictor: Predictor
    file: Path

    @cached_property
    def record(self) -> dict[str, str]:
        return {"path": str(self.file.absolute()), "xxh3": xxhash.xxh3_128_hexdigest(self.file.read_bytes())}


@dataclass(frozen=True, kw_only=True)
class VideoJob:
    """Called with a task, it writes the task's files. A `detector` first finds the boxes that `model` then sees."""

    model: Stage
    detector: Stage | None
    make_boxes: BoxMaker
    triangulate: Triangulator
    output_dir: Path
    pipeline: PipelineName
    decoder: DecoderName
    overlay: bool
    min_confidence: float  # Of the points that the overlay draws.
    frames_to_label: int  # 0 writes no diagnostics.

    def __call__(self, task: Task) -> None:
        started = time.perf_counter()
        self._check(task)
        shots = self._detect(self.detector.predictor, task) if self.detector else task.shots
        route = self._predict(task.name, shots)
        seconds = time.perf_counter() - started

        skeleton = self.model.predictor.card.skeleton
        for shot in shots:
            video, table = index_video(shot.video), self._table(shot)
            write_json(self.output_dir / f"{shot.name}.json", self._record(task, shot, route, seconds))
            log.info("%s frames at %.1f frames/s: %s", f"{video.frame_count:,}", video.frame_count / seconds, table)
            if self.overlay:
                overlay = self.output_dir / f"{shot.name}{OVERLAY_SUFFIX}"
                write_overlay(overlay, video, table, skeleton, self.min_confidence)
                log.info("Drew %s", overlay)
        if task.calibration:
            tables, output = {shot.view: self._table(shot) for shot in shots}, self.output_dir / task.name
            rate = index_video(shots[0].video).frames_per_second if self.overlay else None
            log.info("%s", self.triangulate(tables, task.calibration, output, draw_at=rate, skeleton=skeleton))

    def _table(self, shot: Shot) -> Path:
        return self.output_dir / f"{shot.name}.csv"

    def _check(self, task: Task) -> None:
        """What would otherwise be found only after hours of predicting."""
        for shot in task.shots:
            self.model.predictor.card.warn_if_resized(index_video(shot.video))
            if shot.boxes and self._table(shot).resolve() == shot.boxes.resolve():
                raise InputError(f"The predictions would replace the box file {shot.boxes}. Choose another output_dir.")
        cameras = cameras_for(task.calibration, [shot.view for shot in task.shots]) if task.calibration else []
        for camera, video in zip(cameras, (index_video(shot.video) for shot in task.shots), strict=False):
            if camera.size != (video.width, video.height):
                log.warning(
                    "%s is %dx%d, but its camera was calibrated at %dx%d.",
                    video.path,
                    video.width,
                    video.height,
                    *camera.size,
                )

    def _open(self, predictor: Predictor, shots: list[Shot]) -> LitDaliWrapper:
        videos, boxes = [shot.video for shot in shots], [shot.boxes for shot in shots]
        return predictor.open_views(videos, boxes, pipeline=self.pipeline, decoder=self.decoder)

    def _detect(self, detector: Predictor, task: Task) -> list[Shot]:
        parts = []
        with ProgressBar(f"{task.name}, boxes", index_video(task.shots[0].video).frame_count, "frames") as bar:
            for frames, poses in detector.stream(self._open(detector, task.shots)):
                parts.append(poses)
                bar.advance(len(frames))
        poses, shots = Poses.concatenate(parts), []
        for view, shot in enumerate(task.shots):
            path = self.output_dir / "boxes" / f"{shot.name}{BOX_SUFFIX}"
            write_boxes(path, self.make_boxes(poses.keypoints[:, view], poses.confidence[:, view], shot.video))
            shots.append(replace(shot, boxes=path))
        return shots

    def _predict(self, title: str, shots: list[Shot]) -> Route:
        predictor = self.model.predictor
        names, priors, loader = predictor.keypoint_names, predictor.card.priors, self._open(predictor, shots)
        with ExitStack() as stack:
            tables = [stack.enter_context(keypoint_csv(self._table(shot), names)) for shot in shots]
            diagnose = None
            if priors and self.frames_to_label:
                files = diagnostic_files(self.output_dir / "diagnostics", shots, names, priors, self.frames_to_label)
                diagnose = stack.enter_context(files)
            bar = stack.enter_context(ProgressBar(title, index_video(shots[0].video).frame_count, "frames"))
            for frames, poses in predictor.stream(loader):
                for view, write in enumerate(tables):
                    write(frames, poses.view(view).table())
                if diagnose:
                    diagnose(frames, poses)
                bar.advance(len(frames))
        return loader.route

    def _record(self, task: Task, shot: Shot, route: Route, seconds: float) -> dict[str, Any]:
        video, predictor = index_video(shot.video), self.model.predictor
        return {
            "format_version": FORMAT_VERSION,
            "posefeed": __version__,
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "video": {
                "path": str(video.path),
                "bytes": video.path.stat().st_size,
                "height": video.height,
                "width": video.width,
                "codec": video.codec,
            },
            "view": shot.view or None,
            "model": self.model.record,
            "detector": self.detector and self.detector.record,
            "bbox": shot.boxes and str(shot.boxes.absolute()),
            "calibration": task.calibration and str(task.calibration.absolute()),
            "paths": {
                "device": str(predictor.device),
                "precision": str(predictor.dtype).removeprefix("torch."),
                "pipeline": asdict(route.graph),
                "decoder": asdict(route.decoders[video.path]),
            },
            "frames": video.frame_count,
            "seconds": seconds,
            "frames_per_second": video.frame_count / seconds,
        }
