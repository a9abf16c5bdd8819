"""The datasets that come with posefeed. A dataset is any function that returns a `Project`."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated

from pydantic import Field, NonNegativeInt

from posefeed.core.files import visible
from posefeed.data.views import Rig
from posefeed.demo.project import ensure_demo_project
from posefeed.errors import InputError, MissingFileError, Problems, some_of
from posefeed.formats.calibration import calibrations_in
from posefeed.formats.images import ImageRef, image_size
from posefeed.formats.labels import Instance, Labels, read_labels
from posefeed.formats.labels.cuts import region_for
from posefeed.formats.labels.deeplabcut import project_folder
from posefeed.formats.labels.folders import has_tables, project_videos, read_project_labels
from posefeed.formats.labels.model import Cut, compare_names, concatenate
from posefeed.formats.labels.yolo import find_description, read_yolo
from posefeed.geometry.spaces import Size

Files = Path | list[Path] | None  # Relative to the dataset's root.


@dataclass(frozen=True)
class Project:
    """Everything that a dataset holds.

    Attributes:
        labels: The labels to train and validate on.
        test_labels: Labels that are only used to measure the finished model.
        videos: Videos for the losses that need no labels, and for the frames around labelled ones.
        calibrations: Anipose TOML files, each named after its session or `calibration.toml`.
        problems: What was found wrong while reading.
        box_dir: A folder with a `<video>_bbox.csv` for each video.
        root: The dataset's folder. Its name does not count in the split, so that a copy is split in the same way.
            It is None for a project that was joined from several.
        renamed: The new names that were given to its keypoints, by their old ones.
        added: The keypoints that are known to be newer than some of its labelled frames.
    """

    labels: Labels
    test_labels: Labels | None = None
    videos: list[Path] = field(default_factory=list)
    calibrations: list[Path] = field(default_factory=list)
    problems: Problems = field(default_factory=Problems)
    box_dir: Path | None = None
    root: Path | None = None
    renamed: dict[str, str] = field(default_factory=dict)
    added: list[str] = field(default_factory=list)

    @cached_property
    def parts(self) -> list["Project"]:
        """The projects that were joined into this one, or else itself. A video's name counts only within its part."""
        roots = dict.fromkeys(each.source.root for each in self.labels.instances if each.source)
        return [self._part_in(root) for root in roots] or [self]

    def _part_in(self, root: Path) -> "Project":
        def own(labels: Labels) -> Labels:
            part = labels.take(row for row, i in enumerate(labels.instances) if i.source and i.source.root == root)
            return replace(part, instances=[replace(each, source=None) for each in part.instances])

        test = self.test_labels and own(self.test_labels)
        videos = [video for video in self.videos if video.absolute().parents[1] == root]
        return replace(self, labels=own(self.labels), test_labels=test, videos=videos, root=root)

    @property
    def keypoint_names(self) -> list[str]:
        """The keypoints of its labels and of its test labels."""
        tested = self.test_labels.keypoint_names if self.test_labels else []
        return list(dict.fromkeys(self.labels.keypoint_names + tested))

    @property
    def instances(self) -> list[Instance]:
        """Those of its test labels, and then those of its labels."""
        return [*(self.test_labels.instances if self.test_labels else []), *self.labels.instances]

    @property
    def shared_names(self) -> list[str]:
        """The names that labelled recordings have in more than one of its parts."""
        counts = Counter(name for part in self.parts for name in {each.image.recording for each in part.instances})
        return sorted(name for name, count in counts.items() if count > 1)

    @property
    def views(self) -> list[str]:
        """The names of the cameras, in the order of the labels. It is empty for a project with one view."""
        return self.labels.views

    @property
    def crops(self) -> dict[str, Cut]:
        """For each video whose labelled images show only a part of its frames, by its name without the suffix.

        A name that several parts share gets its part's number, so that no video is cut like its namesake.
        """
        if len(self.parts) == 1:
            return {each.image.recording: each.cut for each in self.instances if each.cut}
        shared = self.shared_names
        return {
            f"{name} (project {number})" if name in shared else name: cut
            for number, part in enumerate(self.parts, 1)
            for name, cut in part.crops.items()
        }

    @cached_property
    def whole_sizes(self) -> set[Size]:
        """The heights and widths of the labelled images, in the recordings of which none was cut."""
        if len(self.parts) > 1:
            return {size for part in self.parts for size in part.whole_sizes}
        crops = self.crops
        return {image_size(each.image) for each in self.labels.instances if each.image.recording not in crops}

    def cut_of(self, video: Path) -> Cut | None:
        """Return the part of `video` that is like the labelled images, or None if that is its whole frames."""
        own = next((part for part in self.parts if video in part.videos), self)
        if not own.crops:
            return None
        size = image_size(ImageRef(video, 0))
        remedy = "Label a frame of it, or leave it out by naming the others with unlabelled.input."
        region = region_for(own.crops, video.stem, size, own.whole_sizes, remedy=remedy)
        return Cut(region, size) if region else None

    @property
    def rig(self) -> Rig:
        """The views together with their calibrations."""
        return Rig(self.views, self.calibrations, self.videos)


def as_project(returned: object) -> Project:
    """Return what a dataset's function has `returned`, or raise `InputError` if that is not a `Project`."""
    if not isinstance(returned, Project):
        raise InputError(
            f"dataset._target_ must return a posefeed.data.project.Project, not {type(returned).__name__}."
        )
    return returned


def project(root: Path, labels: Files = None, test_labels: Files = None, unique_parts: bool | None = None) -> Project:
    """Read a DeepLabCut or Lightning Pose project, or else one that is found to be of SLEAP, COCO or YOLO.

    Args:
        root: The project's folder, or its `config.yaml`, its `labeled-data` or a label file in it.
        labels: Label files, relative to `root`. None finds the project's `CollectedData*` files.
        test_labels: Label files that are measured on and never trained on.
        unique_parts: Keep the body parts that belong to no animal, as an individual called `single`.
    """
    if other := _other_format(root, _paths(root, labels)):
        return other(root, labels, test_labels)
    if root.is_file() and root.suffix.lower() not in (".yaml", ".yml"):
        labels = labels or root.absolute()
    root = folder_of(root)

    def read(files: list[Path], problems: Problems) -> Labels:
        return read_project_labels(
            root, problems, files, test_files=_paths(root, test_labels), unique_parts=bool(unique_parts)
        )

    return _load(root, labels, test_labels, read)


def folder_of(root: Path) -> Path:
    """Return the folder of the project that `root` stands for, as in `project`."""
    if root.is_file():
        return root.parent if root.suffix.lower() in (".yaml", ".yml", ".slp", ".json") else project_folder(root)
    return root.parent if root.name == "labeled-data" else root


def _other_format(root: Path, labels: list[Path]) -> Callable[[Path, Files, Files], Project] | None:
    """Return the function that reads `root` with these label files, or None if they are DeepLabCut's tables."""
    by_suffix = {".slp": sleap, ".json": coco}
    if root.is_file():
        return yolo if find_description(root.parent) == root.absolute() else by_suffix.get(root.suffix.lower())
    if labels and not labels[0].is_dir():
        return by_suffix.get(labels[0].suffix.lower())
    if has_tables(folder_of(root)):
        return None
    if find_description(root):
        return yolo
    found = (read for suffix, read in by_suffix.items() if visible(root, f"*{suffix}") or visible(root, f"*/*{suffix}"))
    return next(found, None)


def demo(
    root: Path,
    views: int = 1,
    occluders: NonNegativeInt = 0,
    arena: Annotated[int, Field(ge=1, le=8)] = 1,
    animals: Annotated[int, Field(ge=1, le=20)] = 1,
) -> Project:
    """Read the generated example project, and write it first if it is not there yet.

    Args:
        root: The project's folder.
        views: The number of cameras.
        occluders: The number of leaves that cover parts of each frame.
        arena: Multiplies the size of the floor and the frames, so that the animal is small in them.
        animals: How many animals there are.
    """
    ensure_demo_project(root, views=views, occluders=occluders, arena=arena, animals=animals)
    return project(root, test_labels=sorted(path.absolute() for path in root.glob("heldout*.csv")))


def sleap(root: Path, labels: Files = None, test_labels: Files = None) -> Project:
    """Read a SLEAP project: a `.slp` or `.pkg.slp` file, or a folder with one.

    `labels` and `test_labels` are as in `project`.
    """
    return _load_files(root, labels, test_labels, "*.slp")


def coco(root: Path, labels: Files = None, test_labels: Files = None) -> Project:
    """Read a COCO keypoint dataset: a `.json` file, or a folder with one.

    `labels` and `test_labels` are as in `project`.
    """
    return _load_files(root, labels, test_labels, "*.json")


def yolo(root: Path, labels: Files = None, test_labels: Files = None) -> Project:
    """Read a YOLO pose dataset, given its folder or its YAML file.

    `labels` and `test_labels` are folders such as `labels/train`. Without `labels`, all are read.
    """
    return _load_files(root, labels, test_labels, None)


def _load_files(root: Path, labels: Files, test_labels: Files, pattern: str | None) -> Project:
    folder = root.parent if root.is_file() else root

    def only_file() -> Path:
        if pattern is None or root.is_file():
            return root
        held_out = {path.resolve() for path in _paths(folder, test_labels)}
        found = visible(root, pattern) or visible(root, f"*/{pattern}")
        found = [path for path in found if path.resolve() not in held_out]
        if len(found) != 1:
            names = some_of(path.relative_to(root) for path in found) or "none"
            raise InputError(
                f"{root} should hold one {pattern} file, and has {names}. Choose with dataset.labels=FILE."
            )
        return found[0]

    def read(files: list[Path], problems: Problems) -> Labels:
        parts = {
            str(path): read_labels(path, root=folder, problems=problems) if pattern else read_yolo(path, problems)
            for path in files or [only_file()]
        }
        compare_names({name: part.keypoint_names for name, part in parts.items()}, problems)
        return concatenate(list(parts.values()))

    return _load(folder, labels, test_labels, read)


def _load(root: Path, labels: Files, test_labels: Files, read: Callable[[list[Path], Problems], Labels]) -> Project:
    if not root.is_dir():
        raise MissingFileError(f"dataset.root {root} does not exist.")
    problems = Problems()
    return Project(
        labels=read(_paths(root, labels), problems),
        test_labels=read(_paths(root, test_labels), problems) if test_labels else None,
        videos=project_videos(root),
        calibrations=calibrations_in(root),
        problems=problems,
        box_dir=root / "bboxes" if (root / "bboxes").is_dir() else None,
        root=root.absolute(),
    )


def _paths(root: Path, files: Files) -> list[Path]:
    """Return the path of each file below `root`. A file that exists only below the working folder is taken there."""
    paths = [files] if isinstance(files, Path) else files or []
    return [path if path.exists() and not (root / path).exists() else root / path for path in paths]
