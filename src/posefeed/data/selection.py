"""Choosing what to train on: which animals and keypoints."""

from dataclasses import dataclass
from itertools import compress

import numpy as np

from posefeed.data.views import moment_of
from posefeed.errors import InputError, some_of
from posefeed.formats.labels import Labels


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The part of the labels that is trained on. An attribute that is None keeps everything of its kind.

    Attributes:
        individuals: The names of the animals to keep.
        classes: The names of the classes to keep.
        keypoints: The names of the keypoints to keep, in the order that the model will have them.
    """

    individuals: list[str] | None = None
    classes: list[str] | None = None
    keypoints: list[str] | None = None

    def check_names(self, labels: Labels) -> None:
        """Raise `InputError` if a list is empty, repeats a name, or has a name that the `labels` lack."""
        for key, wanted, known in (
            ("individuals", self.individuals, labels.individuals),
            ("classes", self.classes, labels.classes),
            ("keypoints", self.keypoints, labels.keypoint_names),
        ):
            if wanted is not None and (not wanted or set(wanted) - set(known) or len(set(wanted)) < len(wanted)):
                choices = some_of(dict.fromkeys(known), 40)
                raise InputError(f"dataset.{key} is {wanted}, but must name, once each, some of: {choices}.")

    def apply(self, labels: Labels) -> Labels:
        """Return the chosen part of the `labels`, without the instances that have no label left in any view."""
        labels = labels.with_keypoints(self.keypoints) if self.keypoints else labels
        informative = (np.isfinite(labels.keypoints[..., 0]) | labels.hidden).any(axis=1)
        moments = [(moment_of(instance), instance.individual) for instance in labels.instances]
        useful = set(compress(moments, informative))
        unposed = [each for each, moment in zip(labels.instances, moments, strict=True) if moment not in useful]
        return labels.noting_unposed(unposed).take(
            row
            for row, instance in enumerate(labels.instances)
            if moments[row] in useful
            and (self.individuals is None or instance.individual in self.individuals)
            and (self.classes is None or instance.category in self.classes)
        )
