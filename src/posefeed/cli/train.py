"""`posefeed train`."""

import logging
import time
import warnings
from pathlib import Path
from typing import Any

import torch
import yaml
from hydra.core.hydra_config import HydraConfig

from posefeed.cli.datasets import loading_options, prepare_dataset
from posefeed.cli.schema import TrainConfig, flattened
from posefeed.cli.sweeps import job_dir
from posefeed.components import Component
from posefeed.console import ProgressBar
from posefeed.errors import InputError
from posefeed.files import atomic_path
from posefeed.models.saved import ModelCard, build_model, check_model, model_component
from posefeed.pipelines.graphs import resolve_device
from posefeed.training.data import PoseData
from posefeed.training.module import PoseModule
from posefeed.training.run import Run, TrainerSettings, check_run_dir

log = logging.getLogger(__name__)


def train(config: TrainConfig) -> float | None:
    """Train, and return the mean validation error for a sweeper to minimise."""
    started, run_dir = time.perf_counter(), job_dir(config.run_dir)
    _quieten_lightning()

    # Every node is checked against its target before any work starts.
    settings: TrainerSettings = Component("trainer", config.trainer)()
    loading = loading_options(config)
    model_component(config.model)
    losses = {
        name: (loss.weight, Component(f"losses.{name}", loss.model_extra or {}, offered=("labels", "image_size")))
        for name, loss in config.losses.items()
        if loss.weight
    }
    if not losses:
        raise InputError("losses has no loss with a weight above zero.")
    make_optimizer = Component("optimizer", config.optimizer, offered=("params",))
    make_optimizer(params=[torch.zeros(1, 1, requires_grad=True)])  # Its constructor knows the valid ranges.
    make_scheduler = Component("scheduler", config.scheduler, offered=("optimizer", "total_steps"))
    make_logger = config.logger and Component("logger", config.logger, offered=("save_dir",))
    callbacks = [Component(f"callbacks.{name}", node)() for name, node in config.callbacks.items()]
    device = resolve_device(settings.accelerator)
    check_run_dir(run_dir, resume=config.resume)

    prepared = prepare_dataset(config)
    labels, size = prepared.splits.train, prepared.image_size
    data = PoseData(prepared.splits, size, crop=prepared.cropped, device=device, **loading)
    individuals = list(dict.fromkeys(labels.individuals))
    card = ModelCard(config.model, labels.keypoint_names, size, labels.skeleton, prepared.cropped, individuals)
    torch.manual_seed(config.seed)
    model = build_model(card)
    check_model(model, card)
    module = PoseModule(
        model,
        {name: (weight, make(labels=labels, image_size=size)) for name, (weight, make) in losses.items()},
        make_optimizer,
        make_scheduler,
        val_labels=prepared.splits.val,
        seed=config.seed,
    )
    logger = make_logger(save_dir=run_dir) if make_logger else None
    run = Run(
        run_dir,
        module,
        data,
        card,
        settings,
        recipe=_recipe(config, size),
        callbacks=callbacks,
        logger=logger,
        resume=config.resume,
        started=started,
    )

    _describe(settings, data)
    warm(data, torch.get_num_threads())
    _save_config(run_dir, config, settings.steps_for(len(labels)), size)
    metrics = run.fit()
    for split, title in (("val", "Validation"), ("test", "Test")):
        if errors := metrics[split]:
            log.info(
                "%s error: mean %.2f px, median %.2f px.",
                title,
                errors["pixel_error_mean"],
                errors["pixel_error_median"],
            )
    log.info("Trained for %.0f s. The model, metrics.json and plots are in %s", metrics["train_seconds"], run_dir)
    return metrics["val"] and metrics["val"]["pixel_error_mean"]


def warm(data: PoseData, workers: int) -> None:
    with ProgressBar("Caching frames", sum(len(loader.frames) for loader in data.loaders.values()), "frames") as bar:
        data.warm(workers, bar.advance)


def _recipe(config: TrainConfig, size: tuple[int, int]) -> dict[str, Any]:
    """The settings that decide what is learnt. The rest, such as the device and the number of steps, may change."""
    values = config.model_dump(mode="json", include={"seed", "augment", "model", "losses", "optimizer", "scheduler"})
    values["loader"] = {key: config.loader.get(key) for key in ("batch_size", "shuffle", "drop_last")}
    values["dataset"] = config.dataset.model_dump(mode="json", include={"crop", "flip_pairs"})
    return {"image_size": list(size), "list of losses": list(config.losses)} | flattened(values)


def _describe(settings: TrainerSettings, data: PoseData) -> None:
    loader, frames = data.loaders["train"], len(data.splits.train)
    why = "" if settings.max_steps else f", the default for {frames} frames (trainer.max_steps sets it)"
    log.info("Training for %d steps of %d frames%s.", settings.steps_for(frames), loader.settings.batch_size, why)
    cache = loader.frames.cached.read_path
    log.info("Device %s, pipeline %s, cache %s (%s).", data.device, loader.graph, cache.name, cache.reason)
    if loader.flip_pairs:
        log.info("Flips swap %s.", ", ".join(f"{a} and {b}" for a, b in loader.flip_pairs))
    chosen = HydraConfig.get().runtime.choices.get("experiment") if HydraConfig.initialized() else None
    if data.device.type == "cuda" and chosen is None:
        log.info("The default recipe is sized for a CPU. On this GPU, experiment=gpu trains a larger model for longer.")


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
