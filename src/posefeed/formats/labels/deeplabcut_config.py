"""What posefeed takes from a DeepLabCut project's `config.yaml`."""

import re
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

from posefeed.errors import InputError
from posefeed.formats.labels.model import Pairs
from posefeed.formats.problems import Problems
from posefeed.formats.text import read_yaml


@dataclass(frozen=True)
class ProjectConfig:
    """A project's settings. Those that the file lacks, or has in another form, are empty.

    Attributes:
        keypoint_names: The order of the keypoints.
        skeleton: Pairs of keypoint names that are joined by a line.
        crops: For each video's name without its suffix, the x, y, h, w of the region that frames were cut from.
        individuals: The animals' names, in a project of several.
        views: The cameras' names, under Lightning Pose's key `view_names`.
    """

    keypoint_names: list[str] = field(default_factory=list)
    skeleton: Pairs = field(default_factory=list)
    crops: dict[str, tuple[int, int, int, int]] = field(default_factory=dict)
    individuals: list[str] = field(default_factory=list)
    views: list[str] = field(default_factory=list)


def read_project_config(root: Path, problems: Problems) -> ProjectConfig:
    """Read the `config.yaml` in the folder `root`, if there is one. `problems` gets a warning if it is unreadable."""
    path = root / "config.yaml"
    try:
        config = read_yaml(path, "project configuration") if path.is_file() else {}
    except InputError as error:
        problems.warnings.append(f"{error} Its skeleton and its crops are not used.")
        config = {}
    crops = {}
    for video, settings in _of_type(config.get("video_sets"), dict).items():
        edges = re.findall(r"\d{1,9}", str(_of_type(settings, dict).get("crop")))
        if len(edges) == 4:
            left, right, top, bottom = map(int, edges)
            crops[PureWindowsPath(video).stem] = left, top, bottom - top, right - left

    def names(key: str) -> list[str]:
        return [str(name) for name in _of_type(config.get(key), list)]

    is_multi_animal = str(config.get("multianimalproject")).lower() == "true"
    return ProjectConfig(
        keypoint_names=names("multianimalbodyparts" if is_multi_animal else "bodyparts"),
        individuals=names("individuals") if is_multi_animal else [],
        views=names("view_names"),
        skeleton=[
            (str(e[0]), str(e[1])) for e in _of_type(config.get("skeleton"), list) if len(_of_type(e, list)) == 2
        ],
        crops=crops,
    )


def _of_type(value: object, kind: type) -> Any:
    """Return `value` if it is a list or a dict as `kind` asks, and otherwise an empty one."""
    return value if isinstance(value, kind) else kind()
