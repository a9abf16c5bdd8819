"""What the log says before a run and after it."""

import logging
from collections.abc import Iterable
from typing import Any

from posefeed.core.timing import where_it_went
from posefeed.data.loader import LoaderSettings
from posefeed.data.views import bad_camera_message
from posefeed.losses.weighted import WeightedLoss, first_video_step
from posefeed.runs.folder import RunResult
from posefeed.training.callbacks import TIME_LIMIT
from posefeed.training.run import TrainingRun

log = logging.getLogger(__name__)

_REMEDIES = {
    "storage": "cache=ram, or cache.dir on a local disk, reads faster",
    "decoding": "a lighter augment, or fewer unlabelled.frames, prepares batches faster",
    "model": "a lower image_side, or more GPUs with trainer=ddp, trains faster",
    "writing": "a higher trainer.val_check_interval saves less often",
}


def log_plan(run: TrainingRun, losses: Iterable[WeightedLoss]) -> None:
    """Log how long `run` will train with these `losses`, on what, and through which paths."""
    data, settings, ranks = run.data, run.settings, run.ranks
    loader, frames = data.loaders["train"], len(data.splits.train)
    why = "" if settings.max_steps else f", the default for {frames} frames (trainer.max_steps sets it)"
    each = f" on each of {ranks.count} ranks" if ranks.count > 1 else ""
    per_step = loader.batch_size * settings.accumulate_grad_batches
    log.info("Training for %d steps of %d frames%s%s.", run.steps, per_step, each, why)
    if settings.devices == "auto" and ranks.count == 1:
        log.warning("trainer=ddp has found one device. On a CPU, trainer.devices=N starts N ranks.")
    if data.unlabelled:
        log.info(
            "From step %d, each also takes a window from %s frames of unlabelled video, in %d session(s).",
            first_video_step(losses, run.steps),
            f"{data.unlabelled.prepared.frame_count:,}",
            len(data.unlabelled.session_names),
        )
    log.info("Device %s, pipeline %s, cache %s.", data.device, loader.graph, loader.frames.read_path)
    if loader.flip_pairs:
        log.info("Flips swap %s.", ", ".join(f"{a} and {b}" for a, b in loader.flip_pairs))
    if data.device.type == "cuda" and loader.batch_size == LoaderSettings.batch_size:
        log.info("The default recipe is sized for a CPU. On this GPU, experiment=gpu trains a larger model for longer.")


def log_result(result: RunResult) -> None:
    """Log the errors in `result`, and where the time went."""
    metrics = result.metrics
    if reason := metrics["stopped_by"]:
        more = " resume=true continues from there." if reason == TIME_LIMIT else ""
        log.info("Stopped at step %d by %s.%s", metrics["steps"], reason, more)
    for split, title in (("val", "Validation"), ("test", "Test")):
        if metrics[split]:
            _log_errors(title, metrics[split])
    log.info("Trained for %.0f s. The model, metrics.json and plots are in %s", metrics["train_seconds"], result.dir)
    log.info("%s", where_it_went(metrics["seconds"], _REMEDIES))


def _log_errors(title: str, errors: dict[str, Any]) -> None:
    if "missed_animals" in errors:
        log.info("%s animals: %d missed and %d false.", title, errors["missed_animals"], errors["false_animals"])
    if not errors["points"]:
        return
    log.info("%s error: mean %.2f px, median %.2f px.", title, errors["pixel_error_mean"], errors["pixel_error_median"])
    if views := [
        f"{view} {each['pixel_error_mean']:.2f}" for view, each in errors.get("views", {}).items() if each["points"]
    ]:
        log.info("  Mean by view: %s px.", ", ".join(views))
    if (median := errors.get("reprojection_error_median")) is not None:
        log.info(
            "  Median reprojection error: %.2f px; the labels' own is %.2f px.",
            median,
            errors["reprojection_error_median_of_labels"],
        )
    for path, camera in errors.get("disagreeing_cameras", {}).items():
        log.warning("%s", bad_camera_message(path, camera))
