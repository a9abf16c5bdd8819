"""The peak memory of `posefeed boxes`, `triangulate` and `smooth` for a track, and for one ten times as long.

python benchmarks/track_memory.py [FRAMES]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from posefeed.demo.scene import camera_for
from posefeed.formats.calibration import write_calibration
from posefeed.formats.track_tables import keypoint_csv

KEYPOINTS, VIEWS, BLOCK = 17, ("left", "right"), 1000


def write_session(folder: Path, frames: int) -> None:
    cameras = [camera_for(view) for view in VIEWS]
    write_calibration(folder / "calibration.toml", cameras)
    world = np.random.default_rng(0).uniform(-1, 1, (BLOCK, KEYPOINTS, 3))
    for camera in cameras:
        values = np.dstack([camera.project(world), np.ones((BLOCK, KEYPOINTS))])
        with keypoint_csv(folder / f"day_{camera.name}.csv", [f"point{k}" for k in range(KEYPOINTS)]) as write:
            for start in range(0, frames, BLOCK):
                write(range(start, start + BLOCK), values)


def peak_megabytes(command: str, folder: Path) -> float:
    options = [f"input={folder}", f"output_dir={folder / command}"]
    options += [f"calibration={folder}"] if command == "triangulate" else []
    process = subprocess.Popen([Path(sys.executable).with_name("posefeed"), command, *options])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"posefeed {command} failed.")
    return usage.ru_maxrss / 1024


if __name__ == "__main__":
    frames = int(sys.argv[1]) if sys.argv[1:] else 20_000
    with tempfile.TemporaryDirectory() as root:
        folders = [Path(root, "short"), Path(root, "long")]
        for folder, times in zip(folders, (1, 10), strict=True):
            write_session(folder, times * frames)
        for command in ("boxes", "triangulate", "smooth"):
            short, long = (peak_megabytes(command, folder) for folder in folders)
            print(f"{command}: {short:.0f} MB for {frames:,} frames, {long:.0f} MB for ten times: {long / short:.3f}.")
