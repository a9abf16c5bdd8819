"""`posefeed train`."""

import logging
import time
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from posefeed.api.spawning import run_ranks
from posefeed.builders.schema import TrainConfig
from posefeed.cli.assembly import Assembly, Parts
from posefeed.cli.sweeps import job_dir, sweep_dir
from posefeed.core.components import Component
from posefeed.core.console import ProgressBar
from posefeed.core.devices import resolve_device
from posefeed.core.nested import flattened
from posefeed.core.timing import where_it_went
from posefeed.data.loader import LoaderSettings
from posefeed.data.views import bad_camera_message
from posefeed.geometry.boxes import BoxRule
from posefeed.inference.predictor import Predictor
from posefeed.losses.weighted import first_video_step
from posefeed.models.forward import staged
from posefeed.runs.folder import checkpoint_to_resume, lock_run_folder
from posefeed.runs.model_file import ModelCard
from posefeed.training.callbacks import TIME_LIMIT
from posefeed.training.data import PoseData
from posefeed.training.module import PoseModule
from posefeed.training.ranks import Ranks
from posefeed.training.run import Run
from posefeed.training.settings import TrainerSettings

log = logging.getLogger(__name__)

_REMEDIES = {
    "storage": "cache=ram, or cache.dir on a local disk, reads faster",
    "decoding": "a lighter augment, or fewer unlabelled.frames, prepares batches faster",
    "model": "a lower image_side, or more GPUs with trainer=ddp, trains faster",
    "writing": "a higher trainer.val_check_interval saves less often",
}


def train(config: TrainConfig) -> float | None:
    """Train, and return the mean validation error for a sweeper to minimise."""
    config = config.model_copy(update={"run_dir": job_dir(config.run_dir)})
    settings: TrainerSettings = Component("trainer", config.trainer)()
    if settings.ranks().count == 1 and (processes := settings.local_processes()) > 1:
        return run_ranks(processes, train_rank, config, sweep_dir())
    return train_rank(config, sweep_dir())


def train_rank(config: TrainConfig, sweep: Path | None) -> float | None:
    """One process's part of the training."""
    started = time.perf_counter()
    _quieten_lightning()

    # Every node is checked against its target before any work starts.
    assembly = Assembly(config)
    make_optimizer = Component("optimizer", config.optimizer, offered=("params",))
    make_optimizer(params=[torch.zeros(1, 1, requires_grad=True)])  # Its constructor knows the valid ranges.
    make_scheduler = Component("scheduler", config.scheduler, offered=("optimizer", "total_steps"))
    make_logger = config.logger and Component("logger", config.logger, offered=("save_dir", "sweep"))
    callbacks = [Component(f"callbacks.{name}", node)() for name, node in config.callbacks.items()]
    ranks = assembly.trainer.ranks()
    device = ranks.own(resolve_device(assembly.trainer.accelerator))

    with ranks.joined(device), ExitStack() as stack:
        if not ranks.is_first:
            logging.getLogger("posefeed").setLevel(logging.ERROR)
        config = ranks.gather(config)[0]  # Ranks that torchrun started have each made up a run_id.
        run_dir = config.run_dir
        checkpoint = checkpoint_to_resume(run_dir, config.run_id, resume=config.resume)
        with ranks.first_goes_first():
            parts = assembly.build(device, ranks=ranks, resuming=checkpoint is not None)
            logger = make_logger(save_dir=run_dir, sweep=sweep) if make_logger and ranks.is_first else None
            if ranks.is_first:
                _describe(parts, assembly.trainer, ranks)
                _warn_of_ignored(config, parts)
                warm(parts.data, torch.get_num_threads())
                stack.enter_context(lock_run_folder(run_dir))
            # Another process may have trained here while this one read the dataset.
            checkpoint = checkpoint_to_resume(run_dir, config.run_id, resume=config.resume)
        module = PoseModule(
            parts.model,
            parts.terms,
            make_optimizer,
            make_scheduler,
            val_labels=parts.data.splits.val,
            rig=parts.rig,
            seed=config.seed,
            ranks=ranks,
        )
        run = Run(
            run_dir,
            module,
            parts.data,
            parts.card,
            assembly.trainer,
            recipe=_recipe(config, parts.card),
            callbacks=callbacks,
            logger=logger,
            checkpoint=checkpoint,
            started=started,
        )
        metrics = run.fit(_as_run(config, parts))
        error = ranks.gather(metrics["val"]["pixel_error_mean"] if metrics and metrics["val"] else None)[0]

    if metrics:
        if config.precompile and device.type == "cpu":
            Predictor.load(run_dir, device=device)
        _conclude(run_dir, metrics)
    return error


def warm(data: PoseData, workers: int) -> None:
    with ProgressBar("Caching frames", sum(len(loader.frames) for loader in data.loaders.values()), "frames") as bar:
        data.warm(workers, bar.advance)


def _recipe(config: TrainConfig, card: ModelCard) -> dict[str, Any]:
    """The settings that decide what is learnt. The rest, such as the device and the number of steps, may change."""
    nodes = {"seed", "augment", "model", "losses", "optimizer", "scheduler", "boxes", "priors"}
    values = config.model_dump(mode="json", include=nodes)
    values["unlabelled"] = {key: config.unlabelled.get(key) for key in ("frames", "augment")}
    values["loader"] = {key: config.loader.get(key) for key in ("batch_size", "shuffle", "drop_last")}
    values["dataset"] = config.dataset.model_dump(mode="json", include={"crop", "jitter", "context", "flip_pairs"})
    values["use of init_from"] = config.init_from is not None
    values["cropping"] = card.box_rule is not None
    return {"image_size": list(card.image_size), "list of losses": list(config.losses)} | flattened(values)


def _describe(parts: Parts, settings: TrainerSettings, ranks: Ranks) -> None:
    data = parts.data
    loader, frames = data.loaders["train"], len(data.splits.train)
    why = "" if settings.max_steps else f", the default for {frames} frames (trainer.max_steps sets it)"
    each = f" on each of {ranks.count} ranks" if ranks.count > 1 else ""
    log.info("Training for %d steps of %d frames%s%s.", parts.steps, loader.batch_size, each, why)
    if settings.devices == "auto" and ranks.count == 1:
        log.warning("trainer=ddp has found one device. On a CPU, trainer.devices=N starts N ranks.")
    if data.unlabelled:
        log.info(
            "From step %d, each also takes a window from %s frames of unlabelled video, in %d session(s).",
            first_video_step(parts.terms.values(), parts.steps),
            f"{data.unlabelled.prepared.frame_count:,}",
            len(data.unlabelled.session_names),
        )
    cache = loader.frames.cached.read_path
    log.info("Device %s, pipeline %s, cache %s (%s).", data.device, loader.graph, cache.name, cache.reason)
    if loader.flip_pairs:
        log.info("Flips swap %s.", ", ".join(f"{a} and {b}" for a, b in loader.flip_pairs))
    if data.device.type == "cuda" and loader.batch_size == LoaderSettings.batch_size:
        log.info("The default recipe is sized for a CPU. On this GPU, experiment=gpu trains a larger model for longer.")


def _warn_of_ignored(config: TrainConfig, parts: Parts) -> None:
    names_videos = config.unlabelled.get("input") or config.unlabelled.get("sessions")
    for key, given, used, needs in (
        ("unlabelled", names_videos, parts.data.unlabelled, "losses=semi_supervised"),
        ("dataset.context", config.dataset.context != "auto", staged(parts.model).margin, "model=context"),
        (
            "boxes",
            BoxRule(**config.boxes.rule()) != BoxRule(),
            config.dataset.crop == "keypoints",
            "dataset.crop=keypoints",
        ),
    ):
        if given and not used:
            log.warning("%s is ignored without %s.", key, needs)


def _conclude(run_dir: Path, metrics: dict[str, Any]) -> None:
    if reason := metrics["stopped_by"]:
        more = " resume=true continues from there." if reason == TIME_LIMIT else ""
        log.info("Stopped at step %d by %s.%s", metrics["steps"], reason, more)
    for split, title in (("val", "Validation"), ("test", "Test")):
        if metrics[split]:
            _report(title, metrics[split])
    log.info("Trained for %.0f s. The model, metrics.json and plots are in %s", metrics["train_seconds"], run_dir)
    log.info("%s", where_it_went(metrics["seconds"], _REMEDIES))


def _report(title: str, errors: dict[str, Any]) -> None:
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


def _as_run(config: TrainConfig, parts: Parts) -> dict[str, Any]:
    """The config, with what was left to be worked out filled in."""
    values: dict[str, Any] = config.model_dump(mode="json") | {"image_size": list(parts.card.image_size)}
    values["trainer"]["max_steps"] = parts.steps
    return values


def _quieten_lightning() -> None:
    """It advertises at the info level, and warns of things that are meant: frozen layers, one endless epoch."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in (
        "Found .* in eval mode",
        ".*resuming from a checkpoint that ended",
        "Experiment logs directory",
        ".*LeafSpec",
        ".*sync_dist=True",
        ".*have no logger configured",
        "The `srun` command is available",
    ):
        warnings.filterwarnings("ignore", message)
