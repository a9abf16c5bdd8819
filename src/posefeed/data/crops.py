"""Which box of each labelled frame the model sees."""

import logging
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from itertools import compress
from pathlib import Path
from typing import Literal

import numpy as np

from posefeed.errors import InputError, some_of
from posefeed.formats.boxes import BOX_SUFFIX, read_boxes
from posefeed.formats.labels import Instance, Labels
from posefeed.geometry.boxes import BoxRule

log = logging.getLogger(__name__)

Crop = Literal["auto", "none", "boxes", "keypoints"]


@dataclass(frozen=True)
class Cropper:
    """Decides which region of its image each instance is cropped to.

    Attributes:
        crop: `"keypoints"` makes a box around each instance's points, and `"boxes"` uses boxes that were given. Any
            other value leaves the labels as they are.
        rule: How a box is made for `"keypoints"`.
        box_dir: A folder of `<video>_bbox.csv` files for `"boxes"`. None uses the label file's own boxes.
    """

    crop: Crop
    rule: BoxRule = BoxRule()  # noqa: RUF009 (it is frozen)
    box_dir: Path | None = None

    def __call__(self, labels: Labels) -> Labels:
        """Return the `labels` with each instance's box set to its region. Instances without one are dropped."""
        if self.crop == "keypoints":
            return _with_boxes(labels, self.rule.around(labels.keypoints))
        if self.crop == "boxes" and self.box_dir:
            return _with_boxes(labels, _from_files(labels, self.box_dir))
        if self.crop == "boxes" and (lacking := [i.origin for i in labels.instances if not i.box]):
            raise InputError(
                f"dataset.crop=boxes, but there is no box in {some_of(lacking, 3)}. Name a folder of box files with "
                "dataset.bbox, or use dataset.crop=keypoints."
            )
        return labels

    def rule_for(self, cropped: Labels) -> BoxRule | None:
        """Return the rule that makes boxes like those of the `cropped` labels, or None if nothing is cropped.

        When predicting, the rule turns a detector's points into boxes like those that the model was trained on.
        """
        if self.crop != "boxes":
            return self.rule if self.crop == "keypoints" else None
        return BoxRule.like(cropped.boxes, cropped.keypoints)


def crop_for(labels: Labels, crop: Crop) -> Crop:
    """Resolve a `crop` of `"auto"` for these `labels`, and refuse whole images that show several animals.

    A model finds one animal, so several in one image each need a crop.
    """
    crowded = [image for image, n in Counter(instance.image for instance in labels.instances).items() if n > 1]
    if crop == "auto":
        crop = "boxes" if crowded and all(instance.box for instance in labels.instances) else "none"
    if crowded and crop == "none":
        names = list(dict.fromkeys(labels.individuals))
        raise InputError(
            f"There are several animals in {some_of(crowded, 1)}, and no boxes to crop them by. "
            f"The individuals are {some_of(names, 20)}.\nThe plain command finds and tracks them all, but not with "
            "dataset.crop, context, votes between views or losses on video. Or choose one "
            f"with 'dataset.individuals=[{names[0]}]', or train on a crop around each with dataset.crop=keypoints."
        )
    if crowded:
        log.info(
            "Some images have several animals. This model poses one at a time; model=multi_animal also finds them."
        )
    return crop


def _with_boxes(labels: Labels, boxes: np.ndarray) -> Labels:
    instances = [replace(i, box=tuple(box)) for i, box in zip(labels.instances, boxes.tolist(), strict=True)]
    boxed = np.isfinite(boxes).all(axis=1)
    if not boxed.all():
        log.warning(
            "Left out, since they have no box: %s.", some_of((i.origin for i in compress(instances, ~boxed)), 3)
        )
    return replace(labels, instances=instances).take(np.flatnonzero(boxed))


def _from_files(labels: Labels, folder: Path) -> np.ndarray:
    """Return each instance's box from the box file of its video. The number in an image's name is its row there."""
    read, several = cache(read_boxes), len(set(labels.individuals)) > 1

    def box(instance: Instance) -> np.ndarray:
        image = instance.image
        path = folder / f"{image.recording}_{instance.individual}{BOX_SUFFIX}"
        path = path if several or path.exists() else folder / f"{image.recording}{BOX_SUFFIX}"
        if image.number is None or image.number >= len(read(path)):
            raise InputError(f"{instance.origin}: {image.path.name} is not numbered as one of the rows of {path}.")
        x, y = instance.cut.region[:2] if instance.cut and image.frame is None else (0, 0)
        return read(path)[image.number] - (x, y, 0, 0)

    return np.array([box(instance) for instance in labels.instances]).reshape(-1, 4)
