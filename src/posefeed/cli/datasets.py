"""From the config to checked, chosen and split labels, for every command that reads a dataset."""

import logging
import math
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import numpy as np

from posefeed.cli.schema import DatasetConfig, TrainConfig
from posefeed.components import Component
from posefeed.data.check import check_project, summarise
from posefeed.data.project import Project
from posefeed.data.selection import Selection, with_crop_boxes
from posefeed.data.splits import Splits, Splitter
from posefeed.errors import InputError
from posefeed.formats.images import ImageRef
from posefeed.geometry.spaces import Size

log = logging.getLogger(__name__)
T = TypeVar("T")

_SIZE_STEP = 16


@dataclass(frozen=True)
class Prepared:
    splits: Splits
    cropped: bool
    image_size: Size


def prepare_dataset(config: TrainConfig, *, thorough: bool = False) -> Prepared:
    """Raises with the dataset's errors, after logging what it holds and its warnings. `thorough` lists every one."""
    selection, splitter = _options(Selection, config.dataset), _options(Splitter, config.dataset)
    project, sizes = _load_checked(config.dataset, thorough=thorough)
    selection.check_names(project.labels)
    labels = selection.apply(project.labels)
    crop = selection.crop_for(labels)
    test = project.test_labels and with_crop_boxes(selection.apply(project.test_labels), crop)
    splits = splitter(with_crop_boxes(labels, crop), test)

    if never := [name for k, name in enumerate(labels.keypoint_names) if np.isnan(splits.train.keypoints[:, k]).all()]:
        log.warning("No training frame has a label for %s, so those predictions mean nothing.", ", ".join(never))
    shapes = np.array([sizes[i.image] for i in splits.train.instances]) if crop == "none" else splits.train.boxes[:, 2:]
    height, width = size = config.image_size or _fitting_size(shapes, config.image_side)
    log.info(
        "Split: %d training, %d validation and %d test instances, %s to %dx%d.",
        *(len(part) for part in (splits.train, splits.val, splits.test)),
        "resized" if crop == "none" else f"cropped to their {crop} and resized",
        width,
        height,
    )
    return Prepared(splits, crop != "none", size)


def loading_options(config: TrainConfig) -> dict[str, Any]:
    """The arguments of `PoseData` that come straight from the config."""
    return {
        "cache": Component("cache", config.cache)(),
        "settings": Component("loader", config.loader)(),
        "augmentation": Component("augment", config.augment)(),
        "flip_pairs": config.dataset.flip_pairs,
        "seed": config.seed,
        "pipeline": config.pipeline.name,
    }


def _options(kind: type[T], dataset: DatasetConfig) -> T:
    return kind(**{field.name: getattr(dataset, field.name) for field in fields(kind)})  # type: ignore[arg-type]


def _load_checked(dataset: DatasetConfig, *, thorough: bool) -> tuple[Project, dict[ImageRef, Size]]:
    project = Component("dataset", dataset.model_extra or {})()
    if not isinstance(project, Project):
        raise InputError(f"dataset._target_ must return a posefeed.data.project.Project, not {type(project).__name__}.")
    project, sizes = check_project(project, thorough=thorough)
    for line in summarise(project, sizes):
        log.info("%s", line)
    problems, advice = project.problems, ""
    if problems.unpaired and dataset.drop_unpaired:
        log.warning("Dropped %d images or labels that have no partner.", len(problems.unpaired))
    elif problems.unpaired:
        problems.errors += problems.unpaired
        advice = "dataset.drop_unpaired=true leaves out images and labels that have no partner."
    problems.unpaired.clear()
    problems.settle(limit=None if thorough else 10, advice=advice)
    return project, sizes


def _fitting_size(shapes: np.ndarray, side: int) -> Size:
    """The images' usual aspect ratio at about `side` squared pixels, or at their own size if that is less."""
    height, width = np.median(shapes, axis=0)
    scale = min(side / math.sqrt(height * width), max(1, 64 / min(height, width)))
    return max(2, round(height * scale / _SIZE_STEP)) * _SIZE_STEP, max(
        2, round(width * scale / _SIZE_STEP)
    ) * _SIZE_STEP
