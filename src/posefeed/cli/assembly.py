"""From the config to the model, its losses and its data, for training and for the commands that show what it gets."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import nn

from posefeed.builders.datasets import SplitDataset, prepare_dataset
from posefeed.builders.schema import TrainConfig
from posefeed.core.components import Component
from posefeed.data.context import ContextFinder, ContextSource
from posefeed.data.splits import Splits
from posefeed.data.unlabelled import UnlabelledVideo
from posefeed.data.views import Rig, by_moment
from posefeed.errors import InputError
from posefeed.formats.labels import Labels
from posefeed.losses.weighted import WeightedLoss, first_video_step
from posefeed.models.forward import staged
from posefeed.models.priors import Priors
from posefeed.models.protocols import LearnsRig, NotApplicable
from posefeed.pipelines.augment import Augmentation
from posefeed.runs.model_file import ModelCard, build_model, check_model, find_model, model_component, start_from
from posefeed.training.data import PoseData
from posefeed.training.ranks import Ranks
from posefeed.training.settings import TrainerSettings
from posefeed.video.index import index_video

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Parts:
    card: ModelCard
    model: nn.Module
    terms: dict[str, WeightedLoss]
    data: PoseData
    rig: Rig
    steps: int
    open_unlabelled: Callable[[], UnlabelledVideo]


class Assembly:
    """The constructor checks every node against its target, before any work. `build` then reads the dataset."""

    def __init__(self, config: TrainConfig) -> None:
        self._config = config
        self.trainer: TrainerSettings = Component("trainer", config.trainer)()
        self.cache = Component("cache", config.cache)()
        self._loader = Component("loader", config.loader)()
        self._augmentation = Component("augment", config.augment)()
        self._unlabelled = Component("unlabelled", config.unlabelled)()
        self._priors = Component("priors", config.priors)()
        model_component(config.model)
        self._losses = {
            name: Component(f"losses.{name}", loss.model_extra or {}, offered=("labels", "image_size", "priors", "rig"))
            for name, loss in config.losses.items()
            if loss.weight
        }

    def build(
        self,
        device: torch.device,
        *,
        ranks: Ranks | None = None,
        download: bool = True,
        thorough: bool = False,
        resuming: bool = False,
    ) -> Parts:
        """Without `download` the model is not pretrained, which is enough to tell what data it takes."""
        config, prepared = self._config, prepare_dataset(self._config, thorough=thorough)
        card, rig = self._card(prepared), prepared.project.rig
        torch.manual_seed(config.seed)
        model = build_model(card, download=download and not config.init_from)
        if config.init_from and not resuming:
            start_from(model, find_model(config.init_from))
        check_model(model, card)
        stages, splits = staged(model), prepared.splits

        # A loss that compares views only says so once it is built, and it is built with the rows that batches index.
        terms = self._terms(splits.train, card, rig)
        together = stages.num_views > 1 or any(getattr(term.loss, "needs_views", False) for term in terms.values())
        if together:
            splits = Splits(*(by_moment(part, rig.views) for part in (splits.train, splits.val, splits.test)))
            terms = self._terms(splits.train, card, rig, only=terms)
            if isinstance(model, LearnsRig):
                model.learn_rig(splits.train.keypoints.reshape(-1, len(rig.views), len(card.keypoint_names), 2))
        if stages.margin:
            splits = _with_context(splits, prepared, config.dataset.context)

        steps = self.trainer.steps_for(len(splits.train))
        shared: Any = {"seed": config.seed, "device": device, "pipeline": config.pipeline.name}
        cropped = card.box_rule is not None
        open_unlabelled = partial(
            UnlabelledVideo,
            prepared.project,
            self._unlabelled,
            card.image_size,
            margin=stages.margin,
            cropped=cropped,
            with_plain=any(getattr(term.loss, "needs_lesson", False) for term in terms.values()),
            **shared,
        )
        unlabelled = open_unlabelled() if any(term.needs_video for term in terms.values()) else None
        for video in chain(*unlabelled.prepared.filenames) if unlabelled else ():
            card.warn_if_resized(index_video(video))
        data = PoseData(
            splits,
            card.image_size,
            crop=cropped,
            jitter=config.dataset.jitter,
            views=len(rig.views) if together else 1,
            unlabelled=unlabelled,
            first_video_step=first_video_step(terms.values(), steps),
            cache=self.cache,
            settings=self._loader,
            augmentation=self._augmentation_for(together=together),
            flip_pairs=config.dataset.flip_pairs,
            ranks=ranks or Ranks(),
            **shared,
        )
        return Parts(card, model, terms, data, rig, steps, open_unlabelled)

    def _card(self, prepared: SplitDataset) -> ModelCard:
        labels, views = prepared.splits.train, prepared.project.views
        return ModelCard(
            architecture=self._config.model,
            keypoint_names=labels.keypoint_names,
            image_size=prepared.image_size,
            skeleton=labels.skeleton,
            box_rule=prepared.box_rule,
            individuals=list(dict.fromkeys(labels.individuals)),
            views=views,
            source_sizes=prepared.source_sizes,
            priors=Priors.fit(labels, views, self._priors),
        )

    def _augmentation_for(self, *, together: bool) -> Augmentation:
        if not (together and self._augmentation.flip):
            return self._augmentation
        log.warning("augment.flip is ignored: a mirrored image would not agree with the other views.")
        return replace(self._augmentation, flip=0)

    def _terms(
        self, labels: Labels, card: ModelCard, rig: Rig, only: Iterable[str] | None = None
    ) -> dict[str, WeightedLoss]:
        terms = {}
        for name in only or self._losses:
            try:
                loss = self._losses[name](labels=labels, image_size=card.image_size, priors=card.priors, rig=rig)
                terms[name] = WeightedLoss(loss, self._config.losses[name].weight, self._config.losses[name].ramp)
            except NotApplicable as reason:
                log.info("The %s loss is left out: %s.", name, reason)
        if all(term.needs_video for term in terms.values()):
            raise InputError("losses has no loss on labelled frames with a weight above zero.")
        return terms


def _with_context(splits: Splits, prepared: SplitDataset, source: ContextSource) -> Splits:
    project = prepared.project
    find = ContextFinder(source, project.videos, filter(None, (project.labels, project.test_labels)))
    tested = project.test_labels.instances if project.test_labels else []
    return Splits(
        find(splits.train, "training", barred=[*splits.val.instances, *tested]),
        find(splits.val, "validation", barred=tested),
        find(splits.test, "test"),
    )
