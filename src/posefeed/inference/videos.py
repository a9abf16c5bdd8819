"""From a video to its files: the CSV, the record of how it was made, and an overlay if asked for."""

import time
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path

import xxhash

from posefeed import __version__
from posefeed.console import ProgressBar
from posefeed.errors import InputError
from posefeed.files import write_json
from posefeed.formats.keypoint_csv import keypoint_csv
from posefeed.inference.predictor import Predictor
from posefeed.inference.tasks import OVERLAY_SUFFIX, Task
from posefeed.pipelines.decoders import DecoderName
from posefeed.pipelines.graphs import PipelineName
from posefeed.video.index import index_video
from posefeed.viz.overlay import write_overlay

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class VideoSettings:
    output_dir: Path
    pipeline: PipelineName = "auto"
    decoder: DecoderName = "auto"
    overlay: bool = False
    min_confidence: float = 0.3  # Of the points that the overlay draws.


def predict_to_files(predictor: Predictor, model_file: Path, task: Task, settings: VideoSettings) -> str:
    """Write the task's files, and return a line that sums them up."""
    table = settings.output_dir / f"{task.name}.csv"
    if task.boxes and table.resolve() == task.boxes.resolve():
        raise InputError(f"The predictions would replace the box file {task.boxes}. Choose another output_dir.")
    started = time.perf_counter()
    video = index_video(task.video)
    loader = predictor.open_video(task.video, task.boxes, pipeline=settings.pipeline, decoder=settings.decoder)
    with (
        keypoint_csv(table, predictor.keypoint_names) as write,
        ProgressBar(task.name, video.frame_count, "frames") as bar,
    ):
        for frames, poses in predictor.stream(loader):
            write(frames, poses.table())
            bar.advance(len(frames))
    seconds = time.perf_counter() - started

    record = {
        "format_version": FORMAT_VERSION,
        "posefeed": __version__,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "video": {
            "path": str(task.video.absolute()),
            "bytes": task.video.stat().st_size,
            "height": video.height,
            "width": video.width,
            "codec": video.codec,
        },
        "model": {"path": str(model_file.absolute()), "xxh3": xxhash.xxh3_128_hexdigest(model_file.read_bytes())},
        "bbox": task.boxes and str(task.boxes.absolute()),
        "paths": {
            "device": str(predictor.device),
            "precision": str(predictor.dtype).removeprefix("torch."),
            "pipeline": asdict(loader.route.graph),
            "decoder": asdict(loader.route.decoders[video.path]),
        },
        "frames": video.frame_count,
        "seconds": seconds,
        "frames_per_second": video.frame_count / seconds,
    }
    write_json(settings.output_dir / f"{task.name}.json", record)
    summary = f"{video.frame_count:,} frames at {video.frame_count / seconds:.1f} frames/s: {table}"
    if settings.overlay:
        overlay = settings.output_dir / f"{task.name}{OVERLAY_SUFFIX}"
        write_overlay(overlay, video, table, predictor.card.skeleton, settings.min_confidence)
        summary += f", {overlay}"
    return summary
