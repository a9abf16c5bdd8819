"""Release 0.1.0's steps of training, in terms of today's. train.py shows how to do the same now."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning import Callback
from lightning.pytorch.loggers import Logger
from torch import nn

from posefeed.api.scripts import load_script
from posefeed.api.training import train_as_rank
from posefeed.builders.datasets import SplitDataset, check_and_split
from posefeed.builders.schema import CheckConfig, Schema, TrainConfig
from posefeed.builders.train_components import TrainComponents
from posefeed.builders.training import unlabelled_video
from posefeed.core.components import Component
from posefeed.data.unlabelled import UnlabelledVideo
from posefeed.data.views import Rig
from posefeed.losses.weighted import WeightedLoss
from posefeed.models.card import ModelCard
from posefeed.pipelines.graphs import PipelineName
from posefeed.training.data import PoseData
from posefeed.training.module import PoseModule
from posefeed.training.ranks import Ranks
from posefeed.training.run import TrainingRun
from posefeed.training.settings import TrainerSettings
from posefeed.training.trainer import build_trainer


class PipelineConfig(Schema):
    """The `pipeline` node before it had a `_target_`."""

    name: PipelineName


@dataclass(frozen=True)
class Parts:
    """See `posefeed.builders.training.Parts`."""

    card: ModelCard
    model: nn.Module
    terms: dict[str, WeightedLoss]
    data: PoseData
    rig: Rig
    steps: int
    open_unlabelled: Callable[[], UnlabelledVideo]


class Assembly:
    """See `TrainComponents`."""

    def __init__(self, config: TrainConfig) -> None:
        make = TrainComponents(config, torch.device("cpu"), trains=False)
        self._config, self.trainer, self.cache = config, make.settings, make.cache()

    def build(
        self,
        device: torch.device,
        *,
        ranks: Ranks | None = None,
        download: bool = True,
        thorough: bool = False,
        resuming: bool = False,
    ) -> Parts:
        """See `prepare` in train.py."""
        config = _thorough(self._config, thorough).model_copy(update={"resume": True})
        make = TrainComponents(config, device, ranks, trains=download)
        make.resumes = resuming
        new = load_script("train").prepare(config, make)
        open_video = partial(unlabelled_video, new.dataset, new.model, new.losses, make, new.data.pipeline)
        steps = self.trainer.steps_for(len(new.data.splits.train))
        return Parts(new.card, new.model, new.losses, new.data, new.dataset.project.rig, steps, open_video)


class Run:
    """See `TrainingRun`."""

    def __init__(
        self,
        run_dir: Path,
        module: PoseModule,
        data: PoseData,
        card: ModelCard,
        settings: TrainerSettings,
        *,
        recipe: dict[str, Any],
        callbacks: Sequence[Callback],
        logger: Logger | None,
        checkpoint: Path | None,
        started: float,
    ) -> None:
        options: Any = {"callbacks": callbacks, "checkpoint": checkpoint, "started": started, "config": {}}
        self._run = TrainingRun(
            run_dir, data, card, settings, rig=module.rig, ranks=module.ranks, resume_settings=recipe, **options
        )
        self._module, self._trainer = module, build_trainer(self._run, callbacks, [logger] if logger else [])

    def fit(self, config: dict[str, Any]) -> dict[str, Any] | None:
        """See `train` in train.py."""
        with self._run as run:
            if not run.is_finished:
                run.config = config
                with run.recording(self._trainer):
                    self._trainer.fit(self._module, datamodule=run.data, ckpt_path=run.checkpoint)
                run.measure_best_model()
        return run.result.metrics if run.ranks.is_first else None


def prepare_dataset(config: TrainConfig, *, thorough: bool = False) -> SplitDataset:
    """See `check_and_split`."""
    return check_and_split(Component("dataset", config.dataset.model_extra or {})(), _thorough(config, thorough))


def train_rank(config: TrainConfig, sweep: Path | None) -> float | None:
    """See `train_as_rank`."""
    return (train_as_rank(config, None, sweep).metrics["val"] or {}).get("pixel_error_mean")


def warm(data: PoseData, workers: int) -> None:
    """See `PoseData.warm`."""
    data.warm(workers)


def _thorough(config: TrainConfig, thorough: bool) -> TrainConfig:
    return CheckConfig.model_construct(**dict(config)) if thorough else config
