"""From the `dataset` node of a config to the projects that it names."""

from pathlib import Path

from posefeed.builders.schema import Node
from posefeed.core.components import Component
from posefeed.core.files import expand_home
from posefeed.data.project import Project, as_project, folder_of
from posefeed.errors import InputError, MissingFileError, some_of


def read_projects(node: Node) -> list[Project]:
    """Build the dataset `node`. One of posefeed's own is built once for each entry, if its `root` is a list."""
    is_ours = str(node.get("_target_")).startswith(f"{Project.__module__}.")
    nodes = _one_for_each_root(node) if is_ours and isinstance(node.get("root"), list) else [node]
    return [as_project(Component("dataset", each)()) for each in nodes]


def _one_for_each_root(node: Node) -> list[Node]:
    roots = _paths(node["root"])
    if not roots:
        raise InputError("dataset.root is an empty list.")
    nodes = [node | {"root": root} for root in roots]
    for key in ("labels", "test_labels"):
        if node.get(key) and len(roots) > 1:
            for each, files in zip(nodes, _shared_out(key, _paths(node[key]), roots), strict=True):
                each[key] = files or None
    return nodes


def _shared_out(key: str, files: list[Path], roots: list[Path]) -> list[list[Path]]:
    """Return each root's share of the files that `key` names.

    A name goes to every project that has such a file, and any other path to the project that it lies in.
    """
    if absent := [root for root in roots if not root.exists()]:
        raise MissingFileError(f"dataset.root {absent[0]} does not exist.")
    folders = [folder_of(root).resolve() for root in roots]
    shares: list[list[Path]] = [[] for _ in roots]
    for file in files:
        found = {folder: folder / file for folder in folders if not file.is_absolute() and (folder / file).exists()}
        around = [folder for folder in folders if file.exists() and file.parent.resolve().is_relative_to(folder)]
        if not (found or around):
            raise MissingFileError(f"dataset.{key} names {file}, which is in none of the projects {some_of(roots)}.")
        for folder, path in (found or {max(around): file.absolute()}).items():
            shares[folders.index(folder)].append(path)
    return shares


def _paths(value: object) -> list[Path]:
    return [expand_home(Path(str(each))) for each in (value if isinstance(value, list) else [value])]
