"""The inputs of `commands.py`, each in any size.

    POSEFEED_DATA=... python benchmarks/inputs.py KIND SIZE FOLDER

Real recordings are made longer by playing them forwards and backwards.
Projects are generated, so that no two of their frames are alike.
"""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
from machine import repeated
from PIL import Image

from posefeed.demo.animal import KEYPOINTS, walk
from posefeed.demo.scene import camera_for, render_animal, render_floor
from posefeed.formats.track_tables import keypoint_csv
from posefeed.formats.tracks import open_poses, read_tracks
from posefeed.tracks import Columns, PoseTracks, animal_names
from posefeed.video.reader import VideoReader
from posefeed.video.writer import write_video

DATA = Path(os.environ["POSEFEED_DATA"])
LABELS_PER_SESSION = 20


def there_and_back(length: int, count: int) -> np.ndarray:
    """Return `count` numbers that run from 0 to `length` - 1 and back, again and again."""
    return np.pad(np.arange(length), (0, count), mode="reflect")[:count]


def write_tracks(path: Path, tracks: PoseTracks, rows: int, individuals: list[str]) -> None:
    poses = tracks.table()[there_and_back(len(tracks), rows), : max(len(individuals), 1)]
    with keypoint_csv(path, Columns(tracks.keypoint_names, individuals)) as write:
        write(range(rows), poses.reshape(rows, -1, 3))


def two_animals(folder: Path, rows: int) -> None:
    """Write `mice.csv`, of SLEAP's raw predictions for two mice with 15 keypoints."""
    (tracks,) = open_poses(DATA / "two-mice/mice.tracked.slp").values()
    write_tracks(folder / "mice.csv", tracks, rows, animal_names(2))


def many_tables(folder: Path, count: int) -> None:
    """Write this many copies of a short table of two mice."""
    two_animals(folder, 100)
    for number in range(1, count):
        shutil.copy(folder / "mice.csv", folder / f"mice{number}.csv")


def three_views(folder: Path, rows: int) -> None:
    """Write a fly's 12 keypoints as three cameras see them, and `calibration.toml`."""
    shutil.copy(DATA / "fly-3d/calibration.toml", folder)
    for path in DATA.glob("fly-3d/*.csv"):
        write_tracks(folder / path.name, read_tracks(path), rows, [])


def video(folder: Path, frames: int) -> None:
    """Write `clip.mp4`, of mirror-mouse."""
    with VideoReader(DATA / "mirror-mouse/videos/test_vid.mp4") as reader:
        pictures = [reader[number] for number in range(min(frames, reader.index.frame_count))]
    write_video(folder / "clip.mp4", (pictures[number] for number in there_and_back(len(pictures), frames)), 30)


def boards(folder: Path, frames: int) -> None:
    """Write `board.toml`, and in `videos` what four cameras see of it. Their 21 frames are repeated whole."""
    shutil.copy(DATA / "calibration-mouse-rig/board.toml", folder)
    (folder / "videos").mkdir()
    for path in DATA.glob("calibration-mouse-rig/videos/*"):
        repeated(path, folder / "videos" / path.name, frames // 21)


def project(folder: Path, frames: int) -> None:
    """Write labelled images, `CollectedData.csv`, and in `predicted` a table that is a few pixels off those labels."""
    camera, random = camera_for("top"), np.random.default_rng(0)
    floor, poses = render_floor(camera), walk(8 * frames, random)[::8]
    images = [f"labeled-data/day{number // LABELS_PER_SESSION}/img{8 * number:06}.png" for number in range(frames)]
    for image, pose in zip(images, poses, strict=True):
        (folder / image).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(render_animal(floor, camera, pose)).save(folder / image, compress_level=1)
    points = camera.project(poses)
    with keypoint_csv(folder / "CollectedData.csv", KEYPOINTS, coords="xy") as write:
        write(images, points)
    with keypoint_csv(folder / "predicted/poses.csv", KEYPOINTS) as write:
        write(images, np.dstack([random.normal(points, 2), random.random(points.shape[:2])]))


if __name__ == "__main__":
    kind, size, target = sys.argv[1:] or sys.exit(__doc__)
    makers = {make.__name__: make for make in (two_animals, many_tables, three_views, video, boards, project)}
    unfinished = Path(f"{target}.partial")
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir(parents=True)
    makers[kind](unfinished, int(size))
    unfinished.rename(target)
