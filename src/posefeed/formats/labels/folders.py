"""DeepLabCut and Lightning Pose project folders: finding their label files, and reading them as one."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from posefeed.errors import InputError, MissingFileError, some_of
from posefeed.formats.labels.deeplabcut import read_deeplabcut
from posefeed.formats.labels.model import Labels, compare_names, concatenate
from posefeed.formats.problems import Problems
from posefeed.formats.sessions import session_of
from posefeed.formats.text import read_yaml

log = logging.getLogger(__name__)

_PREFIX = "CollectedData"


def read_project_labels(root: Path, problems: Problems, files: Sequence[Path] = ()) -> Labels:
    """Read a project's label files as one, with the skeleton and the order of keypoints in its `config.yaml`.

    Args:
        root: The project's folder.
        problems: Gets what is wrong with the files.
        files: The label files to read. If there are none, the project's own are found.
    """
    if not files and root.absolute().parent.name == "labeled-data" and (files := _tables(root)):
        root = root.absolute().parents[1]
    at_root = [] if files else _tables(root)
    if plain := [path for path in at_root if path.stem == _PREFIX]:
        if unused := [path.name for path in at_root if path not in plain]:
            log.info("Using %s, and not %s. dataset.labels chooses others.", plain[0].name, some_of(unused))
        at_root = plain
    files = files or at_root or [path for folder in sorted(root.glob("labeled-data/*/")) for path in _tables(folder)]
    if not files:
        raise MissingFileError(
            f"{root} has no {_PREFIX}*.csv or .h5, at its top or in labeled-data/<video>/. Name the file with "
            "dataset.labels=FILE, or choose dataset=sleap, dataset=coco or dataset=yolo."
        )
    parts: dict[Path, Labels] = {}
    for path in files:
        with problems.caught():
            parts[path] = read_deeplabcut(path, root, problems)
    if not parts:
        problems.report_and_raise()
    if len(parts) > 1 and len({path.parent for path in parts}) == 1:
        parts = _as_views(parts, must=bool(at_root))
    compare_names({str(path): part.keypoint_names for path, part in parts.items()}, problems)
    return _with_config(concatenate(list(parts.values())), root / "config.yaml", problems)


def _tables(folder: Path) -> list[Path]:
    """A folder's label files. DeepLabCut keeps each twice; the CSV is the one that people correct."""
    by_stem = {
        path.stem: path
        for suffix in (".h5", ".csv")
        for path in folder.glob(f"{_PREFIX}*")
        if path.suffix.lower() == suffix
    }
    return sorted(by_stem.values())


def _as_views(parts: dict[Path, Labels], *, must: bool) -> dict[Path, Labels]:
    """Mark each file's instances with its view, if files and their images' folders both end in `_<view>`."""
    views = {}
    for path, part in parts.items():
        folders = {image.parent.name for image in part.image_paths}
        endings = (path.stem[at:] for at, letter in enumerate(f"_{path.stem}") if letter in "_-")
        view = next((view for view in endings if any(session_of(name, view) for name in folders)), None)
        if view is not None:
            views[path] = replace(part, instances=[replace(instance, view=view) for instance in part.instances])
    others = [path for path in parts if path not in views]
    if must and any(not path.stem.endswith("_new") for path in others):  # Lightning Pose's held-out files end so.
        raise InputError(
            f"{others[0].parent} has several label files ({some_of(path.name for path in parts)}), and they are not "
            "one per view. Choose with dataset.labels=FILE."
        )
    if must and views and others:
        log.info("Not using %s. dataset.labels chooses the files.", some_of(path.name for path in others))
    return views if views and (must or not others) else parts


def _with_config(labels: Labels, path: Path, problems: Problems) -> Labels:
    if not path.is_file():
        return labels
    try:
        config = read_yaml(path, "project configuration")
    except InputError as error:
        problems.warnings.append(f"{error} Its skeleton is not used.")
        return labels
    listed, edges = config.get("bodyparts"), config.get("skeleton")
    order = [name for name in listed if name in labels.keypoint_names] if isinstance(listed, list) else []
    pairs = [edge for edge in edges if isinstance(edge, list) and len(edge) == 2] if isinstance(edges, list) else []
    labels = replace(labels, skeleton=[(str(a), str(b)) for a, b in pairs])
    return labels.with_keypoints(list(dict.fromkeys(order + labels.keypoint_names)))
