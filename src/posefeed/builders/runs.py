"""From the config to a run in its folder, and what the log says before and after it."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from posefeed.builders.schema import TrainConfig
from posefeed.builders.train_components import TrainComponents, stored_settings
from posefeed.builders.training import Parts
from posefeed.core.components import flattened
from posefeed.core.timing import where_it_went
from posefeed.errors import InputError
from posefeed.formats.rigs import bad_camera_message
from posefeed.geometry.boxes import BoxRule
from posefeed.inference.predictor import Predictor
from posefeed.losses.weighted import WeightedLoss, first_video_step
from posefeed.models.building import check_matches_card
from posefeed.models.card import ModelCard
from posefeed.models.forward import staged
from posefeed.report.advice import RunVerdict
from posefeed.report.page import FILE_NAME, write_page
from posefeed.report.runs import describe_run
from posefeed.runs.folder import RunResult, checkpoint_to_resume, lock_run_folder, stored_config
from posefeed.training.callbacks import TIME_LIMIT
from posefeed.training.run import TrainingRun

log = logging.getLogger(__name__)

_REMEDIES = {
    "storage": "cache=ram, or cache.dir on a local disk, reads faster",
    "decoding": "a lighter augment, or fewer unlabelled.frames, prepares batches faster",
    "model": "a lower image_side, or more GPUs with trainer=ddp, trains faster",
    "writing": "a higher trainer.val_check_interval saves less often",
}


@contextmanager
def open_run(parts: Parts, make: TrainComponents) -> Iterator[TrainingRun]:
    """Lock the run folder, and yield the run that trains `parts` as `make` says. Afterwards, log its errors."""
    config, ranks = make.config, make.ranks
    values: dict[str, Any] = config.model_dump(mode="json") | {"image_size": list(parts.card.image_size)}
    values["trainer"]["max_steps"] = make.settings.steps_for(len(parts.data.splits.train))
    values["dataset"]["split"] = parts.dataset.splits.kind
    if parts.card.detection:
        values["detection"] |= _derived(parts.card)
    check_matches_card(parts.model, parts.card)
    with ExitStack() as stack:
        with ranks.first_goes_first():
            if ranks.is_first:
                stack.enter_context(lock_run_folder(config.run_dir))
            # This is asked again, because another process may have trained here while this one read the dataset.
            checkpoint = checkpoint_to_resume(config.run_dir, config.run_id, resume=config.resume)
        run = TrainingRun(
            config.run_dir,
            parts.data,
            parts.card,
            make.settings,
            rig=parts.dataset.project.rig,
            ranks=ranks,
            resume_settings=resume_settings(config, parts.card),
            callbacks=make.callbacks(),
            checkpoint=checkpoint,
            config=values,
            started=make.started,
            calibrates=config.calibrate_confidence,
            compiles=config.precompile,
            tries_precisions=config.prefer_int8 is None,
            rival=parts.dataset.rival,
        )
        if was_finished := run.is_finished:
            log.info("%s had already finished.", run.dir)
        else:
            log_plan(run, parts.losses.values())
        _warn_of_ignored(config, parts)
        with run:
            yield run
    if ranks.is_first and "val" in run.result.metrics:
        if config.precompile and make.device.type == "cpu":
            Predictor.load(run.dir, device=make.device, pipeline=parts.data.pipeline).prepare()
        log_result(run.result)
        was_cut_short = stored_config(run.dir).get("report") and not (run.dir / FILE_NAME).exists()
        if config.report and (was_cut_short or not was_finished):
            _write_report(run.dir)


def _write_report(run_dir: Path) -> None:
    """A page that cannot be written is no reason for a finished run to fail."""
    try:
        write_page(run_dir / FILE_NAME, "run", describe_run(run_dir) | {"folder": run_dir.resolve()})
        log.info("To see how good the model is, open %s", run_dir / FILE_NAME)
    except (InputError, OSError) as error:
        log.warning("There is no report: %s", error)


def as_begun(config: TrainConfig) -> TrainConfig:
    """Return `config`, with those settings of the run that it resumes whose defaults have since changed."""
    stored, dataset = stored_settings(config), config.dataset
    if not stored:
        return config
    dataset = dataset.model_copy(update={"find_added_keypoints": stored["search for added keypoints"]})
    dataset = dataset.model_copy(update={"careful_split": stored["careful split"]})
    if dataset.empty_frames == "auto":
        dataset = dataset.model_copy(update={"empty_frames": stored["meaning of an empty frame"]})
    if stored["split method"] == "shuffle":
        dataset = dataset.model_copy(update={"split_method": "shuffle"})
    if stored["meaning of an empty label"] == "unknown" and dataset.blank == "auto":
        dataset = dataset.model_copy(update={"blank": "unknown"})
    if config.distillation and "max_error_rise" not in (stored_config(config.run_dir).get("distillation") or {}):
        config = config.model_copy(
            update={"distillation": config.distillation.model_copy(update={"max_error_rise": None})}
        )
    return config.model_copy(update={"dataset": dataset, "freeze_after_init": stored["freezing after init_from"]})


def resume_settings(config: TrainConfig, card: ModelCard) -> dict[str, Any]:
    """Return the settings in `config` and `card` that decide what is learnt. Checkpoints store them by these names.

    The rest, such as the device and the number of steps, may change when a run is resumed.
    """
    nodes = {"seed", "augment", "losses", "optimizer", "scheduler", "boxes", "priors"}
    values = config.model_dump(mode="json", include=nodes) | {"model": card.architecture}
    values["unlabelled"] = {key: config.unlabelled.get(key) for key in ("frames", "augment")}
    values["loader"] = {key: config.loader.get(key) for key in ("batch_size", "shuffle", "drop_last")}
    values["dataset"] = config.dataset.model_dump(mode="json", include={"crop", "jitter", "context", "flip_pairs"})
    values["trainer"] = {
        "accumulate_grad_batches": config.trainer.get("accumulate_grad_batches", 1),
        "overfit_batches": config.trainer.get("overfit_batches", 0),
    }
    lightning = config.trainer.get("lightning", {}) | config.trainer
    values["gradient clipping"] = [lightning.get(key) for key in ("gradient_clip_val", "gradient_clip_algorithm")]
    values["split method"], values["freezing after init_from"] = config.dataset.split_method, config.freeze_after_init
    values["meaning of an empty label"] = str(config.dataset.blank)
    values["search for added keypoints"] = config.dataset.find_added_keypoints
    values["meaning of an empty frame"] = config.dataset.empty_frames
    values["careful split"] = config.dataset.careful_split
    values["use of init_from"] = config.init_from is not None
    values["cropping"] = card.box_rule is not None
    whole = {"image_size": list(card.image_size), "list of losses": list(config.losses), "own pipeline": card.pipeline}
    if config.detection:
        values["detection"] = config.detection.model_dump(exclude=set(_derived(card)))
        whole["anchor, crop side and scale"] = list(_derived(card).values())
    return whole | flattened(values)


def _derived(card: ModelCard) -> dict[str, Any]:
    """Return the keys of `detection` that follow from the training labels, unless they are given."""
    return {key: getattr(card.detection, key) for key in ("anchor", "crop_side", "scale")}


def _warn_of_ignored(config: TrainConfig, parts: Parts) -> None:
    uses_video = parts.data.unlabelled or config.distillation
    if (config.unlabelled.get("input") or config.unlabelled.get("sessions")) and not uses_video:
        log.warning("unlabelled is ignored without experiment=distil or losses=semi_supervised.")
    if config.teacher and not config.distillation:
        log.warning("teacher is ignored without experiment=distil.")
    if config.dataset.context != "auto" and not staged(parts.model).margin:
        log.warning("dataset.context is ignored without model=context.")
    if BoxRule(**config.boxes.rule()) != BoxRule() and config.dataset.crop != "keypoints":
        log.warning("boxes is ignored without dataset.crop=keypoints.")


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
    if data.last_validation:
        log.info("The error is last measured at step %d, and then all the labels are learnt.", data.last_validation)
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


def log_result(result: RunResult) -> None:
    """Log the errors in `result`, and where the time went."""
    metrics = result.metrics
    if reason := metrics["stopped_by"]:
        more = " resume=true continues from there." if reason == TIME_LIMIT else ""
        log.info("Stopped at step %d by %s.%s", metrics["steps"], reason, more)
    for split, title in (("val", "Validation"), ("test", "Test")):
        if metrics[split]:
            _log_errors(title, metrics[split], metrics.get("measured_on", {}).get(split))
    verdict = RunVerdict(metrics)
    if verdict.word:
        log.info("Verdict: %s. %s", verdict.word, " ".join(verdict.sentences()))
    log.info("Trained for %.0f s. The model, metrics.json and plots are in %s", metrics["train_seconds"], result.dir)
    log.info("%s", where_it_went(metrics["seconds"], _REMEDIES))


def _log_errors(title: str, errors: dict[str, Any], frames: str | None) -> None:
    if "missed_animals" in errors:
        log.info("%s animals: %d missed and %d false.", title, errors["missed_animals"], errors["false_animals"])
    if missing := errors.get("missing"):
        log.info("%s: %d of %d labelled points have no prediction, and so no error.", title, missing, errors["points"])
    if errors["pixel_error_mean"] is None:
        return
    mean, median = errors["pixel_error_mean"], errors["pixel_error_median"]
    log.info("%s error: mean %.2f px, median %.2f px%s.", title, mean, median, f", on {frames}" if frames else "")
    if views := [
        f"{view} {mean:.2f}"
        for view, each in errors.get("views", {}).items()
        if (mean := each["pixel_error_mean"]) is not None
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
