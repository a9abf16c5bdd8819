"""The steps of train.py's `prepare` that join several components."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from torch import nn

from posefeed.builders.datasets import SplitDataset, check_and_split
from posefeed.builders.train_components import TrainComponents, stored_settings
from posefeed.data.caches import Cache
from posefeed.data.context import ContextFinder, ContextSource
from posefeed.data.frames import LabelledFrames
from posefeed.data.loader import LabelledLoader
from posefeed.data.project import Project
from posefeed.data.splits import Splits
from posefeed.data.unlabelled import UnlabelledVideo
from posefeed.data.views import by_moment
from posefeed.errors import InputError
from posefeed.formats.labels import Labels
from posefeed.geometry.spans import spans_of
from posefeed.losses.weighted import WeightedLoss, first_video_step, needs_views
from posefeed.models.card import ModelCard, frame_hashes, warn_if_resized
from posefeed.models.forward import staged
from posefeed.models.priors import Priors
from posefeed.models.protocols import LearnsRig
from posefeed.pipelines.augment import Augmentation
from posefeed.pipelines.graphs import Pipeline, as_pipeline, describe_own_pipeline
from posefeed.tracking.names import known_from_labels
from posefeed.training.data import PoseData
from posefeed.video.index import index_video

__all__ = ["Parts", "check_and_split", "data_module", "model_card", "unlabelled_video", "warn_if_seen"]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Parts:
    """What train.py's `prepare` builds.

    Attributes:
        dataset: The checked labels, and their split.
        card: What is saved with the weights.
        model: The network.
        losses: Its losses, by name.
        data: The loaders.
    """

    dataset: SplitDataset
    card: ModelCard
    model: nn.Module
    losses: dict[str, WeightedLoss]
    data: PoseData


def model_card(dataset: SplitDataset, make: TrainComponents, pipeline: Pipeline) -> ModelCard:
    """Describe the model that `make` will build, for `dataset` as it comes through `pipeline`."""
    labels, views, trained_on = dataset.splits.train, dataset.project.views, frame_hashes(dataset.splits.train)
    if earlier := make.initial_model:
        trained_on |= set(earlier.card.trained_on)
        warn_if_seen(earlier.card, earlier.path, dataset.splits)
    priors, is_whole = Priors.fit(labels, views, make.priors), dataset.box_rule is None
    is_whole |= bool(dataset.animals and dataset.animals.detection.one_animal)  # It is given whole frames too.
    finds_several = dataset.animals and not dataset.animals.detection.one_animal
    return ModelCard(
        architecture=_architecture(make),
        keypoint_names=labels.keypoint_names,
        image_size=dataset.image_size,
        skeleton=labels.skeleton,
        box_rule=dataset.box_rule,
        individuals=list(dict.fromkeys(labels.individuals)),
        views=views,
        source_sizes=dataset.source_sizes,
        priors=priors,
        pipeline=describe_own_pipeline(pipeline),
        boxes_from=dataset.boxes_from,
        trained_on=sorted(trained_on),
        detection=dataset.animals.detection if dataset.animals else None,
        prefers_int8=bool(make.config.prefer_int8),
        cuts=dataset.project.crops if is_whole else {},
        spans=spans_of(labels.keypoints) if is_whole and not priors.mirrored else None,  # A mirror shows it twice.
        known_animals=known_from_labels(labels) if finds_several and make.trains else {},
    )


def _architecture(make: TrainComponents) -> dict[str, Any]:
    """A run that takes over the weights of a backbone's first blocks has none for any other block."""
    model, earlier = make.config.model, make.initial_model
    if make.resumes:
        is_shallow = stored_settings(make.config).get("model.first_blocks")
    else:
        theirs = earlier.card.architecture if earlier else {}
        is_alike = all(theirs.get(key) == model.get(key) for key in ("_target_", "backbone"))
        is_shallow = is_alike and theirs.get("first_blocks")
    return {"first_blocks": True} | model if is_shallow else model


def warn_if_seen(card: ModelCard, model: object, splits: Splits) -> None:
    """Warn if a teacher or a starting `model`, by its `card`, was trained on frames that `splits` hold out."""
    for name, held_out in (("validation", splits.val), ("test", splits.test)):
        if count := card.count_trained_on(held_out):
            log.warning("%s was trained on %d of the %s frames, so their error is too low.", model, count, name)


def data_module(
    dataset: SplitDataset,
    model: nn.Module,
    losses: dict[str, WeightedLoss],
    make: TrainComponents,
    *,
    cache: Cache,
    pipeline: Pipeline,
    augment: Augmentation,
) -> PoseData:
    """Build loaders that give the model and its losses what they ask for: other views, nearby frames, or video.

    A model that learns how the cameras relate does so here.
    """
    config, views = make.config, dataset.project.rig.views
    splits, together = dataset.splits, needs_views(model, losses.values())
    if config.distillation and (together or staged(model).margin):
        raise InputError("A student sees one frame of one view. Only its teacher may use neighbours or other views.")
    if together:
        splits = splits.map(lambda part: by_moment(part, views))
        if isinstance(model, LearnsRig):
            model.learn_rig(splits.train.keypoints.reshape(-1, len(views), len(splits.train.keypoint_names), 2))
        if augment.flip:
            log.warning("augment.flip is ignored: a mirrored image would not agree with the other views.")
            augment = replace(augment, flip=0)
    if batches := make.settings.overfit_batches:
        rows = batches * make.loader.batch_size * (len(views) if together else 1)
        few = splits.train.take(range(min(rows, len(splits.train))))
        splits = Splits(few, few, few.take([]))
        log.warning("trainer.overfit_batches trains and validates on the same %d instances.", len(few))
    if staged(model).margin:
        splits = _with_context(splits, dataset.project, config.dataset.context)
    needs_video = any(loss.needs_video for loss in losses.values())
    if dataset.animals and (needs_video or together or staged(model).margin):
        raise InputError("A model with a detector cannot yet use unlabelled video, neighbouring frames or other views.")
    steps = make.settings.steps_for(len(splits.train))
    log.info("The plan has %d steps. A key that you give overrules it.\n  %s", steps, "\n  ".join(make.plan))
    return PoseData(
        splits,
        _loaders(dataset, splits, len(views) if together else 1, make, cache, pipeline, augment),
        as_pipeline(pipeline),
        unlabelled_video(dataset, model, losses, make, pipeline) if needs_video else None,
        first_video_step(losses.values(), steps),
        make.ranks,
    )


def _loaders(
    dataset: SplitDataset,
    splits: Splits,
    views: int,
    make: TrainComponents,
    cache: Cache,
    pipeline: Pipeline,
    augment: Augmentation,
) -> dict[str, LabelledLoader]:
    config, settings, crop = make.config, make.loader, dataset.box_rule is not None
    target = None if settings.num_workers else make.device  # Worker processes cannot read into GPU memory.
    frames = partial(LabelledFrames, size=dataset.image_size, crop=crop, cache=cache, device=target)
    loader = partial(LabelledLoader, views=views, device=make.device, pipeline=pipeline)
    shared_out = partial(loader, rank=make.ranks.rank, world_size=make.ranks.count)

    def add_training(prefix: str, labels: Labels, tiles: Labels | None) -> None:
        train, pairs = frames(labels, jitter=config.dataset.jitter or 0), config.dataset.flip_pairs
        loaders[f"{prefix}train"] = shared_out(
            train, settings, augmentation=augment, flip_pairs=pairs, seed=config.seed
        )
        if tiles and animals and config.detection:
            loaders[f"{prefix}tiles"] = shared_out(
                frames(tiles, size=animals.tile_size, device=make.device),
                replace(settings, batch_size=config.detection.batch_size, num_workers=0),
                augmentation=animals.tile_augmentation(augment),
                flip_pairs=[],
                seed=config.seed + 1,  # With the crops' seed, tiles would be turned exactly as the crops are.
            )

    loaders, animals = dict[str, LabelledLoader](), dataset.animals
    add_training("", splits.train, animals.tiles if animals else None)
    for name, labels in (("val", splits.val), ("test", splits.test)):
        if np.isfinite(labels.keypoints).any():
            loaders[name] = loader(frames(labels), replace(settings, shuffle=False, drop_last=False, num_workers=0))
    if make.settings.learn_all and "val" in loaders:
        add_training("all ", splits.train_and_val, animals.all_tiles if animals else None)
    return loaders


def unlabelled_video(
    dataset: SplitDataset, model: nn.Module, losses: dict[str, WeightedLoss], make: TrainComponents, pipeline: Pipeline
) -> UnlabelledVideo:
    """Open the videos of `dataset`, or those that `make` names, for the `model`, its `losses` and its `pipeline`."""
    video = UnlabelledVideo(
        dataset.project,
        make.unlabelled,
        dataset.image_size,
        margin=staged(model).margin,
        cropped=dataset.box_rule is not None,
        with_plain=any(getattr(each.loss, "needs_lesson", False) for each in losses.values()),
        seed=make.config.seed,
        device=make.device,
        pipeline=pipeline,
    )
    for path in chain(*video.prepared.filenames):
        warn_if_resized(index_video(path), dataset.source_sizes, dataset.project.crops)
    return video


def _with_context(splits: Splits, project: Project, source: ContextSource) -> Splits:
    find = ContextFinder(source, project.videos, filter(None, (project.labels, project.test_labels)))
    tested = project.test_labels.instances if project.test_labels else []
    return replace(
        splits,
        train=find(
            splits.train,
            "training",
            barred=[*(splits.val.instances if splits.val is not splits.train else []), *tested],
        ),
        val=find(splits.val, "validation", barred=tested),
        test=find(splits.test, "test"),
        gap=find(splits.gap, "other held-out", barred=tested) if splits.gap else None,
    )
