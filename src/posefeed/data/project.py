"""The datasets that come with posefeed. A dataset is any function that returns a `Project`."""

from collections.abc import Callable
from dataclasses import dataclass, field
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
from posefeed.formats.labels import Labels, read_labels
from posefeed.formats.labels.cuts import region_for
from posefeed.formats.labels.deeplabcut import project_folder
from posefeed.formats.labels.folders import project_videos, read_project_labels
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
    """

    labels: Labels
    test_labels: Labels | None = None
    videos: list[Path] = field(default_factory=list)
    calibrations: list[Path] = field(default_factory=list)
    problems: Problems = field(default_factory=Problems)
    box_dir: Path | None = None
    root: Path | None = None

    @property
    def views(self) -> list[str]:
        """The names of the cameras, in the order of the labels. It is empty for a project with one view."""
        return self.labels.views

    @property
    def crops(self) -> dict[str, Cut]:
        """For each video whose labelled images show only a part of its frames, by its name without the suffix."""
        instances = [*(self.test_labels.instances if self.test_labels else []), *self.labels.instances]
        return {each.image.recording: each.cut for each in instances if each.cut}

    @cached_property
    def whole_sizes(self) -> set[Size]:
        """The heights and widths of the labelled images, in the recordings of which none was cut."""
        crops = self.crops
        return {image_size(each.image) for each in self.labels.instances if each.image.recording not in crops}

    def cut_of(self, video: Path) -> Cut | None:
        """Return the part of `video` that is like the labelled images, or None if that is its whole frames."""
        if not self.crops:
            return None
        size = image_size(ImageRef(video, 0))
        remedy = "Label a frame of it, or leave it out by naming the others with unlabelled.input."
        region = region_for(self.crops, video.stem, size, self.whole_sizes, remedy=remedy)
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


def project(root: Path, labels: Files = None, test_labels: Files = None, unique_parts: bool = False) -> Project:
    """Read a DeepLabCut or Lightning Pose project.

    Args:
        root: The project's folder, or its `config.yaml`, its `labeled-data` or a label file in it.
        labels: Label files, relative to `root`. None finds the project's `CollectedData*` files.
        test_labels: Label files that are measured on and never trained on.
        unique_parts: Keep the body parts that belong to no animal, as an individual called `single`.
    """
    if root.is_file() and root.suffix.lower() in (".slp", ".json"):
        return (sleap if root.suffix.lower() == ".slp" else coco)(root, labels, test_labels)
    if root.is_file() and root.suffix.lower() in (".yaml", ".yml"):
        if find_description(root.parent) == root.absolute():
            return yolo(root, labels, test_labels)
        root = root.parent
    elif root.is_file():
        root, labels = project_folder(root), labels or root.absolute()
    elif root.name == "labeled-data":
        root = root.parent

    def read(files: list[Path], problems: Problems) -> Labels:
        return read_project_labels(
            root, problems, files, test_files=_paths(root, test_labels), unique_parts=unique_parts
        )

    return _load(root, labels, test_labels, read)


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
