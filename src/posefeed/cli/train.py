"""`posefeed train`."""

import logging
import time
import warnings
from pathlib import Path
from typing import Any

import torch
import yaml
from hydra.core.hydra_config import HydraConfig

from posefeed.cli.assembly import Assembly, Parts
from posefeed.cli.schema import TrainConfig, flattened
from posefeed.cli.sweeps import job_dir
from posefeed.components import Component
from posefeed.console import ProgressBar
from posefeed.data.views import blame
from posefeed.files import atomic_path
from posefeed.geometry.boxes import BoxRule
from posefeed.models.calling import staged
from posefeed.models.saved import ModelCard
from posefeed.pipelines.graphs import resolve_device
from posefeed.training.data import PoseData
from posefeed.training.module import PoseModule
from posefeed.training.run import Run, TrainerSettings, check_run_dir
from posefeed.training.terms import first_video_step

log = logging.getLogger(__name__)


def train(config: TrainConfig) -> float | None:
    """Train, and return the mean validation error for a sweeper to minimise."""
    started, run_dir = time.perf_counter(), job_dir(config.run_dir)
    _quieten_lightning()

    # Every node is checked against its target before any work starts.
    assembly = Assembly(config)
    make_optimizer = Component("optimizer", config.optimizer, offered=("params",))
    make_optimizer(params=[torch.zeros(1, 1, requires_grad=True)])  # Its constructor knows the valid ranges.
    make_scheduler = Component("scheduler", config.scheduler, offered=("optimizer", "total_steps"))
    make_logger = config.logger and Component("logger", config.logger, offered=("save_dir",))
    callbacks = [Component(f"callbacks.{name}", node)() for name, node in config.callbacks.items()]
    device = resolve_device(assembly.trainer.accelerator)
    check_run_dir(run_dir, resume=config.resume)

    parts = assembly.build(device)
    data, size = parts.data, parts.card.image_size
    module = PoseModule(
        parts.model,
        parts.terms,
        make_optimizer,
        make_scheduler,
        val_labels=data.splits.val,
        rig=parts.rig,
        seed=config.seed,
    )
    run = Run(
        run_dir,
        module,
        data,
        parts.card,
        assembly.trainer,
        recipe=_recipe(config, parts.card),
        callbacks=callbacks,
        logger=make_logger(save_dir=run_dir) if make_logger else None,
        resume=config.resume,
        started=started,
    )

    _describe(parts, assembly.trainer)
    _warn_of_ignored(config, parts)
    warm(data, torch.get_num_threads())
    _save_config(run_dir, config, parts.steps, size)
    metrics = run.fit()
    for split, title in (("val", "Validation"), ("test", "Test")):
        if metrics[split]:
            _report(title, metrics[split])
    log.info("Trained for %.0f s. The model, metrics.json and plots are in %s", metrics["train_seconds"], run_dir)
    return metrics["val"] and metrics["val"]["pixel_error_mean"]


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
    values["cropping"] = card.box_rule is not None
    return {"image_size": list(card.image_size), "list of losses": list(config.losses)} | flattened(values)


def _describe(parts: Parts, settings: TrainerSettings) -> None:
    data = parts.data
    loader, frames = data.loaders["train"], len(data.splits.train)
    why = "" if settings.max_steps else f", the default for {frames} frames (trainer.max_steps sets it)"
    log.info("Training for %d steps of %d frames%s.", parts.steps, loader.batch_size, why)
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
    chosen = HydraConfig.get().runtime.choices.get("experiment") if HydraConfig.initialized() else None
    if data.device.type == "cuda" and chosen is None:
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
        log.warning("%s", blame(path, camera))


def _save_config(run_dir: Path, config: TrainConfig, steps: int, size: tuple[int, int]) -> None:
    """The config as run, with what was left to be worked out filled in."""
    values: dict[str, Any] = config.model_dump(mode="json") | {"run_dir": str(run_dir), "image_size": list(size)}
    values["trainer"]["max_steps"] = steps
    with atomic_path(run_dir / "config.yaml") as partial:
        partial.write_text(yaml.safe_dump(values, sort_keys=False, allow_unicode=True), encoding="utf-8")


def _quieten_lightning() -> None:
    """It advertises at the info level, and warns of things that are meant: frozen layers, one endless epoch."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in (
        "Found .* in eval mode",
        ".*resuming from a checkpoint that ended",
        "Experiment logs directory",
        ".*LeafSpec",
    ):
        warnings.filterwarnings("ignore", message)
