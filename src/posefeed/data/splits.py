"""Seeded splits into training, validation and test frames, and what they hold out."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Literal, Self, TypeVar

import numpy as np
import xxhash

from posefeed.data.alike import equal_images
from posefeed.data.digests import digest_of_boxes, digest_of_images, digest_of_labels
from posefeed.data.groups import NEAR, Group, Grouper, Kind, Moment, is_of_recording, original_of
from posefeed.data.views import moment_of
from posefeed.errors import InputError, check_choice
from posefeed.formats.baseline import NEW_SESSIONS
from posefeed.formats.images import ImageRef
from posefeed.formats.labels import Instance, Labels
from posefeed.formats.labels.model import concatenate
from posefeed.formats.sessions import session_of, view_of
from posefeed.video.plan import Purpose, random_for

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_MOST_IN_EPOCH = 10_000_000
_LEAST_SESSIONS = 3
_LEAST_TO_CUT = 10  # Fewer frames than this cannot spare the neighbours of a stretch.
_USUAL_FRAMES = 100  # By default, sessions and stretches hold out this many, but from a tenth to a fifth of all.
_LEEWAY = 1 / 3  # If 20% of the frames are wanted, from 13% to 27% will do, ...
_LARGEST_OVER_SHARE = 0.2  # ... and a single session or stretch may have up to 40%.

_PLURALS = {"frame": "frames", "stretch": "stretches", "session": "sessions"}
_SAME_SESSIONS = "other frames of sessions that were trained on"
_STRETCHES = "stretches of time within sessions that were trained on"
_FRAMES = "single frames, which may be much like training frames"

T = TypeVar("T", Group, Moment)


@dataclass(frozen=True)
class Splits:
    """The labels, divided by what they are used for.

    Attributes:
        train: What the model learns from. An instance is there as many times as it is repeated.
        val: What training is watched by, and the confidence is calibrated on.
        test: What the finished model is measured on.
        kind: What was set aside for validation.
        gap: Neighbours of validation frames, which may be learnt from only once the error has been measured.
        had_test_frames: Whether test frames, or copies of them, were taken out of the other labels.
    """

    train: Labels
    val: Labels
    test: Labels
    kind: Kind = "frame"
    gap: Labels | None = None
    had_test_frames: bool = False

    def map(self, change: Callable[[Labels], Labels]) -> Self:
        """Return the splits with this `change` made to each part."""
        gap = change(self.gap) if self.gap else None
        return replace(self, train=change(self.train), val=change(self.val), test=change(self.test), gap=gap)

    @property
    def measured_on(self) -> dict[str, str]:
        """Words that say what kind of frames `"val"` and `"test"` hold. An empty part has none."""
        words = {}
        if len(self.val):
            model_labels = [each for each in self.train.instances if each.by_model]
            sessions = _SAME_SESSIONS if _share_a_recording(self.val.instances, model_labels) else NEW_SESSIONS
            words["val"] = {"frame": _FRAMES, "stretch": _STRETCHES, "session": sessions}[self.kind]
        if len(self.test):
            seen = [*self.train.instances, *self.val.instances]
            # A SLEAP package does not say which video a frame was cut from.
            if any(i.image.dataset or not is_of_recording(i.image) for i in (*seen, *self.test.instances)):
                words["test"] = _FRAMES
            elif self.had_test_frames or _share_a_recording(self.test.instances, seen):
                words["test"] = _SAME_SESSIONS
            else:
                words["test"] = NEW_SESSIONS
        return words

    @property
    def train_and_val(self) -> Labels:
        """All that a model may learn once its error has been measured. The training rows keep their numbers."""
        return concatenate([self.train, self.val, *([self.gap] if self.gap else [])])

    @property
    def held_out(self) -> list[Instance]:
        """The instances of validation and test."""
        return [*self.val.instances, *self.test.instances]

    def record(self) -> dict[str, object]:
        """Return the images of each part, as the run folder's `split.json` lists them. Model labels are left out."""
        images = {
            name: sorted({str(each.image) for each in labels.instances if not each.by_model})
            for name, labels in (("train", self.train), ("val", self.val), ("test", self.test))
        }
        return {"format_version": FORMAT_VERSION, "kind": self.kind, "measured_on": self.measured_on, **images}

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

    So do equal images, and the augmented copies of a frame that Roboflow exports.

    Attributes:
        split: What is set aside for validation: whole sessions, stretches of time, or single frames. `"auto"` is the
            first of these that the labels allow.
        split_method: With `"name"`, a frame's side depends only on its name and the seed, so that more labels move no
            frame into validation; the shares are then met on average. `"shuffle"` meets them exactly, and draws the
            split anew whenever the frames change.
        val_fraction: The share that is set aside. None is a tenth, or up to a fifth for sessions and stretches.
        careful_split: False goes by names alone: equal images are not looked for, sessions are counted and not
            weighed, and `"auto"` means single frames.
        fold: Validate on this one of `folds` parts instead, counted from 0.
        folds: The number of parts for cross-validation.
        split_seed: Decides the split.
        fraction: The share of the training frames that is used. A smaller share's frames are among a larger one's.
        repeat: How many times each training frame appears in an epoch.
    """

    split: Kind | Literal["auto"] = "auto"
    split_method: Literal["name", "shuffle"] = "name"
    val_fraction: float | None = None
    careful_split: bool = True
    fold: int | None = None
    folds: int = 5
    split_seed: int = 0
    fraction: float = 1.0
    repeat: int = 1

    def __post_init__(self) -> None:
        check_choice("dataset.split", self.split, ("auto", *_PLURALS))
        check_choice("dataset.split_method", self.split_method, ("name", "shuffle"))
        for key, holds, rule in (
            ("val_fraction", 0 <= (self.val_fraction or 0) < 1, "at least 0 and below 1"),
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
        test, count = labels.take([]) if test is None else test, len(labels)
        equal = equal_images(labels, test) if self.careful_split else []
        labels = _without_test_images(labels, test, equal)
        has_point = np.isfinite(labels.keypoints).any(axis=(1, 2))
        if not has_point.any():
            raise InputError("No labelled point is left to train on. Check the label files and the dataset's options.")
        grouper = Grouper(labels, equal, self.split_seed, root)
        moments = grouper.of_rows
        counted = set(compress(moments, has_point) if self.careful_split else moments)
        kind, groups = self._grouped(grouper, counted)
        chosen = set(self._held(kind, Counter(groups[moment] for moment in counted)))
        held = {moment for moment, group in groups.items() if group in chosen}
        near = _gap(grouper, held, counted) if kind == "stretch" else set()

        frames = self._shuffled(Purpose.FRACTION, groups.keys() - held - near)
        kept = set(frames[: max(1, round(self.fraction * len(frames)))])
        train, val, gap = ([row for row, moment in enumerate(moments) if moment in side] for side in (kept, held, near))
        check_repeat("dataset.repeat", self.repeat, len(train))
        parts = labels.take(train * self.repeat), labels.take(val), test
        return Splits(*parts, kind, gap=labels.take(gap), had_test_frames=len(labels) < count)

    def _grouped(self, grouper: Grouper, counted: set[Moment]) -> tuple[Kind, dict[Moment, Group]]:
        """Return the kind of split, which for `auto` is the first that the labels allow, and each moment's group."""
        is_auto = self.split == "auto" and self.careful_split
        wanted, most = self._sizes(len(counted))
        if self.split == "session" or (is_auto and grouper.has_sessions):
            groups = grouper.sessions()
            sizes = Counter(groups[moment] for moment in counted).values()
            # Folds hold out every session in turn, so none may be too large.
            has_small = sum(size for size in sizes if size <= most) >= (
                wanted / 2 if self.fold is None else len(counted)
            )
            if not is_auto or (len(sizes) >= max(_LEAST_SESSIONS, self._needed) and has_small):
                return "session", groups
        if self.split == "stretch" or (is_auto and grouper.has_times):
            groups = grouper.stretches(most, self._needed)
            can_cut = len(counted) >= _LEAST_TO_CUT or not grouper.has_run_over(most)
            if not is_auto or (len({groups[moment] for moment in counted}) >= self._needed and can_cut):
                return "stretch", groups
        return "frame", grouper.frames()

    @property
    def _needed(self) -> int:
        """The fewest groups that can be split."""
        return self.folds if self.fold is not None else 1 if self.val_fraction == 0 else 2

    def _share(self, frames: int, *, of_large_groups: bool) -> float:
        if self.fold is not None:
            return 1 / self.folds
        default = float(np.clip(_USUAL_FRAMES / frames, 0.1, 0.2)) if of_large_groups else 0.1
        return default if self.val_fraction is None else self.val_fraction

    def _sizes(self, frames: int) -> tuple[float, float]:
        """Return how many of the `frames` sessions or stretches should hold out, and the most that one may have."""
        share = self._share(frames, of_large_groups=True)
        return share * frames, (share + _LARGEST_OVER_SHARE) * frames

    def _held(self, kind: Kind, sizes: Counter[Group]) -> list[Group]:
        """Return the groups to validate on, given each one's number of frames."""
        if len(sizes) < self._needed:
            other = "dataset.val_fraction=0 and no fold" if kind == "frame" else "dataset.split=frame"
            raise InputError(
                f"This split needs {self._needed} labelled {_PLURALS[kind]}, and there are {len(sizes)}"
                f"{' that differ' if self.careful_split else ''}. Use {other}."
            )
        by_name = self.split_method == "name"
        order = sorted(sizes, key=lambda each: (each.lot, each)) if by_name else self._shuffled(Purpose.SPLIT, sizes)
        if self.fold is not None:
            if by_name and len({int(group.lot * self.folds) for group in order}) == self.folds:
                return [group for group in order if int(group.lot * self.folds) == self.fold]
            if by_name:
                log.warning(
                    "There are too few %s to fill every fold by name, so they are dealt out in turn. "
                    "More labels will change the folds.",
                    _PLURALS[kind],
                )
            return order[self.fold :: self.folds]
        weighs = self.careful_split and kind != "frame"
        share = self._share(sizes.total(), of_large_groups=weighs)
        count = sum(group.lot < share for group in order) if by_name else round(share * len(order))
        if weighs and share:
            return self._within_bounds(order, count, sizes)[: len(order) - 1]
        return order[: np.clip(count, int(share > 0), len(order) - 1)]

    def _within_bounds(self, order: list[Group], count: int, sizes: Counter[Group]) -> list[Group]:
        """Return the first `count` groups, with more if they have too few frames, and without any that add too many."""
        (wanted, most), held, frames = self._sizes(sizes.total()), [], 0
        for rank, group in enumerate(order):
            fits = frames + sizes[group] <= (1 + _LEEWAY) * wanted or (frames < wanted / 2 and sizes[group] <= most)
            if fits and (rank < count or frames < (1 - _LEEWAY) * wanted):
                held.append(group)
                frames += sizes[group]
        return held or [min(order, key=sizes.__getitem__)]

    def _shuffled(self, purpose: Purpose, items: Iterable[T]) -> list[T]:
        ordered = sorted(items)  # So the order of rows and files does not matter.
        return [ordered[i] for i in random_for(purpose, self.split_seed).permutation(len(ordered))]


def _gap(grouper: Grouper, held: set[Moment], counted: set[Moment]) -> set[Moment]:
    """Return the neighbours of the `held` moments. The gap is narrowed until it takes at most a third of the rest."""
    distances = grouper.neighbours_of(held)
    for width in range(NEAR, 0, -1):
        gap = {moment for moment, distance in distances.items() if distance <= width}
        if gap and 3 * len(gap & counted) <= len(counted - held):
            log.info("%d frames lie within %d of a validation frame, and are held out with it.", len(gap), width)
            return gap
    return set()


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


def _share_a_recording(some: list[Instance], others: list[Instance]) -> bool:
    return not {each.image.recording for each in some}.isdisjoint(each.image.recording for each in others)


def _without_test_images(labels: Labels, test: Labels, equal: list[set[ImageRef]]) -> Labels:
    """Return the labels without the test images, their copies, and the other views of those images' moments."""
    if not len(test):
        return labels
    real = {path: path.resolve() for path in {*labels.image_paths, *test.image_paths}}

    def place_of(instance: Instance) -> ImageRef | str:
        image = instance.image
        return original_of(image) or ImageRef(real[image.path], image.frame, image.dataset)

    held_out = set(map(place_of, test.instances))
    tested = {each.image for each in test.instances}
    copies = {image for images in equal if images & tested for image in images}
    moments = {moment_of(each) for each in labels.instances if place_of(each) in held_out or each.image in copies}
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
