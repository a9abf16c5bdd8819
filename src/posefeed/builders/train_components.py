"""Building the `_target_` nodes of a training config."""

import inspect
import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.loggers import CSVLogger, Logger
from torch import nn

from posefeed.builders.datasets import SplitDataset
from posefeed.builders.planning import planned
from posefeed.builders.projects import read_projects
from posefeed.builders.schema import TrainConfig
from posefeed.core.components import Component, checked_against
from posefeed.core.extras import install_command
from posefeed.data.caches import Cache
from posefeed.data.joining import join_projects
from posefeed.data.project import Project
from posefeed.data.renaming import check_rename, renamed_names
from posefeed.data.views import by_moment
from posefeed.errors import InputError, UnavailableError
from posefeed.formats.labels import Labels
from posefeed.losses.weighted import WeightedLoss, needs_views
from posefeed.models.backbone import Backbone
from posefeed.models.building import build_model, check_model, model_component
from posefeed.models.card import ModelCard
from posefeed.models.protocols import NotApplicable
from posefeed.pipelines.augment import Augmentation
from posefeed.pipelines.graphs import Pipeline
from posefeed.runs.ensembles import open_models
from posefeed.runs.folder import before_validation, checkpoint_to_resume
from posefeed.runs.model_file import ModelFile
from posefeed.runs.trust import TRUSTED_MODULES, trust
from posefeed.runs.weights import copy_weights, follow_keypoint_names
from posefeed.training.checkpoints import SafeCheckpointIO
from posefeed.training.csv_logger import PatientCSVLogger
from posefeed.training.ranks import Ranks
from posefeed.training.run import TrainingRun
from posefeed.training.settings import TrainerSettings
from posefeed.training.trainer import build_trainer

log = logging.getLogger(__name__)

_OFFERED_TO_LOSSES = ("labels", "image_size", "priors", "rig", "network")


def trainer_settings(node: dict[str, Any]) -> TrainerSettings:
    """Build the `trainer` config `node`. Keys that only Lightning's `Trainer` knows are passed on to that."""
    theirs = inspect.signature(Trainer).parameters.keys() - inspect.signature(TrainerSettings).parameters.keys()
    if passed_on := {key: node[key] for key in theirs & node.keys()}:
        node = {key: node[key] for key in node.keys() - theirs} | {"lightning": node.get("lightning", {}) | passed_on}
    return Component("trainer", {key: value for key, value in node.items() if value is not None})()


def stored_settings(config: TrainConfig) -> dict[str, Any]:
    """Return the settings in the checkpoint that `config` resumes, by their dotted names. A new run has none."""
    checkpoint = checkpoint_to_resume(config.run_dir, config.run_id, resume=config.resume)
    history = checkpoint and SafeCheckpointIO().load_checkpoint(checkpoint).get("callbacks", {}).get("Recorder")
    return history["recipe"] if history else {}


class TrainComponents:
    """The `make` of train.py. Making it follows the plan and checks every node, and each method then builds one.

    Args:
        config: The checked config, in which keys may be left to the plan.
        device: Where this process trains.
        ranks: The processes that train together.
        sweep: The folder of the sweep that the run is a job of, if it is one.
        trains: False if only the data is wanted. The model then gets no pretrained weights.

    Attributes:
        config: The config with the values that the plan has decided.
        plan: A line for each of those decisions.
        optimizer: Builds the optimiser when it is called with `params=`.
        scheduler: Builds the scheduler when it is called with `optimizer=` and `total_steps=`.
        settings: The `trainer` node.
        resumes: Whether the run continues from a checkpoint.
    """

    def __init__(
        self,
        config: TrainConfig,
        device: torch.device,
        ranks: Ranks | None = None,
        *,
        sweep: Path | None = None,
        trains: bool = True,
    ) -> None:
        self.config, self.device, self.ranks, self.started = config, device, ranks or Ranks(), time.perf_counter()
        self._sweep, self.trains = sweep, trains
        self.resumes = trains and bool(checkpoint_to_resume(config.run_dir, config.run_id, resume=config.resume))

        trainer_settings(config.trainer)  # The plan computes with these values, so they are checked first.
        self._project = self._read_dataset()
        earlier, unplanned = self.initial_model.card if self.initial_model else None, config.dataset.model_extra
        recipe = stored_settings(config) if self.resumes else {}
        config, self.plan = planned(config, self._project, device, earlier=earlier, recipe=recipe)
        self.config = config
        if config.dataset.model_extra != unplanned:  # It is now read with its unique body parts.
            self._project = self._read_dataset()

        self.settings = trainer_settings(config.trainer)
        self.loader = Component("loader", config.loader)()
        self.unlabelled = Component("unlabelled", config.unlabelled)()
        self.priors = Component("priors", config.priors)()
        self._cache = Component("cache", config.cache)
        self._pipeline = Component("pipeline", config.pipeline)
        self._augment = Component("augment", config.augment)()
        model_component(config.model)
        self._losses = {
            name: Component(f"losses.{name}", loss.model_extra or {}, offered=_OFFERED_TO_LOSSES)
            for name, loss in config.losses.items()
            if loss.weight
        }
        self.optimizer = Component("optimizer", config.optimizer, offered=("params",))
        self.scheduler = Component("scheduler", config.scheduler, offered=("optimizer", "total_steps"))
        self._logger = config.logger and Component("logger", config.logger, offered=("save_dir", "sweep"))
        self._callbacks = [Component(f"callbacks.{name}", node)() for name, node in config.callbacks.items()]
        if trains:
            self.optimizer(params=[torch.zeros(1, 1, requires_grad=True)])  # Its constructor knows the valid ranges.
            self._loggers = self._build_loggers() if self.ranks.is_first else []

    @cached_property
    def initial_model(self) -> ModelFile | None:
        """The model that `init_from` names. A resumed run does without it if it is gone."""
        path = self.config.init_from
        return ModelFile.open(before_validation(path)) if path and (path.exists() or not self.resumes) else None

    def dataset(self) -> Project:
        """Return the labels, with the videos and calibrations that go with them. Projects are joined and renamed."""
        return self._project

    def _read_dataset(self) -> Project:
        projects, rename = read_projects(self.config.dataset.model_extra or {}), self.config.dataset.rename or {}
        project = join_projects(projects, rename)
        if self.resumes:  # The run has been checked, and the models that it began from may be gone.
            return project
        known, earlier = [name for each in projects for name in each.keypoint_names], self.initial_model
        if rename and self.config.teacher:
            known += open_models(self.config.teacher, key="teacher").card.keypoint_names
        check_rename(rename, known + (earlier.card.keypoint_names if earlier else []))
        if earlier and earlier.card.count_trained_on(project.labels):
            theirs = renamed_names(earlier.card.keypoint_names, rename, earlier.path)
            return replace(project, added=[name for name in project.keypoint_names if name not in theirs])
        return project

    def cache(self) -> Cache:
        """Build what keeps the resized frames."""
        return checked_against(Cache, "cache", self._cache())

    def pipeline(self) -> Pipeline:
        """Build what augments and normalises frames."""
        return checked_against(Pipeline, "pipeline", self._pipeline())

    def augment(self) -> Augmentation:
        """Return the augmentation of labelled frames."""
        return self._augment

    def model(self, card: ModelCard) -> nn.Module:
        """Build the network that `card` describes, with pretrained weights or those of `init_from`."""
        for name in trust(card.architecture):
            log.warning("Loading this model later will need %s=%s.", TRUSTED_MODULES, name.rpartition(".")[0])
        model = build_model(card, download=self.trains and not self.config.init_from)
        if not self.resumes and (source := self.initial_model):
            theirs = renamed_names(source.card.keypoint_names, self.config.dataset.rename or {}, source.path)
            weights = follow_keypoint_names(source.weights, theirs, model.state_dict(), card)
            copy_weights(model, weights, source.path)
        if self.config.init_from and self.config.freeze_after_init:
            for backbone in (module for module in model.modules() if isinstance(module, Backbone)):
                backbone.freeze()
        check_model(model, card)
        return model

    def losses(self, dataset: SplitDataset, card: ModelCard, model: nn.Module) -> dict[str, WeightedLoss]:
        """Build the losses that apply to `dataset`, for the `model` that `card` describes."""
        splits, rig = dataset.splits, dataset.project.rig
        labels = splits.train_and_val if self.settings.learn_all else splits.train  # A batch names rows of these.

        def build(names: Sequence[str], labels: Labels) -> dict[str, WeightedLoss]:
            built = {}
            for name in names:
                try:
                    loss = self._losses[name](
                        labels=labels, image_size=card.image_size, priors=card.priors, rig=rig, network=model
                    )
                    built[name] = WeightedLoss(loss, self.config.losses[name].weight, self.config.losses[name].ramp)
                except NotApplicable as reason:
                    log.info("The %s loss is left out: %s.", name, reason)
            return built

        losses = build(list(self._losses), labels)
        if not any(loss.uses_labels for loss in losses.values()):
            raise InputError("losses has no loss on labelled frames with a weight above zero.")
        # A loss says only once it is built that it compares views. It then needs the rows in the batches' order.
        return build(list(losses), by_moment(labels, rig.views)) if needs_views(model, losses.values()) else losses

    def callbacks(self) -> list[Callback]:
        """Return the Lightning callbacks."""
        return list(self._callbacks)

    def loggers(self) -> list[Logger]:
        """Return the chosen logger, and one that writes `metrics.csv` if that is another. Only the first rank logs."""
        return list(self._loggers)

    def trainer(self, run: TrainingRun, *, callbacks: Sequence[Callback], loggers: Sequence[Logger]) -> Trainer:
        """Build Lightning's trainer for `run`, with these `callbacks` and `loggers`."""
        return build_trainer(run, callbacks, loggers)

    def _build_loggers(self) -> list[Logger]:
        if not self._logger:
            return []
        try:
            logger = self._logger(save_dir=self.config.run_dir, sweep=self._sweep)
        except ModuleNotFoundError as error:
            advice = install_command("tensorboard") if "tensorboard" in str(error) else str(error)
            raise UnavailableError(f"The logger needs a library that is not installed. {advice}") from error
        return [logger] if isinstance(logger, CSVLogger) else [logger, PatientCSVLogger(self.config.run_dir, "logs")]
