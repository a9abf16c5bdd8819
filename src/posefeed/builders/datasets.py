"""From the config to checked, chosen and split labels, for every command that reads a dataset."""

import logging
import math
from collections import Counter
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from posefeed.builders.animals import AnimalSamples, animal_samples
from posefeed.builders.schema import DatasetConfig, TrainConfig
from posefeed.core.files import expand_home
from posefeed.data.absence import with_absences
from posefeed.data.blanks import ask_about_rare, with_blanks
from posefeed.data.check import check_project, summarise
from posefeed.data.crops import Cropper, crop_for
from posefeed.data.project import Project, as_project
from posefeed.data.selection import Selection
from posefeed.data.splits import Splits, Splitter
from posefeed.errors import InputError, MissingFileError, some_of
from posefeed.formats.images import ImageRef
from posefeed.formats.labels import Labels
from posefeed.geometry.boxes import BoxRule
from posefeed.geometry.detection import scaled_size
from posefeed.geometry.spaces import Size

if TYPE_CHECKING:
    from posefeed.distillation.rival import Rival

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(frozen=True)
class SplitDataset:
    """A dataset that is ready to train on.

    Attributes:
        project: The labels as they were read, with the videos and calibrations.
        splits: The chosen labels, divided into training, validation and test.
        box_rule: How boxes like the training ones are made, or None if the model sees whole images.
        image_size: The height and width in pixels that frames are resized to.
        source_sizes: The commonest heights and widths of the labelled images.
        boxes_from: As in `ModelCard`.
        animals: For a model of two stages, what its detector needs.
        rival: For a student, the teacher that it is compared with.
    """

    project: Project
    splits: Splits
    box_rule: BoxRule | None
    image_size: Size
    source_sizes: list[Size]
    boxes_from: str | None = None
    animals: AnimalSamples | None = None
    rival: "Rival | None" = None


def check_and_split(project: Project, config: TrainConfig) -> SplitDataset:
    """Check the `project`, and choose and split its labels as `config` says. Log a summary, and raise its errors."""
    selection, splitter = options(Selection, config.dataset), options(Splitter, config.dataset)
    project, sizes = _checked(project, config.dataset, thorough=config.is_thorough)
    project = replace(project, box_dir=_box_dir(config.dataset, project))
    selection.check_names(project.labels)
    is_boxed = config.dataset.crop not in ("auto", "none") or config.dataset.bbox
    empty_frames = "unlabelled" if is_boxed or project.views else config.dataset.empty_frames
    labels = selection.apply(with_absences(project.labels, empty_frames))
    counts = Counter(sizes[image] for image in dict.fromkeys(each.image for each in project.labels.instances))
    if cut_sizes := {cut.region[2:] for cut in project.crops.values()}:  # Whole frames among cut ones do not count.
        counts = Counter({size: count for size, count in counts.items() if size in cut_sizes | project.whole_sizes})
    commonest = [shape for shape, _ in counts.most_common(100)]
    if config.detection:
        tested = project.test_labels and selection.apply(project.test_labels)
        animals = animal_samples(splitter(labels, tested, root=project.root), sizes, config)
        rule = BoxRule(size=animals.detection.crop_size)
        return _logged(
            SplitDataset(project, animals.splits, rule, animals.crop_size, commonest, animals=animals), "anchors"
        )

    cropper = _cropper(config, project, labels)
    test_labels = project.test_labels and cropper(selection.apply(project.test_labels))
    splits = splitter(cropper(labels), test_labels, root=project.root)

    box_rule = cropper.rule_for(splits.train)
    shapes = splits.train.boxes[:, 2:] if box_rule else np.array([sizes[i.image] for i in splits.train.instances])
    size = config.image_size or _fitting_size(shapes, config)
    given = str(cropper.box_dir.absolute()) if cropper.box_dir else "labels"
    boxes_from = {"keypoints": "keypoints", "boxes": given}.get(cropper.crop)
    return _logged(SplitDataset(project, splits, box_rule, size, commonest, boxes_from), cropper.crop)


def _logged(dataset: SplitDataset, cropped_to: str) -> SplitDataset:
    splits, train = dataset.splits, dataset.splits.train
    if never := [name for k, name in enumerate(train.keypoint_names) if np.isnan(train.keypoints[:, k]).all()]:
        log.warning("No training frame has a label for %s, so those predictions mean nothing.", ", ".join(never))
    log.info(
        "Split: %d training, %d validation and %d test instances, %s to %dx%d.",
        *(len(part) for part in (train, splits.val, splits.test)),
        f"cropped to their {cropped_to} and resized" if dataset.box_rule else "resized",
        *dataset.image_size[::-1],
    )
    if dataset.animals and (empty := int(train.hidden.all(axis=1).sum())):
        log.info("Of the training crops, %d show the rig without the animal.", empty)
    if frames := splits.measured_on.get("val"):
        log.info("Validation is on %s (dataset.split=%s).", frames, splits.kind)
    return dataset


def _box_dir(dataset: DatasetConfig, project: Project) -> Path | None:
    """`dataset.bbox` below the dataset's root or the working folder; or else the project's own."""
    if dataset.bbox is None:
        return project.box_dir
    if shared := project.shared_names:
        raise InputError(f"dataset.bbox cannot tell apart the projects' recordings called {some_of(shared)}.")
    root = project.root or expand_home(Path(str((dataset.model_extra or {}).get("root", "."))))
    for folder in (root / dataset.bbox, dataset.bbox):
        if folder.is_dir():
            return folder
    raise MissingFileError(
        f"dataset.bbox {dataset.bbox} is not a folder. It should hold a <video>_bbox.csv for each video."
    )


def _cropper(config: TrainConfig, project: Project, labels: Labels) -> Cropper:
    """Boxes in the label file come before a project's box files, unless those were named."""
    dataset = config.dataset
    crop = crop_for(labels, "boxes" if dataset.bbox and dataset.crop == "auto" else dataset.crop)
    from_files = dataset.bbox or not any(instance.box for instance in labels.instances)
    return Cropper(crop, BoxRule(**config.boxes.rule()), project.box_dir if from_files else None)


def options(kind: type[T], dataset: DatasetConfig) -> T:
    """Build the dataclass `kind` from the keys of `dataset` that have its fields' names."""
    return kind(**{field.name: getattr(dataset, field.name) for field in fields(kind)})  # type: ignore[arg-type]


def _checked(project: Project, dataset: DatasetConfig, *, thorough: bool) -> tuple[Project, dict[ImageRef, Size]]:
    project, sizes = check_project(as_project(project), thorough=thorough)
    for line in summarise(project, sizes):
        log.info("%s", line)
    project = _with_blanks(project, dataset)
    problems, advice = project.problems, ""
    if problems.unpaired and dataset.drop_unpaired:
        log.warning("Dropped %d images or labels that have no partner.", len(problems.unpaired))
    elif problems.unpaired:
        problems.errors += problems.unpaired
        advice = "dataset.drop_unpaired=true leaves out images and labels that have no partner."
    problems.unpaired.clear()
    problems.report_and_raise(limit=None if thorough else 10, advice=advice)
    return project, sizes


def _with_blanks(project: Project, dataset: DatasetConfig) -> Project:
    def read(labels: Labels) -> Labels:
        return with_blanks(labels, dataset.blank, find_added=dataset.find_added_keypoints)

    labels = read(project.labels)
    if dataset.find_added_keypoints:
        ask_about_rare(labels, dataset.blank, project.problems, dataset.keypoints, project.added)
    if count := labels.hidden.sum() - project.labels.hidden.sum():
        log.info("Empty labels that are taken for hidden points: %s (dataset.blank).", f"{count:,}")
    return replace(project, labels=labels, test_labels=project.test_labels and read(project.test_labels))


def _fitting_size(shapes: np.ndarray, config: TrainConfig) -> Size:
    """The (N, 2) `shapes`' usual aspect ratio at about `image_side` squared pixels, or their own size if less."""
    assert config.image_side is not None
    usual = np.median(shapes, axis=0)
    return scaled_size(usual, min(config.image_side / math.sqrt(usual.prod()), max(1, 64 / usual.min())))
