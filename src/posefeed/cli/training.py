"""The commands that take a training config: `train`, `check`, `preview`, `cache` and `fetch`."""

import logging
from contextlib import closing
from itertools import islice, product
from pathlib import Path

import torch
from huggingface_hub.constants import HF_HUB_CACHE
from rich.filesize import decimal

from posefeed.api.training import prepare_only, run_training
from posefeed.builders.schema import CacheConfig, CheckConfig, FetchConfig, PreviewConfig, TrainConfig
from posefeed.cache import prune, summarise, verify
from posefeed.cli.sweeps import job_dir, on_the_least_busy_gpu, sweep_dir
from posefeed.core.components import Component
from posefeed.core.ownership import OutputFolder
from posefeed.errors import InputError, some_of
from posefeed.models.building import model_component
from posefeed.pipelines.portable_graph import to_images
from posefeed.planning.budgets import BUDGETS
from posefeed.planning.plan import Plan
from posefeed.planning.rules import choose_network
from posefeed.viz.plots import plot_batches

log = logging.getLogger(__name__)


def train(config: TrainConfig, script: Path | None = None) -> float | None:
    """Run the `script` train.py with `config`, and return the mean validation error for a sweeper to minimise."""
    config = config.model_copy(update={"run_dir": job_dir(config.run_dir)})
    with on_the_least_busy_gpu(config.trainer.get("accelerator") or "auto"):
        return (run_training(config, script, sweep_dir()).metrics.get("val") or {}).get("pixel_error_mean")


def check(config: TrainConfig) -> None:
    """List every problem of the dataset in `config`, and raise if one would stop training."""
    prepare_only(CheckConfig.model_construct(**dict(config)))
    log.info("No errors: the dataset is ready to train on.")


def preview(config: PreviewConfig) -> None:
    """Draw the first batches that training with the same `config` would get."""
    data = prepare_only(config).data
    with closing(data.loaders["train"].endless()) as stream:
        batches = list(islice(stream, config.batches))
    with OutputFolder(config.output.parent, config.overwrite).writing(config.output.name) as staged:
        plot_batches(
            staged,
            to_images(torch.cat([batch["frames"] for batch in batches])),
            torch.cat([batch["keypoints"] for batch in batches]).numpy(),
            data.splits.train,
            torch.cat([batch["index"] for batch in batches]).tolist(),
        )
    log.info("Wrote %s", config.output)


def cache(config: CacheConfig) -> None:
    """Carry out the `action` in `config` on its cache, and say how large the cache is."""
    store = Component("cache", config.cache)()
    if not (hasattr(store, "folder") and hasattr(store, "max_bytes")):
        raise InputError(f"{type(store).__name__} keeps no entries of posefeed's on disk. Use cache=gds or cache=disk.")
    match config.action:
        case "warm":
            prepare_only(config).data.warm(config.workers)
        case "verify":
            if damaged := verify(store.folder).damaged:
                raise InputError(
                    f"{len(damaged)} entries are damaged: {some_of(damaged)}.\n"
                    "Each is rebuilt when it is next read; action=prune removes them now."
                )
            log.info("Every entry is intact.")
        case "prune":
            pruned = prune(store.folder, max_bytes=store.max_bytes, older_than_days=config.older_than_days)
            log.info("Removed %d files, %s.", pruned.removed, decimal(pruned.freed_bytes))
    summary = summarise(store.folder)
    log.info(
        "%s: %d %s, %s",
        store.folder,
        summary.entries,
        "entry" if summary.entries == 1 else "entries",
        decimal(summary.bytes),
    )


def fetch(config: FetchConfig) -> None:
    """Build the models in `config` at an arbitrary size, which downloads whatever they need.

    A login node cannot tell what will train them, so they are built for each kind of machine.
    """
    for model, budget in product(config.models, BUDGETS.values()):
        plan = Plan({"model": model}, {})
        choose_network(plan, budget)
        model_component(plan.config["model"])(num_keypoints=1, image_size=(224, 224), num_views=2)
    if any(model.get("pretrained") is True for model in config.models):
        log.info("The weights are in %s. Training needs no network on a machine that sees that folder.", HF_HUB_CACHE)
    else:
        log.info("This model has nothing to download.")
