"""`model_labels.json`: the model-labelled frames of a run, so that it trains on the same ones when it is resumed."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from posefeed.core.files import atomic_path, read_record
from posefeed.formats.images import ImageRef
from posefeed.formats.labels import Instance, Labels

FILE_NAME = "model_labels.json"
FORMAT_VERSION = 1


def save_model_labels(path: Path, labels: Labels, videos: Sequence[Path], key: str) -> None:
    """Write the `labels`, which lie on these `videos`, to `path`. `key` is a hash of all that decided them."""
    numbers = {video.absolute(): number for number, video in enumerate(videos)}
    poses = [
        {
            "video": numbers[each.image.path],
            "frame": each.image.frame,
            "box": each.box,
            "points": [None if np.isnan(point[0]) else point.round(2).tolist() for point in points],
            "hidden": np.flatnonzero(hidden).tolist(),
        }
        for each, points, hidden in zip(labels.instances, labels.keypoints, labels.hidden, strict=True)
    ]
    record = {"format_version": FORMAT_VERSION, "key": key, "keypoint_names": labels.keypoint_names}
    with atomic_path(path) as partial:
        partial.write_text(json.dumps(record | {"videos": list(map(str, videos)), "poses": poses}), encoding="ascii")


def load_model_labels(path: Path, videos: Sequence[Path], key: str) -> Labels | None:
    """Read what `save_model_labels` wrote to `path`, or return None if the file is damaged or has another `key`.

    The `videos` are in the same order as then, and may have been moved.
    """
    record = read_record(path)
    if (record.get("format_version"), record.get("key")) != (FORMAT_VERSION, key):
        return None
    try:
        return _labels_in(record, videos, str(path))
    except (LookupError, TypeError, ValueError):
        return None


def _labels_in(record: dict[str, Any], videos: Sequence[Path], origin: str) -> Labels:
    names, poses = record["keypoint_names"], record["poses"]
    images = [ImageRef(videos[pose["video"]].absolute(), int(pose["frame"])) for pose in poses]
    boxes = [pose["box"] and tuple(pose["box"]) for pose in poses]
    instances = [Instance(image, origin, box=box, by_model=True) for image, box in zip(images, boxes, strict=True)]
    points = np.array([[point or [np.nan] * 2 for point in pose["points"]] for pose in poses], float)
    hidden = np.array([np.isin(range(len(names)), pose["hidden"]) for pose in poses])
    return Labels(names, instances, points.reshape(len(poses), len(names), 2), hidden)
