"""The one in-memory model of labels, whatever file they came from."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, count
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np

from posefeed.errors import InputError, Problems
from posefeed.formats.images import ImageRef

SOLE_INDIVIDUAL = "individual_0"
SOLE_CLASS = "animal"
_ROUNDING = 0.051  # Pixels. A spreadsheet may have rounded a table to one decimal.

Pairs = list[tuple[str, str]]
Blank = Literal["hidden", "unknown"]  # What an empty label can mean.
Region = tuple[int, int, int, int]  # x, y, h, w in pixels.


class Cut(NamedTuple):
    """The part of a video's frames that labelled images show.

    Attributes:
        region: x, y, h, w in the video's pixels. A label at (0, 0) of the image lies at (x, y) of the frame.
        frame_size: The height and width of the whole frames, or None if the video is not at hand.
    """

    region: Region
    frame_size: tuple[int, int] | None


class Source(NamedTuple):
    """One of several projects that were joined: its folder, and its own keypoints in its own order."""

    root: Path
    keypoint_names: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Instance:
    """What is known of one animal in one image, apart from its keypoints.

    Attributes:
        image: Where the image is.
        origin: The label file and row, for messages.
        individual: The animal's name.
        category: Its class, such as its species.
        box: Its box as x, y, h, w in source pixels, if it has one.
        view: The camera's name, in a project with several.
        context: For a context model, the two images before this one and the two after.
        stated_size: The image's height and width, if the label file gives them.
        blank: The keypoints that the file leaves empty without saying why.
        blank_means: What the tool that writes such files takes an empty label for.
        by_model: Whether a model placed its points, and no person has checked them.
        cut: The part of its video's frames that a model sees. An image file holds only this part.
        unposed: For each other animal that is in the image but has no points, its box, or None if it has none.
        source: The project that it comes from, if several were joined.
    """

    image: ImageRef
    origin: str = ""
    individual: str = SOLE_INDIVIDUAL
    category: str = SOLE_CLASS
    box: tuple[float, ...] | None = None
    view: str | None = None
    context: tuple[ImageRef, ...] = ()
    stated_size: tuple[int, int] | None = None
    blank: tuple[str, ...] = ()
    blank_means: Blank = "unknown"
    by_model: bool = False
    cut: Cut | None = None
    unposed: tuple[tuple[float, ...] | None, ...] = ()
    source: Source | None = None


@dataclass(frozen=True, eq=False)
class Labels:
    """N labelled instances with K keypoints each. An instance is one animal in one image.

    Attributes:
        keypoint_names: The K names.
        instances: The N instances.
        keypoints: (N, K, 2) x and y in source pixels, NaN if missing.
        hidden: (N, K), true where a point is missing because it is labelled as out of sight.
        skeleton: Pairs of keypoint names that are joined by a line.
        flip_pairs: Pairs of keypoint names that swap in a mirrored image.
    """

    keypoint_names: list[str]
    instances: list[Instance]
    keypoints: np.ndarray
    hidden: np.ndarray
    skeleton: Pairs = field(default_factory=list)
    flip_pairs: Pairs = field(default_factory=list)

    @classmethod
    def from_arrays(
        cls, keypoint_names: Sequence[str], image_paths: Sequence[Path | str], keypoints: np.ndarray
    ) -> Self:
        """Make labels that have one animal in each image file.

        Args:
            keypoint_names: The K names.
            image_paths: The N image files.
            keypoints: (N, K, 2) x and y in the images' pixels, NaN if missing.
        """
        keypoints = np.array(keypoints, dtype=float)
        if keypoints.shape != (shape := (len(image_paths), len(keypoint_names), 2)):
            raise InputError(f"keypoints has the shape {keypoints.shape}, but the images and names call for {shape}.")
        keypoints[np.isnan(keypoints).any(axis=-1)] = np.nan
        instances = [Instance(ImageRef(Path(path).absolute()), f"row {row}") for row, path in enumerate(image_paths)]
        return cls(list(keypoint_names), instances, keypoints, np.zeros(shape[:2], bool))

    def __len__(self) -> int:
        return len(self.instances)

    @property
    def image_paths(self) -> list[Path]:
        """Each instance's image file, or the video or package that holds its frame."""
        return [instance.image.path for instance in self.instances]

    @property
    def individuals(self) -> list[str]:
        """The name of each instance's animal."""
        return [instance.individual for instance in self.instances]

    @property
    def classes(self) -> list[str]:
        """The name of each instance's class."""
        return [instance.category for instance in self.instances]

    @property
    def views(self) -> list[str]:
        """The names of the cameras, each once. It is empty for a project with one view."""
        return list(dict.fromkeys(instance.view for instance in self.instances if instance.view))

    @property
    def boxes(self) -> np.ndarray:
        """(N, 4) boxes as x, y, h, w in source pixels; NaN where the file gives none."""
        return np.array([instance.box or [np.nan] * 4 for instance in self.instances], dtype=float).reshape(-1, 4)

    def take(self, rows: Iterable[int]) -> Self:
        """Return the instances at these `rows`, in this order. A row may be taken more than once."""
        rows = list(rows)
        instances = [self.instances[row] for row in rows]
        return replace(self, instances=instances, keypoints=self.keypoints[rows], hidden=self.hidden[rows])

    def by_source(self) -> Iterator[tuple[list[int], Self]]:
        """Yield the rows of each project that was joined into these labels, and those rows with its own keypoints."""
        rows = defaultdict(list)
        for row, instance in enumerate(self.instances):
            rows[instance.source].append(row)
        for source, own in rows.items():
            names = source.keypoint_names if source else self.keypoint_names
            yield own, self.take(own).with_keypoints([name for name in names if name in self.keypoint_names])

    def noting_unposed(self, unposed: Iterable[Instance]) -> Self:
        """Return the labels, with each instance knowing which of these animals without points share its image."""
        boxes = defaultdict(list)
        for each in unposed:
            boxes[each.image].append(each.box)
        return replace(self, instances=[replace(i, unposed=(*i.unposed, *boxes[i.image])) for i in self.instances])

    def noting_blanks(self, meaning: Blank, blank: np.ndarray | None = None) -> Self:
        """Return the labels with their empty points noted in the instances. A reader calls this.

        Args:
            meaning: What the format's own tool takes an empty label for.
            blank: (N, K), true where the file leaves a point empty without saying why. None is every missing point.
        """
        missing = np.isnan(self.keypoints[..., 0])
        blank = missing if blank is None else blank
        is_begun = ~missing.all(axis=1, keepdims=True)  # In a frame without any point, nobody has looked for them.
        instances = [
            replace(instance, blank=tuple(compress(self.keypoint_names, row)), blank_means=meaning)
            for instance, row in zip(self.instances, (blank & is_begun).tolist(), strict=True)
        ]
        return replace(self, instances=instances)

    def with_blanks_as(self, meaning: Blank | Literal["auto"]) -> Self:
        """Return the labels with their empty points hidden, if that is their `meaning`. `"auto"` asks their format."""
        names, hidden = np.array(self.keypoint_names), self.hidden.copy()
        for row, instance in enumerate(self.instances):
            if instance.blank and (instance.blank_means if meaning == "auto" else meaning) == "hidden":
                hidden[row] |= np.isin(names, instance.blank) & np.isnan(self.keypoints[row, :, 0])
        return replace(self, hidden=hidden)

    def with_keypoints(self, names: Sequence[str]) -> Self:
        """Return the labels with the keypoints in `names`, in that order. A new keypoint is missing everywhere."""
        known = {name: column for column, name in enumerate(self.keypoint_names)}
        columns = [known.get(name, -1) for name in names]
        return replace(
            self,
            keypoint_names=list(names),
            keypoints=np.pad(self.keypoints, [(0, 0), (0, 1), (0, 0)], constant_values=np.nan)[:, columns],
            hidden=np.pad(self.hidden, [(0, 0), (0, 1)])[:, columns],
            skeleton=[pair for pair in self.skeleton if set(pair) <= set(names)],
            flip_pairs=[pair for pair in self.flip_pairs if set(pair) <= set(names)],
        )


def concatenate(parts: Sequence[Labels]) -> Labels:
    """Return the instances of all the `parts`, with keypoints matched by name and in the order first met."""
    names = list(dict.fromkeys(name for part in parts for name in part.keypoint_names))
    parts = [part.with_keypoints(names) for part in parts]
    return Labels(
        keypoint_names=names,
        instances=[instance for part in parts for instance in part.instances],
        keypoints=np.concatenate([part.keypoints for part in parts]),
        hidden=np.concatenate([part.hidden for part in parts]),
        skeleton=list(dict.fromkeys(pair for part in parts for pair in part.skeleton)),
        flip_pairs=list({frozenset(pair): pair for part in parts for pair in part.flip_pairs}.values()),
    )


def rows_not_in(labels: Labels, others: Labels) -> list[int]:
    """Return the rows of `labels` with a point that `others` lack or have elsewhere, for that image and animal."""
    known = {(instance.image, instance.individual): row for row, instance in enumerate(others.instances)}
    rows = [known.get((instance.image, instance.individual), -1) for instance in labels.instances]
    points = others.with_keypoints(labels.keypoint_names).keypoints
    points = np.pad(points, [(0, 1), (0, 0), (0, 0)], constant_values=np.nan)[rows]
    agree = np.isnan(labels.keypoints) | np.isclose(labels.keypoints, points, rtol=0, atol=_ROUNDING)
    return np.flatnonzero(~agree.all(axis=(1, 2))).tolist()


def compare_names(names_by_file: dict[str, list[str]], problems: Problems) -> None:
    """Report label files whose keypoints differ from those of the file that has most.

    Args:
        names_by_file: Each file's keypoint names.
        problems: Gets a warning for a file that only lacks keypoints, since it may be older than they are. It gets an
            error for a file that also has others, since those are probably misspelt.
    """
    reference, expected = max(names_by_file.items(), key=lambda item: len(item[1]))
    for file, names in names_by_file.items():
        lacking, extra = [n for n in expected if n not in names], [n for n in names if n not in expected]
        if extra:
            problems.errors.append(
                f"{file}: keypoint names differ from those of {reference}. It has {', '.join(extra)} and lacks "
                f"{', '.join(lacking)}. Spell them alike."
            )
        elif lacking:
            problems.warnings.append(f"{file}: lacks {', '.join(lacking)} of {reference}; they count as not labelled.")


def individual_names(animals: Sequence[tuple[ImageRef, str | None]]) -> list[str]:
    """Return a name for each of the `animals`, which are given by their image and their track, if they have one.

    Those without a track are numbered within their image, with numbers that no track has.
    """
    tracks = {track for _, track in animals}
    unused = defaultdict[ImageRef, Iterator[int]](lambda: (number for number in count() if str(number) not in tracks))
    return [f"individual_{track or next(unused[image])}" for image, track in animals]


def visible_only(names: Sequence[str], instances: list[Instance], points: Sequence[np.ndarray]) -> Labels:
    """Make labels for a format that cannot mark a point as hidden. Each instance has (K, 2) source pixels."""
    keypoints = np.array(points, dtype=float).reshape(len(instances), len(names), 2)
    return Labels(list(names), instances, keypoints, np.zeros(keypoints.shape[:2], bool))
