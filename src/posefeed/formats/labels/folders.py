"""DeepLabCut and Lightning Pose project folders: finding their label files, and reading them as one."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

from posefeed.core.files import visible
from posefeed.errors import InputError, MissingFileError, PosefeedError, Problems, some_of
from posefeed.formats.labels.cuts import with_cuts
from posefeed.formats.labels.deeplabcut import project_folder, read_deeplabcut
from posefeed.formats.labels.merging import Reader, read_newer_copy, with_further_labels, without_frames_of
from posefeed.formats.labels.model import Labels, Pairs, Region, compare_names, concatenate, rows_not_in
from posefeed.formats.sessions import recordings_in, session_of, view_of
from posefeed.formats.sheet import SheetFile
from posefeed.formats.text import read_yaml

_PREFIX = "CollectedData"
_HELD_OUT = "_new"  # Lightning Pose's files of held-out labels end so.


@dataclass(frozen=True)
class ProjectConfig:
    """A project's settings. Those that the file lacks, or has in another form, are empty.

    Attributes:
        keypoint_names: The order of the keypoints.
        skeleton: Pairs of keypoint names that are joined by a line.
        crops: For each video's name without its suffix, the region that its frames may have been cut from.
        individuals: The animals' names, in a project of several.
        views: The cameras' names, from Lightning Pose's `view_names`, or from each video's `view`.
        videos: Those of the videos that it names which are at hand.
    """

    keypoint_names: list[str] = field(default_factory=list)
    skeleton: Pairs = field(default_factory=list)
    crops: dict[str, Region] = field(default_factory=dict)
    individuals: list[str] = field(default_factory=list)
    views: list[str] = field(default_factory=list)
    videos: list[Path] = field(default_factory=list)


def read_project_config(root: Path, problems: Problems) -> ProjectConfig:
    """Read the `config.yaml` in the folder `root`, if there is one. `problems` gets a warning if it is unreadable."""
    path = root / "config.yaml"
    try:
        config = read_yaml(path, "project configuration") if path.is_file() else {}
    except InputError as error:
        problems.warnings.append(f"{error} Its skeleton and its crops are not used.")
        config = {}
    videos = {video: _of_type(each, dict) for video, each in _of_type(config.get("video_sets"), dict).items()}
    crops = {}
    for video, settings in videos.items():
        edges = re.findall(r"\d{1,9}", str(settings.get("crop")))
        if len(edges) == 4:
            left, right, top, bottom = map(int, edges)
            crops[PureWindowsPath(video).stem] = left, top, bottom - top, right - left

    def names(key: str) -> list[str]:
        return [str(name) for name in _of_type(config.get(key), list)]

    is_multi_animal = str(config.get("multianimalproject")).lower() == "true"
    return ProjectConfig(
        keypoint_names=names("multianimalbodyparts" if is_multi_animal else "bodyparts"),
        individuals=names("individuals") if is_multi_animal else [],
        views=names("view_names")
        or list(dict.fromkeys(str(each["view"]) for each in videos.values() if "view" in each)),
        skeleton=[
            (str(e[0]), str(e[1])) for e in _of_type(config.get("skeleton"), list) if len(_of_type(e, list)) == 2
        ],
        crops=crops,
        videos=[path for video in videos if os.path.isfile(path := root / str(video))],  # noqa: PTH113 (it never raises)
    )


def project_videos(root: Path) -> list[Path]:
    """Return the videos of the project in the folder `root`."""
    return recordings_in(root / "videos") if (root / "videos").is_dir() else []


def has_tables(root: Path) -> bool:
    """Return whether the folder `root` is laid out as a project of DeepLabCut or Lightning Pose."""
    return (root / "labeled-data").is_dir() or any(root.glob(f"{_PREFIX}*"))


def _of_type(value: object, kind: type) -> Any:
    """Return `value` if it is a list or a dict as `kind` asks, and otherwise an empty one."""
    return value if isinstance(value, kind) else kind()


def read_project_labels(
    root: Path,
    problems: Problems,
    files: Sequence[Path] = (),
    *,
    test_files: Sequence[Path] = (),
    unique_parts: bool = False,
) -> Labels:
    """Read a project's label files as one, with the skeleton and the order of keypoints in its `config.yaml`.

    Args:
        root: The project's folder.
        problems: Gets what is wrong with the files.
        files: The label files to read, and no others. If there are none, the project's own are found.
        test_files: Files whose labels are held out, and are not among those found.
        unique_parts: Keep the body parts that belong to no animal, as an individual called `single`.
    """

    def read(path: Path, problems: Problems) -> Labels:
        return read_deeplabcut(path, root, problems, unique_parts=unique_parts)

    only = [] if files or root.absolute().parent.name != "labeled-data" else _tables(root)
    root = root.absolute().parents[1] if only else root
    config = read_project_config(root, problems)
    if files:
        labels = _read_together(files, read, problems, config.views)
    elif only:
        labels = _read_together(only, partial(read_newer_copy, read), problems, config.views)
    else:
        labels = _read_found(root, test_files, read, problems, config.views)
    labels = with_cuts(labels, config.videos + project_videos(root), config.crops)
    order = [name for name in config.keypoint_names if name in labels.keypoint_names]
    return replace(labels, skeleton=config.skeleton).with_keypoints(list(dict.fromkeys(order + labels.keypoint_names)))


def read_label_table(path: Path, root: Path | None, problems: Problems) -> Labels:
    """Read one table as `read_deeplabcut` does, with the cuts that the project around it shows."""
    labels, root = read_deeplabcut(path, root, problems), root or project_folder(path)
    config = read_project_config(root, Problems())
    return with_cuts(labels, config.videos + project_videos(root), config.crops)


def _read_found(root: Path, test_files: Sequence[Path], read: Reader, problems: Problems, views: list[str]) -> Labels:
    """Read the tables at a project's top, with what those in its folders of images add. Leave out what is held out."""
    every, newer = _tables(root), partial(read_newer_copy, read)
    below = [path for folder in visible(root, "labeled-data/*/") for path in _tables(folder)]
    if not every and not below:
        raise MissingFileError(
            f"{root} has no {_PREFIX}*.csv or .h5, at its top or in labeled-data/<video>/. Name the file with "
            "dataset.labels=FILE, or choose dataset=sleap, dataset=coco or dataset=yolo."
        )
    tested = {path.resolve().with_suffix("") for path in test_files}
    held_out = [path for path in every if path.stem.endswith(_HELD_OUT) or path.resolve().with_suffix("") in tested]
    at_top = [path for path in every if path not in held_out]
    chosen = [path for path in at_top if path.stem == _PREFIX] or at_top
    named = {path.resolve().with_suffix("") for path in (*chosen, *held_out)} | tested
    others = [path for path in _any_tables(root) if path.resolve().with_suffix("") not in named] if below else []
    if not at_top:
        labels = _read_together(below or held_out, newer, problems, views)
        labels = without_frames_of(held_out, labels, read, labels.views) if below else labels
        subsets = [path for path in others if 0 < len(without_frames_of([path], labels, read, ())) < len(labels)]
        if subsets and not test_files:
            problems.errors.append(
                f"{some_of(subsets)}: some of the frames in labeled-data are listed here, and may be held out. Name "
                "the files with dataset.labels=FILE or dataset.test_labels=FILE, or move them out of the project."
            )
        return labels
    labels = _read_together(chosen, newer, problems, views, one_per_view=True)
    source = max(chosen, key=lambda path: path.stat().st_mtime)
    labels = with_further_labels(
        labels, source, below, read, problems, held_out=[*held_out, *test_files], others=others
    )
    _warn_of_unused([path for path in at_top if path not in chosen], labels, read, problems)
    return labels


def _read_together(
    tables: Sequence[Path], read: Reader, problems: Problems, views: list[str], *, one_per_view: bool = False
) -> Labels:
    parts: dict[Path, Labels] = {}
    for path in tables:
        with problems.caught():
            parts[path] = read(path, problems)
    if not parts:
        problems.report_and_raise()
    if len(parts) > 1 and len({path.parent for path in parts}) == 1:
        parts = _as_views(parts, must=one_per_view)
    compare_names({str(path): part.keypoint_names for path, part in parts.items()}, problems)
    return _with_views(concatenate(list(parts.values())), views)


def _with_views(labels: Labels, views: list[str]) -> Labels:
    """Mark each instance with the one of the `views` that its folder is named after, unless its file has told it."""
    found = [view_of(each.image.recording, views) for each in labels.instances]
    if len(set(found)) < 2 or None in found or any(each.view for each in labels.instances):
        return labels
    return replace(
        labels, instances=[replace(each, view=view) for each, view in zip(labels.instances, found, strict=True)]
    )


def _tables(folder: Path) -> list[Path]:
    """Return a folder's label files. Where a table is there as both CSV and H5, only the CSV is listed."""
    by_stem = {
        path.stem: path
        for suffix in (".h5", ".csv")
        for path in folder.glob(f"{_PREFIX}*")
        if path.suffix.lower() == suffix
    }
    return sorted(by_stem.values())


def _any_tables(root: Path) -> list[Path]:
    """Return the label tables of any name at a project's top and one folder down. A model's points are not labels."""
    tables = []
    for path in (*visible(root, "*"), *visible(root, "*/*")):
        if path.suffix.lower() in (".csv", ".h5") and path.parent != root / "videos" and path.is_file():
            with suppress(PosefeedError):
                sheet = next(SheetFile(path, "label file").blocks(Problems(), rows=1))
                if any("." in key for key in sheet.keys) and all(each[-1] != "likelihood" for each in sheet.columns):
                    tables.append(path)
    return tables


def _warn_of_unused(unused: list[Path], labels: Labels, read: Reader, problems: Problems) -> None:
    """Warn of those `unused` tables at a project's top that have further labels. They may be held out, or forgotten."""
    for path in unused:
        try:
            if count := len(rows_not_in(read_newer_copy(read, path, Problems()), labels)):
                problems.warnings.append(
                    f"{path} is not used, but labels {count} instance(s) that are absent or differ in those used. "
                    "Name it in dataset.test_labels, or list the files to use with 'dataset.labels=[FILE,FILE]'."
                )
        except InputError as error:
            problems.warnings.append(f"{path} is not used, and cannot be compared with the files that are: {error}")


def _as_views(parts: dict[Path, Labels], *, must: bool) -> dict[Path, Labels]:
    """Mark each file's instances with its view, if the files' names end in views that their images' folders name."""
    views = {}
    for path, part in parts.items():
        folders = {image.parent.name for image in part.image_paths}
        endings = (path.stem[at:] for at, letter in enumerate(f"_{path.stem}") if letter in "_-")
        view = next((view for view in endings if any(session_of(name, view) for name in folders)), None)
        if view is not None:
            views[path] = replace(part, instances=[replace(instance, view=view) for instance in part.instances])
    others = [path for path in parts if path not in views]
    if must and others:
        raise InputError(
            f"{others[0].parent} has several label files ({some_of(path.name for path in parts)}), and they are not "
            "one per view. Choose with dataset.labels=FILE."
        )
    return parts if others else views
