"""Seeded splits into training, validation and test frames, what they hold out, and hashes that show a change."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import xxhash

from posefeed.data.views import moment_of
from posefeed.errors import InputError, check_choice
from posefeed.formats.images import ImageRef
from posefeed.formats.labels import Instance, Labels
from posefeed.formats.sessions import session_of, view_of
from posefeed.video.plan import Purpose, random_for

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_MOST_IN_EPOCH = 10_000_000
_COPY = re.compile(r"(.+?)\.rf\.[0-9A-Za-z]{16,}.*")  # Roboflow calls its copies of a frame <frame>.rf.<hash>.jpg.

_Group = tuple[str, str]  # A session and the name of a frame in it. The name is empty where whole sessions are split.
_BUDGET = 2**29  # About this many bytes are read from all the files together, ...
_LEAST_BUDGET = 2**14  # ... but at least this many from each.
_SAMPLES = 16


@dataclass(frozen=True)
class Splits:
    """The labels, divided by what they are used for.

    Attributes:
        train: What the model learns from. An instance is there as many times as it is repeated.
        val: What training is watched by, and the confidence is calibrated on.
        test: What the finished model is measured on.
    """

    train: Labels
    val: Labels
    test: Labels

    @property
    def held_out(self) -> list[Instance]:
        """The instances of validation and test."""
        return [*self.val.instances, *self.test.instances]

    def record(self) -> dict[str, object]:
        """Return the images of each part, as the run folder's `split.json` lists them. Model labels are left out."""
        images = {
            name: sorted({str(each.image) for each in labels.instances if not each.by_model})
            for name, labels in vars(self).items()
        }
        return {"format_version": FORMAT_VERSION, **images}

    def digest(self) -> str:
        """Return a hash of the training and validation labels, which does not depend on the folder that they lie in."""
        parts = [
            ([i.image.path.name for i in part.instances], part.keypoints.tolist()) for part in (self.train, self.val)
        ]
        return xxhash.xxh3_64_hexdigest(repr(parts).encode())

    def contents(self) -> dict[str, str]:
        """Return a hash of each thing that a run depends on, by a name that a message can use.

        The hashes come from what the files hold, so copying or moving the project changes none. The names of those
        that only the test error depends on begin with "test".
        """
        parts = {"training": self.train, "validation": self.val, "test": self.test}
        return {
            **{f"{name} labels": digest_of_labels(labels) for name, labels in parts.items()},
            **{f"{name} images": digest_of_images(labels) for name, labels in parts.items()},
            "boxes": digest_of_boxes(self.train, self.val),
            "test boxes": digest_of_boxes(self.test),
        }


@dataclass(frozen=True, kw_only=True)
class Splitter:
    """Divides labels into training and validation. The views and animals of one moment always stay together.

    So do the augmented copies of a frame that Roboflow exports.

    Attributes:
        split: Whether single frames or whole sessions are set aside for validation.
        split_method: With `"name"`, a frame's side depends only on its name and the seed, so that more labels move no
            frame into validation; the shares are then met on average. `"shuffle"` meets them exactly, and draws the
            split anew whenever the frames change.
        val_fraction: The share of the frames or sessions that is set aside.
        fold: Validate on this one of `folds` parts instead, counted from 0.
        folds: The number of parts for cross-validation.
        split_seed: Decides the split.
        fraction: The share of the training frames that is used. A smaller share's frames are among a larger one's.
        repeat: How many times each training frame appears in an epoch.
    """

    split: Literal["frame", "session"] = "frame"
    split_method: Literal["name", "shuffle"] = "name"
    val_fraction: float = 0.1
    fold: int | None = None
    folds: int = 5
    split_seed: int = 0
    fraction: float = 1.0
    repeat: int = 1

    def __post_init__(self) -> None:
        check_choice("dataset.split_method", self.split_method, ("name", "shuffle"))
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

    def __call__(self, labels: Labels, test: Labels | None = None, *, root: Path | None = None) -> Splits:
        """Split labels.

        Args:
            labels: The labels to train and validate on.
            test: The labels to measure on. Every moment that they show is left out of the others.
            root: The dataset's folder, whose own name is no part of the name of an image that lies directly in it.
        """
        test = labels.take([]) if test is None else test
        labels = _without_test_images(labels, test)
        if not np.isfinite(labels.keypoints).any():
            raise InputError("No labelled point is left to train on. Check the label files and the dataset's options.")
        moments = _moments(labels.instances)
        groups = moments if self.split == "frame" else [(session, "") for session, _ in moments]
        self._check_enough(len(set(groups)))
        if self.split_method == "name":
            names = {group: _name_of(i, group, root) for i, group in zip(labels.instances, groups, strict=True)}
            held = set(self._held_by_name(names))
        else:
            held = set(self._held_by_rank(self._shuffled(Purpose.SPLIT, groups)))
        val = [row for row, group in enumerate(groups) if group in held]
        train = [row for row, group in enumerate(groups) if group not in held]

        frames = self._shuffled(Purpose.FRACTION, [moments[row] for row in train])
        kept = set(frames[: max(1, round(self.fraction * len(frames)))])
        train = [row for row in train if moments[row] in kept]
        check_repeat("dataset.repeat", self.repeat, len(train))
        return Splits(labels.take(train * self.repeat), labels.take(val), test)

    def _check_enough(self, count: int) -> None:
        needed = self.folds if self.fold is not None else 2 if self.val_fraction else 1
        if count < needed:
            other = "dataset.split=frame" if self.split == "session" else "dataset.val_fraction=0 and no fold"
            raise InputError(f"This split needs {needed} labelled {self.split}s, and there are {count}. Use {other}.")

    def _shuffled(self, purpose: Purpose, groups: list[_Group]) -> list[_Group]:
        distinct = sorted(set(groups))  # Sorted, so that the order of rows and files does not matter.
        return [distinct[i] for i in random_for(purpose, self.split_seed).permutation(len(distinct))]

    def _held_by_rank(self, order: list[_Group]) -> list[_Group]:
        if self.fold is not None:
            return order[self.fold :: self.folds]
        return self._first(order, round(self.val_fraction * len(order)))

    def _held_by_name(self, names: dict[_Group, str]) -> list[_Group]:
        """Give each group a number from 0 to 1 by its name, and return those in the validation's part of that range."""
        texts = {group: f"{self.split_seed}/{name}".encode(errors="surrogateescape") for group, name in names.items()}
        numbers = {group: (xxhash.xxh3_64_intdigest(text) >> 11) / 2**53 for group, text in texts.items()}
        order = sorted(numbers, key=lambda group: (numbers[group], group))
        if self.fold is None:
            return self._first(order, sum(number < self.val_fraction for number in numbers.values()))
        folds = {group: int(number * self.folds) for group, number in numbers.items()}
        if len(set(folds.values())) == self.folds:
            return [group for group in order if folds[group] == self.fold]
        log.warning(
            "There are too few %ss to fill every fold by name, so they are dealt out in turn. "
            "More labels will change the folds.",
            self.split,
        )
        return self._held_by_rank(order)

    def _first(self, order: list[_Group], count: int) -> list[_Group]:
        """Return the first `count` groups, but at least one if any is wanted, and never all."""
        return order[: np.clip(count, int(self.val_fraction > 0), len(order) - 1)]


class HeldOut:
    """The frames of some held-out `instances`. A model may not see them, in a video or from other `views` either.

    An image belongs to the video that its folder is named after. A SLEAP package does not say which video a frame was
    cut from, so its frames count for every video.
    """

    def __init__(self, instances: Iterable[Instance], views: Collection[str]) -> None:
        self._views, self._images = views, set[ImageRef]()
        self._frames: dict[str | None, set[int]] = defaultdict(set)  # By session, with those of packages under None.
        for image in {each.image for each in instances}:
            self._images.add(image._replace(path=image.path.resolve()))
            numbers = self._frames[None if image.dataset else self._session(image.recording)]
            numbers.update([] if image.number is None else [image.number])

    def frames_of(self, video: Path) -> list[int]:
        """Return the numbers of the held-out frames of `video`, in order."""
        return sorted(self._frames_in(video.stem))

    def has_session_of(self, video: Path) -> bool:
        """Return whether an image's name says that it comes from `video`, or from another view of its session."""
        return self._session(video.stem) in self._frames

    def __contains__(self, image: ImageRef) -> bool:
        is_same_file = image._replace(path=image.path.resolve()) in self._images
        return is_same_file or image.number in self._frames_in(image.recording)

    def _frames_in(self, recording: str) -> set[int]:
        return self._frames.get(self._session(recording), set()) | self._frames.get(None, set())

    def _session(self, recording: str) -> str:
        view = view_of(recording, self._views)
        return (view and session_of(recording, view)) or recording


def check_repeat(key: str, repeat: int, count: int) -> None:
    """Raise `InputError` if `count` instances, each `repeat` times, would not fit in memory. It names the `key`."""
    if repeat > (most := max(1, _MOST_IN_EPOCH // max(1, count))):
        raise InputError(f"{key} is {repeat}, but must be at most {most:,} for {count:,} instances.")


def _original_of(image: ImageRef) -> str | None:
    """Return the name of the frame that an `image` is Roboflow's copy of, or None if it is no such copy."""
    match = _COPY.fullmatch(image.path.name) if image.frame is None else None
    return match[1] if match else None


def _moments(instances: list[Instance]) -> list[_Group]:
    """Return each instance's session and frame. All copies of a frame get the same, whichever folders they lie in."""
    moments, first = [moment_of(each) for each in instances], dict[str, _Group]()
    originals = [_original_of(each.image) for each in instances]
    for original, (session, _) in sorted(zip(originals, moments, strict=True), key=lambda pair: pair[1]):
        if original:
            first.setdefault(original, (session, original))
    return [first[original] if original else moment for original, moment in zip(originals, moments, strict=True)]


def _name_of(instance: Instance, group: _Group, root: Path | None) -> str:
    """Return a name for a frame or a session that stays the same when the dataset is moved."""
    image, (session, frame) = instance.image, group
    if image.dataset is not None:  # SLEAP saves each version of a package under a new name, and keeps its datasets'.
        return f"{'' if image.path.suffix == '.slp' else image.path.name}/{image.dataset}/{frame}"
    return f"{'' if Path(session) == root else Path(session).name}/{frame}"


def _without_test_images(labels: Labels, test: Labels) -> Labels:
    """Return the labels without the test images, their copies, and the other views of those images' moments."""
    if not len(test):
        return labels
    real = {path: path.resolve() for path in {*labels.image_paths, *test.image_paths}}

    def place_of(instance: Instance) -> ImageRef | str:
        image = instance.image
        return _original_of(image) or ImageRef(real[image.path], image.frame, image.dataset)

    held_out = set(map(place_of, test.instances))
    moments = {moment_of(instance) for instance in labels.instances if place_of(instance) in held_out}
    moments |= set(map(moment_of, _packaged_twice(labels, test)))
    rest = [row for row, instance in enumerate(labels.instances) if moment_of(instance) not in moments]
    if len(rest) < len(labels):
        log.info("%d labelled instances show test frames, and are left out of training.", len(labels) - len(rest))
    return labels.take(rest)


def _packaged_twice(labels: Labels, test: Labels) -> Iterator[Instance]:
    """Yield the instances whose frame is among the `test` labels in another file, of which one is a SLEAP package.

    A package holds copies of frames, so they are known by their number, and by a point in the very same place.
    """
    rows, points = defaultdict[int | None, list[int]](list), test.with_keypoints(labels.keypoint_names).keypoints
    for row, each in enumerate(test.instances):
        if each.image.frame is not None:
            rows[each.image.frame].append(row)
    for each, pose in zip(labels.instances, labels.keypoints, strict=True):
        same = [row for row in rows[each.image.frame] if each.image.dataset or test.instances[row].image.dataset]
        if (points[same] == pose).all(axis=-1).any():
            yield each


def digest_of_labels(labels: Labels) -> str:
    """Return a hash of the names, points and frames of the `labels`, without their folders and their boxes."""
    rows = [(i.image.path.name, i.image.dataset, i.image.frame, i.individual, i.view) for i in labels.instances]
    return _digest(ascii((labels.keypoint_names, rows)).encode(), _bytes_of(labels.keypoints), labels.hidden.tobytes())


def digest_of_boxes(*parts: Labels) -> str:
    """Return a hash of the boxes of the labels in `parts`."""
    return _digest(*(_bytes_of(labels.boxes) for labels in parts))


def digest_of_images(labels: Labels) -> str:
    """Return a hash of the files that hold the images of the `labels`, in their order.

    Files are read whole up to half a gigabyte in all. One that exceeds its share of that is sampled evenly.
    """
    images = (image for instance in labels.instances for image in (instance.image, *instance.context))
    paths = list(dict.fromkeys(image.path for image in images))
    budget = max(_LEAST_BUDGET, _BUDGET // max(1, len(paths)))
    with ThreadPoolExecutor(4) as pool:
        return _digest(*pool.map(partial(_digest_of_file, budget=budget), paths))


def _digest_of_file(path: Path, budget: int) -> bytes:
    size, length = path.stat().st_size, budget // _SAMPLES
    starts = (
        range(0, size, length) if size <= budget else (n * (size - length) // (_SAMPLES - 1) for n in range(_SAMPLES))
    )
    digest = xxhash.xxh3_128(str(size).encode())
    with path.open("rb") as file:
        for start in starts:
            file.seek(start)
            digest.update(file.read(min(length, size)))
    return digest.digest()


def _bytes_of(values: np.ndarray) -> bytes:
    """Return the bytes of numbers, with one pattern for every NaN."""
    return np.where(np.isnan(values), np.nan, values).astype("<f8").tobytes()


def _digest(*parts: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(b"".join(parts))
