"""From the config to checked, chosen and split labels, for every command that reads a dataset."""

import logging
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from posefeed.builders.schema import DatasetConfig, DetectionConfig, TrainConfig
from posefeed.core.files import expand_home
from posefeed.data import animals
from posefeed.data.animals import tile_labels
from posefeed.data.blanks import ask_about_rare, with_blanks
from posefeed.data.check import check_project, summarise
from posefeed.data.crops import Cropper, crop_for
from posefeed.data.project import Project, as_project
from posefeed.data.selection import Selection
from posefeed.data.splits import Splits, Splitter
from posefeed.errors import InputError, MissingFileError, check_choice, some_of
from posefeed.formats.images import ImageRef
from posefeed.formats.labels import Labels
from posefeed.geometry.boxes import BoxRule
from posefeed.geometry.detection import Detection
from posefeed.geometry.spaces import Size
from posefeed.pipelines.augment import Augmentation
from posefeed.tracks import UNIQUE

log = logging.getLogger(__name__)

_SIZE_STEP = 16
T = TypeVar("T")


@dataclass(frozen=True)
class AnimalSamples:
    """What the two stages train on.

    Attributes:
        detection: What was derived from the training labels.
        splits: The animals, each with its crop as its box.
        crop_size: The height and width at which the model sees a crop.
        tiles: The detector's training tiles.
        tile_size: The height and width at which it sees one.
    """

    detection: Detection
    splits: Splits
    crop_size: Size
    tiles: Labels
    tile_size: Size

    def tile_augmentation(self, of_crops: Augmentation) -> Augmentation:
        """Return what is done to tiles, given that `of_crops`. Turning would make one corner look like another."""
        upright = replace(of_crops, rotation=min(of_crops.rotation, 5), flip=0)
        turned = upright if self.detection.unique_parts else of_crops
        return replace(turned, keep_in_view=False, shift=max(turned.shift, 0.1) if turned != Augmentation() else 0)


def animal_samples(splits: Splits, sizes: Mapping[ImageRef, Size], config: TrainConfig) -> AnimalSamples:
    """Derive both stages' samples from the `splits`, whose images have these `sizes`, as `config` says."""
    assert config.detection is not None
    if config.dataset.bbox or config.dataset.crop != "auto":
        raise InputError("model=multi_animal makes its own crops. Leave out dataset.crop and dataset.bbox.")
    train, unique_parts = animals.without_unique_parts(splits.train)
    is_unique = [name == UNIQUE and bool(unique_parts) for name in splits.train.individuals]
    unique = splits.train.take(np.flatnonzero(is_unique)).with_keypoints(unique_parts)
    parts = replace(splits, train=train).map(lambda part: _with_points(part.with_keypoints(train.keypoint_names)))
    height, width = np.median([sizes[each.image] for each in train.instances], axis=0).astype(int).tolist()
    longest_side = max(height, width)
    detection = _detection(parts.train, unique_parts, (height, width), config.detection)
    log.info(
        "Animals are found by their %s in frames scaled by %.2f, and posed in crops of %d pixels.",
        *(detection.anchor or "middle", detection.scale, detection.crop_side),
    )
    tile = _rounded(min(config.detection.tile_side, longest_side * detection.scale))
    return AnimalSamples(
        detection,
        parts.map(lambda part: animals.with_crops(part, detection, sizes)),
        config.image_size or _fitting_crop(detection.crop_size, config.image_side),
        tile_labels(parts.train, detection.anchor, unique, sizes, round(tile / detection.scale)),
        (tile, tile),
    )


def _with_points(labels: Labels) -> Labels:
    return labels.take(np.flatnonzero(np.isfinite(labels.keypoints).any(axis=(1, 2))))


def _detection(train: Labels, unique_parts: list[str], frame: Size, config: DetectionConfig) -> Detection:
    is_one, length = config.animals == "one", animals.animal_length(train, max(frame))
    anchor = config.anchor or (None if is_one else animals.central_keypoint(train))
    if anchor:
        check_choice("detection.anchor", anchor, train.keypoint_names)
    return Detection(
        anchor=anchor,
        crop_side=config.crop_side or animals.crop_side(train, anchor, length),
        scale=config.scale or animals.detector_scale(train, anchor, length),
        channels=config.channels,
        most_animals=max(map(len, animals.rows_by_image(train).values())),
        unique_parts=unique_parts,
        one_animal=is_one,
        crop_limit=frame if is_one else None,
    )


def _fitting_crop(crop: Size, side: int) -> Size:
    """The crop's aspect ratio at about `side` squared pixels, but at most twice its own size."""
    scale = min(2, side / math.sqrt(math.prod(crop)))
    return _rounded(crop[0] * scale), _rounded(crop[1] * scale)


def _rounded(side: float) -> int:
    return max(2, round(side / _SIZE_STEP)) * _SIZE_STEP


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
        animals: For a multi-animal model, what its detector needs.
    """

    project: Project
    splits: Splits
    box_rule: BoxRule | None
    image_size: Size
    source_sizes: list[Size]
    boxes_from: str | None = None
    animals: AnimalSamples | None = None


def check_and_split(project: Project, config: TrainConfig) -> SplitDataset:
    """Check the `project`, and choose and split its labels as `config` says. Log a summary, and raise its errors."""
    selection, splitter = _options(Selection, config.dataset), _options(Splitter, config.dataset)
    project, sizes = _checked(project, config.dataset, thorough=config.is_thorough)
    project = replace(project, box_dir=_box_dir(config.dataset, project))
    selection.check_names(project.labels)
    labels = selection.apply(project.labels)
    counts = Counter(sizes.values())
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
    size = config.image_size or _fitting_size(shapes, config.image_side)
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


def _options(kind: type[T], dataset: DatasetConfig) -> T:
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


def _fitting_size(shapes: np.ndarray, side: int) -> Size:
    """The images' usual aspect ratio at about `side` squared pixels, or at their own size if that is less."""
    height, width = np.median(shapes, axis=0)
    scale = min(side / math.sqrt(height * width), max(1, 64 / min(height, width)))
    return _rounded(height * scale), _rounded(width * scale)
