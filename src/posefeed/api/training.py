"""Running train.py on a checked config, in one process or in several."""

import logging
from contextlib import ExitStack
from pathlib import Path

import torch

from posefeed.api.scripts import load_script
from posefeed.api.spawning import run_ranks
from posefeed.builders.runs import as_begun
from posefeed.builders.schema import TrainConfig
from posefeed.builders.train_components import TrainComponents, trainer_settings
from posefeed.builders.training import Parts
from posefeed.core.devices import resolve_device
from posefeed.runs.folder import RunResult
from posefeed.training.trainer import quiet_lightning


def run_training(config: TrainConfig, script: Path | None = None, sweep: Path | None = None) -> RunResult:
    """Call the script's `train`, in as many processes as the config asks for.

    Args:
        config: The checked config.
        script: A train.py, or None for posefeed's own.
        sweep: The folder of the sweep that the run is a job of, if it is one.
    """
    settings = trainer_settings(config.trainer)
    if settings.ranks().count == 1 and (processes := settings.local_processes()) > 1:
        return run_ranks(processes, train_as_rank, config, script, sweep)
    return train_as_rank(config, script, sweep)


def train_as_rank(config: TrainConfig, script: Path | None, sweep: Path | None) -> RunResult:
    """Do this process's part of `run_training`, which explains `config`, `script` and `sweep`."""
    settings = trainer_settings(config.trainer)
    ranks = settings.ranks()
    device = ranks.own(resolve_device(settings.accelerator))
    with quiet_lightning(), ranks.joined(device), ExitStack() as stack:
        if not ranks.is_first:
            logger = logging.getLogger("posefeed")
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        config = as_begun(ranks.gather(config)[0])  # Ranks that torchrun started have each made up a run_id.
        return load_script("train", script).train(config, TrainComponents(config, device, ranks, sweep=sweep))


def prepare_only(config: TrainConfig, script: Path | None = None) -> Parts:
    """Call only the `prepare` of `script` with `config`, on the CPU and without pretrained weights."""
    return load_script("train", script).prepare(config, TrainComponents(config, torch.device("cpu"), trains=False))
