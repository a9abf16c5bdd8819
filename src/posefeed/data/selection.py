"""Choosing what to train on: which animals, keypoints and frames, and whether each is cropped."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from posefeed.errors import InputError, some_of
from posefeed.formats.labels import Labels
from posefeed.geometry.boxes import boxes_around

Crop = Literal["auto", "none", "boxes", "keypoints"]
_SMALLEST_CROP = 32


@dataclass(frozen=True, kw_only=True)
class Selection:
    """None keeps all."""

    individuals: list[str] | None = None
    classes: list[str] | None = None
    keypoints: list[str] | None = None
    crop: Crop = "auto"

    def check_names(self, labels: Labels) -> None:
        for key, wanted, known in (
            ("individuals", self.individuals, labels.individuals),
            ("classes", self.classes, labels.classes),
            ("keypoints", self.keypoints, labels.keypoint_names),
        ):
            if wanted is not None and (not wanted or set(wanted) - set(known) or len(set(wanted)) < len(wanted)):
                choices = some_of(dict.fromkeys(known), 40)
                raise InputError(f"dataset.{key} is {wanted}, but must name, once each, some of: {choices}.")

    def apply(self, labels: Labels) -> Labels:
        """The chosen instances and keypoints. Instances with nothing left to learn from are dropped."""
        labels = labels.with_keypoints(self.keypoints) if self.keypoints else labels
        informative = (np.isfinite(labels.keypoints[..., 0]) | labels.hidden).any(axis=1)
        return labels.take(
            row
            for row, instance in enumerate(labels.instances)
            if informative[row]
            and (self.individuals is None or instance.individual in self.individuals)
            and (self.classes is None or instance.category in self.classes)
        )

    def crop_for(self, labels: Labels) -> Crop:
        """What `crop` comes to for these labels: a model finds one animal, so several in an image need a crop each."""
        crowded = [image for image, n in Counter(instance.image for instance in labels.instances).items() if n > 1]
        has_boxes = all(instance.box for instance in labels.instances)
        crop: Crop = self.crop if self.crop != "auto" else "boxes" if crowded and has_boxes else "none"
        if crowded and crop == "none":
            names = list(dict.fromkeys(labels.individuals))
            raise InputError(
                f"There are several animals in {some_of(crowded, 1)}, and no boxes to crop them by. "
                f"The individuals are {some_of(names, 20)}.\nChoose one with 'dataset.individuals=[{names[0]}]', or "
                "train on a crop around each with dataset.crop=keypoints."
            )
        return crop


def with_crop_boxes(labels: Labels, crop: Crop) -> Labels:
    """The labels, with each instance's box set to the region that the model is to see."""
    if crop == "boxes" and (lacking := [instance.origin for instance in labels.instances if not instance.box]):
        raise InputError(
            f"dataset.crop=boxes, but there is no box in {some_of(lacking, 3)}. Use dataset.crop=keypoints."
        )
    if crop != "keypoints":
        return labels
    labels = labels.take(np.flatnonzero(np.isfinite(labels.keypoints).any(axis=(1, 2))))
    boxes: Sequence[list[float]] = boxes_around(labels.keypoints, minimum=_SMALLEST_CROP).tolist()
    return replace(
        labels, instances=[replace(i, box=tuple(box)) for i, box in zip(labels.instances, boxes, strict=True)]
    )
