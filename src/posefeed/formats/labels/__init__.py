"""Reading labels from any supported format into `Labels`."""

from collections.abc import Callable
from pathlib import Path

from posefeed.core.files import StrPath
from posefeed.errors import InputError, MissingFileError, Problems
from posefeed.formats.labels.coco import read_coco
from posefeed.formats.labels.folders import has_tables, read_label_table, read_project_labels
from posefeed.formats.labels.model import Instance, Labels
from posefeed.formats.labels.sleap import read_sleap
from posefeed.formats.labels.yolo import find_description, read_yolo

__all__ = ["READERS", "Instance", "Labels", "read_labels"]


def _read_yaml(path: Path, _root: Path | None, problems: Problems) -> Labels:
    return read_project_labels(path.parent, problems) if has_tables(path.parent) else read_yolo(path, problems)


# A reader takes the file, the folder that its image paths are relative to or None, and what collects its bad rows.
READERS: dict[str, Callable[[Path, Path | None, Problems], Labels]] = {
    **dict.fromkeys((".csv", ".tsv", ".txt", ".h5", ".hdf5"), read_label_table),
    ".slp": read_sleap,
    ".json": read_coco,
    ".yaml": _read_yaml,
    ".yml": _read_yaml,
}


def read_labels(path: StrPath, *, root: StrPath | None = None, problems: Problems | None = None) -> Labels:
    """Read labelled frames, in whichever format they are.

    Args:
        path: A label file (`.csv`, `.h5`, `.slp`, COCO `.json` or YOLO `.yaml`), or a project folder.
        root: The folder that the file's image paths are relative to, if it cannot be told from where the file lies.
        problems: Collects bad rows, which are then left out. Without it they raise `InputError`.
    """
    collected = Problems() if problems is None else problems
    labels = _read(Path(path), None if root is None else Path(root), collected)
    if problems is None:
        collected.report_and_raise()
    return labels


def _read(path: Path, root: Path | None, problems: Problems) -> Labels:
    if not path.exists():
        raise MissingFileError(f"The labels {path} do not exist.")
    if path.is_dir():
        if find_description(path):
            return read_yolo(path, problems)
        others = [*path.glob("[!.]*.slp"), *path.glob("[!.]*.json"), *path.glob("annotations/[!.]*.json")]
        if len(others) != 1 or has_tables(path):
            return read_project_labels(path, problems)
        path = others[0]
    if not (read := READERS.get(path.suffix.lower())):
        raise InputError(f"{path} is not a label file that posefeed reads: {', '.join(READERS)}.")
    return read(path, root, problems)
