"""Writing the example project, in the files that a real one has."""

import logging
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from PIL import Image

from posefeed.demo.animal import KEYPOINTS, SKELETON, walk
from posefeed.demo.scene import VIEWS, add_occluders, camera_for, render_animals, render_floor
from posefeed.errors import InputError, check_choice
from posefeed.formats.calibration import write_calibration
from posefeed.formats.track_tables import keypoint_csv
from posefeed.geometry.cameras import Camera
from posefeed.tracks import Columns, animal_names
from posefeed.video.writer import write_video

log = logging.getLogger(__name__)

_SCORER = "generated"
_FRAMES_PER_SECOND = 30
# Each session: the label file that it goes into, its length in frames, and the frames from one label to the next.
_SESSIONS = {"walk0": ("CollectedData", 600, 8), "walk1": ("CollectedData", 600, 8), "unseen": ("heldout", 300, 12)}


def ensure_demo_project(root: Path, *, views: int = 1, occluders: int = 0, arena: int = 1, animals: int = 1) -> None:
    """Write the example project unless it is already there. It appears whole or not at all.

    Args:
        root: The project's folder, which must be new, empty, or this same project.
        views: The number of cameras, from 1 to 3.
        occluders: The number of leaves painted over each frame. The keypoints that they hide are still labelled.
        arena: Multiplies the width and height of the floor and of the frames.
        animals: How many animals walk there. They take no notice of each other, and so they cross.
    """
    check_choice("The demo's number of views", views, range(1, len(VIEWS) + 1))
    description = {
        "scorer": _SCORER,
        "views": VIEWS[:views],
        "occluders": occluders,
        "arena": arena,
        **({"individuals": animal_names(animals)} if animals > 1 else {}),
        "bodyparts": KEYPOINTS,
        "skeleton": list(map(list, SKELETON)),
    }
    config = "# A generated project: its labels are exact projections, and nobody placed them.\n"
    config += yaml.safe_dump(description, sort_keys=False, default_flow_style=None)

    def is_there() -> bool:
        return (root / "config.yaml").is_file() and (root / "config.yaml").read_text() == config

    if is_there():
        return
    if root.is_file() or any(root.glob("*")):
        raise InputError(
            f"dataset.root {root} is not this demo project. Choose a new folder, or for your own add dataset=project."
        )
    log.info("Generating the demo project in %s. Its labels are generated, not placed by anyone.", root)
    root.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root.parent, prefix=".demo-") as scratch:
        folder = Path(scratch, "project")
        _write(folder, [camera_for(view, arena) for view in VIEWS[:views]], occluders, arena, animals)
        (folder / "config.yaml").write_text(config)
        with suppress(OSError):
            root.rmdir()  # This removes only an empty folder, which Windows would refuse to replace.
        try:
            folder.replace(root)
        except OSError:
            if not is_there():  # Another job of a sweep may have been quicker.
                raise


def _write(root: Path, cameras: list[Camera], occluders: int, arena: int, animals: int) -> None:
    write_calibration(root / "calibration.toml", cameras)
    walks = {}  # Each is (frames, animals, keypoints, 3).
    for seed, (name, (_, length, _)) in enumerate(_SESSIONS.items()):
        random = np.random.default_rng(seed)
        walks[name] = np.stack([walk(length, random, arena) for _ in range(animals)], axis=1)
    names = animal_names(animals) if animals > 1 else []
    for camera in cameras:
        suffix = f"_{camera.name}" if len(cameras) > 1 else ""
        _write_view(root, camera, walks, Columns(KEYPOINTS, names), occluders, suffix)
    columns = [f"{name}_{axis}" for name in KEYPOINTS for axis in "xyz"]
    for session, poses in walks.items():
        for animal, stem in enumerate([f"{session}_{name}" for name in names] or [session]):
            table = pd.DataFrame(poses[:, animal].reshape(len(poses), -1), columns=columns)
            table.to_csv(root / "truth" / f"{stem}_3d.csv", index_label="fnum")


def _write_view(
    root: Path, camera: Camera, walks: dict[str, np.ndarray], columns: Columns, occluders: int, suffix: str
) -> None:
    floor, random = render_floor(camera), np.random.default_rng(VIEWS.index(camera.name))
    tables: dict[str, dict[str, np.ndarray]] = {table: {} for table, _, _ in _SESSIONS.values()}
    for session, (table, length, spacing) in _SESSIONS.items():
        name, points = session + suffix, camera.project(walks[session])
        images = {n: f"labeled-data/{name}/img{n:05}.png" for n in range(spacing // 2, length, spacing)}
        tables[table] |= {image: points[number] for number, image in images.items()}
        frames = (add_occluders(render_animals(floor, camera, poses), occluders, random) for poses in walks[session])
        write_video(root / "videos" / f"{name}.mp4", _saving(frames, root, images), _FRAMES_PER_SECOND)
        with keypoint_csv(root / "truth" / f"{name}.csv", columns, coords="xy", scorer=_SCORER) as write:
            write(range(length), points)
    for table, rows in tables.items():
        with keypoint_csv(root / f"{table}{suffix}.csv", columns, coords="xy", scorer=_SCORER) as write:
            write(rows, np.array(list(rows.values())))


def _saving(frames: Iterable[np.ndarray], root: Path, images: dict[int, str]) -> Iterator[np.ndarray]:
    """Pass the frames on, and save those of the given numbers."""
    for number, frame in enumerate(frames):
        if number in images:
            (root / images[number]).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(frame).save(root / images[number], compress_level=1)
        yield frame
