"""Seeded splits into training, validation and test frames."""

import logging
from dataclasses import dataclass
from typing import Literal

import numpy as np
import xxhash

from posefeed.data.views import moment_of
from posefeed.errors import InputError
from posefeed.formats.labels import Labels
from posefeed.video.plan import Purpose, random_for

log = logging.getLogger(__name__)

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Splits:
    """The labels, divided by what they are used for.

    Attributes:
        train: What the model learns from. An instance is there as many times as it is repeated.
        val: What chooses the best checkpoint.
        test: What the finished model is measured on.
    """

    train: Labels
    val: Labels
    test: Labels

    def record(self) -> dict[str, object]:
        """Return the images of each part, as the run folder's `split.json` lists them."""
        images = {name: sorted({str(i.image) for i in labels.instances}) for name, labels in vars(self).items()}
        return {"format_version": FORMAT_VERSION, **images}

    def digest(self) -> str:
        """Return a hash of the training and validation labels, which does not depend on the folder that they lie in."""
        parts = [
            ([i.image.path.name for i in part.instances], part.keypoints.tolist()) for part in (self.train, self.val)
        ]
        return xxhash.xxh3_64_hexdigest(repr(parts).encode())


@dataclass(frozen=True, kw_only=True)
class Splitter:
    """Divides labels into training and validation. The views and animals of one moment always stay together.

    Attributes:
        split: Whether single frames or whole sessions are set aside for validation.
        val_fraction: The share of the frames or sessions that is set aside.
        fold: Validate on this one of `folds` parts instead, counted from 0.
        folds: The number of parts for cross-validation.
        split_seed: Decides the split.
        fraction: The share of the training frames that is used. A smaller share's frames are among a larger one's.
        repeat: How many times each training frame appears in an epoch.
    """

    split: Literal["frame", "session"] = "frame"
    val_fraction: float = 0.1
    fold: int | None = None
    folds: int = 5
    split_seed: int = 0
    fraction: float = 1.0
    repeat: int = 1

    def __post_init__(self) -> None:
        for key, holds, rule in (
            ("val_fraction", 0 <= self.val_fraction < 1, "at least 0 and below 1"),
            ("folds", self.folds >= 2, "at least 2"),
            ("fold", self.fold is None or 0 <= self.fold < self.folds, f"from 0 to {self.folds - 1}"),
            ("split_seed", self.split_seed >= 0, "at least 0"),
            ("fraction", 0 < self.fraction <= 1, "above 0 and at most 1"),
            ("repeat", self.repeat >= 1, "at least 1"),
        ):
            if not holds:
                raise InputError(f"dataset.{key} is {getattr(self, key)}, but must be {rule}.")

    def __call__(self, labels: Labels, test: Labels | None = None) -> Splits:
        """Split the `labels`, after leaving out every moment that the `test` labels show."""
        test = labels.take([]) if test is None else test
        labels = _without_test_images(labels, test)
        if not np.isfinite(labels.keypoints).any():
            raise InputError("No labelled point is left to train on. Check the label files and the dataset's options.")
        moments = [moment_of(instance) for instance in labels.instances]
        groups = moments if self.split == "frame" else [(session, "") for session, _ in moments]
        held = set(self._validation_groups(self._shuffled(Purpose.SPLIT, groups)))
        val = [row for row, group in enumerate(groups) if group in held]
        train = [row for row, group in enumerate(groups) if group not in held]

        frames = self._shuffled(Purpose.FRACTION, [moments[row] for row in train])
        kept = set(frames[: max(1, round(self.fraction * len(frames)))])
        return Splits(labels.take([row for row in train if moments[row] in kept] * self.repeat), labels.take(val), test)

    def _shuffled(self, purpose: Purpose, groups: list[tuple[str, str]]) -> list[tuple[str, str]]:
        distinct = sorted(set(groups))  # Sorted, so that the order of rows and files does not matter.
        return [distinct[i] for i in random_for(purpose, self.split_seed).permutation(len(distinct))]

    def _validation_groups(self, groups: list[tuple[str, str]]) -> list[tuple[str, str]]:
        needed = self.folds if self.fold is not None else 2 if self.val_fraction else 1
        if len(groups) < needed:
            other = "dataset.split=frame" if self.split == "session" else "dataset.val_fraction=0 and no fold"
            raise InputError(
                f"This split needs {needed} labelled {self.split}s, and there are {len(groups)}. Use {other}."
            )
        if self.fold is not None:
            return groups[self.fold :: self.folds]
        return groups[: np.clip(round(self.val_fraction * len(groups)), needed - 1, len(groups) - 1)]


def _without_test_images(labels: Labels, test: Labels) -> Labels:
    """Return the labels without the test images, and without the other views of those images' moments."""
    if not len(test):
        return labels
    real = {path: path.resolve() for path in {*labels.image_paths, *test.image_paths}}
    held_out = {i.image._replace(path=real[i.image.path]) for i in test.instances}
    moments = {moment_of(i) for i in labels.instances if i.image._replace(path=real[i.image.path]) in held_out}
    rest = [row for row, instance in enumerate(labels.instances) if moment_of(instance) not in moments]
    if len(rest) < len(labels):
        log.info("%d labelled instances show test frames, and are left out of training.", len(labels) - len(rest))
    return labels.take(rest)
