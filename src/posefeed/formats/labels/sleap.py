"""SLEAP's `.slp` and `.pkg.slp`, through sleap-io."""

import json
from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import h5py

from posefeed.core.extras import import_extra
from posefeed.core.files import existing_file
from posefeed.errors import InputError, Problems
from posefeed.formats.images import ImageRef
from posefeed.formats.labels.model import Instance, Labels, concatenate, visible_only
from posefeed.formats.pandas_h5 import reading_as
from posefeed.formats.text import check_keypoint_count

UNTRACKED = "individual_"  # An instance without a track is called this, with its place in the frame.
_THIS_FILE = "."
SleapFrame = tuple[dict[str, Any], int, list[Any]]  # The video, the frame's number, and sleap-io's instances.


def read_sleap(path: Path, root: Path | None, problems: Problems) -> Labels:
    """Read the instances that people placed in a `.slp` or `.pkg.slp` file. Predicted instances are left out.

    Videos that have moved are looked for in `root`, and then in the folders around the file.
    """
    path = existing_file(path, "SLEAP file").absolute()
    frames = sleap_frames(path)
    bases = [*([root.absolute()] if root else []), path.parent, path.parent.parent]
    find = cache(lambda stored: path if stored == _THIS_FILE else find_moved(stored, bases))

    by_skeleton = defaultdict(list)
    stored_as: dict[Path, set[str]] = defaultdict(set)
    for video, number, animals in frames:
        names = video.get("filenames") or video["filename"]
        is_still = isinstance(names, list)
        image = ImageRef(find(names[number])) if is_still else _frame_of(video, find(names), number)
        stored_as[image.path].add(names[number] if is_still else names)
        for place, animal in enumerate(filter(is_placed, animals)):
            individual = animal.track.name if animal.track else f"{UNTRACKED}{place}"
            instance = Instance(image, f"{path}, frame {number} of {image.path.name}", individual)
            by_skeleton[id(animal.skeleton)].append((instance, animal))
    problems.errors += [
        f"{path}: {' and '.join(sorted(stored))} have moved, and only {found} has their name. "
        "Put each in a folder of its old name beside the labels."
        for found, stored in stored_as.items()
        if len(stored) > 1
    ]
    if not by_skeleton:
        raise InputError(f"{path} holds no labelled instance. Predicted instances are not labels.")
    if len(by_skeleton) > 1:
        problems.warnings.append(f"{path}: its {len(by_skeleton)} skeletons are merged by the names of their nodes.")
    return concatenate([_labels(found, path) for found in by_skeleton.values()])


def is_placed(animal: Any) -> bool:
    """Return whether a person placed sleap-io's instance of an `animal`, and no model predicted it."""
    return not hasattr(animal, "score")


def sleap_frames(path: Path) -> list[SleapFrame]:
    """Return the frames of the SLEAP file at `path`."""
    slp = import_extra("sleap_io.io.slp", "sleap", str(path))
    with reading_as(path, "a SLEAP file"):
        return _read_frames(slp, path)


def _read_frames(slp: Any, path: Path) -> list[SleapFrame]:
    """`load_slp` also builds the videos that a package was made from, and fails on those that were lists of images."""
    name = str(path)
    with h5py.File(path, "r", locking=False) as file:
        if "video_crops" in file:
            raise ValueError("its videos are virtual crops, which are not supported")
        version, rows = file["metadata"].attrs["format_id"], file["frames"][:].tolist()
        videos = dict(enumerate(entry | entry["backend"] for entry in map(json.loads, file["videos_json"][:])))
    if {row[1] for row in rows} != videos.keys():  # A package may keep the numbers that its videos had in the project.
        videos |= {
            int(video["dataset"].removeprefix("video").partition("/")[0]): video
            for video in videos.values()
            if video["filename"] == _THIS_FILE
        }
    parts = slp.read_skeletons(name), slp.read_tracks(name), slp.read_points(name), slp.read_pred_points(name)
    animals = slp.read_instances(name, *parts, version)
    return [(videos[video], number, animals[first:last]) for _, video, number, first, last in rows]


def _frame_of(video: dict[str, Any], path: Path, number: int) -> ImageRef:
    dataset = video.get("dataset") or None
    return ImageRef(
        path, number, dataset, channels_first=bool(dataset) and video.get("input_format") == "channels_first"
    )


def _labels(found: list[tuple[Instance, Any]], path: Path) -> Labels:
    skeleton = found[0][1].skeleton
    check_keypoint_count(len(skeleton.node_names), path)
    labels = visible_only(
        skeleton.node_names, [instance for instance, _ in found], [animal.numpy() for _, animal in found]
    ).noting_blanks("hidden")
    pairs = [(min(pair), max(pair)) for pair in skeleton.symmetry_names]
    return replace(labels, skeleton=[tuple(edge) for edge in skeleton.edge_names], flip_pairs=pairs)


def find_moved(stored: str, bases: list[Path]) -> Path:
    """Return where a file is now: where it was, or else at the longest tail of its path below one of the bases."""
    if Path(stored).is_absolute() and Path(stored).is_file():
        return Path(stored)
    parts = [part for part in PurePosixPath(stored.replace("\\", "/")).parts if part != "/"]
    tails = [Path(*parts[start:]) for start in range(len(parts))]
    candidates = (folder / tail for tail in tails for base in bases for folder in (base, base / "videos"))
    return next((candidate for candidate in candidates if candidate.is_file()), bases[0] / stored)
