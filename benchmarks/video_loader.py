"""The predict loader's rate beside bare PyAV and Lightning Pose's OpenCV reader.

    POSEFEED_DATA=... python benchmarks/video_loader.py [--peer PYTHON_WITH_LIGHTNING_POSE]

Every measurement is a process of its own, timed from opening the file to its last frame after one pass to warm up.
Contenders take turns, and the table shows medians.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from machine import describe, repeated

SIZE = [256, 256]
# The video, how many times it is joined to itself, and the box that is cut from it as x, y, h, w.
CASES = {
    "396x406": ("mirror-mouse/videos/test_vid.mp4", 1, (60, 40, 300, 300)),
    "1280x1024": ("multiview-mouse/videos/session0_top.mp4", 2, (380, 420, 324, 286)),
}


def contender(name: str, video: str, frames: int, box: list[int] | None) -> Callable[[], object]:
    import pandas as pd

    boxes = box and pd.DataFrame([box] * frames, columns=list("xyhw"))

    def bare_pyav() -> None:
        import av

        with av.open(video) as container:
            container.streams.video[0].thread_type = "AUTO"
            scaler = av.video.reformatter.VideoReformatter()
            for frame in container.decode(video=0):
                scaler.reformat(frame, *SIZE, "rgb24", threads=int(name.endswith("1"))).to_ndarray()

    def ours() -> int:
        import torch

        from posefeed import PrepareDALI

        count = sum(1 for _ in PrepareDALI("predict", "base", [video], SIZE, bbox_df=boxes, pipeline=name)())
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return count

    def lightning_pose() -> int:
        from lightning_pose.data.video.opencv import PrepareOpenCV

        lengths = {"base": {"predict": {"sequence_length": 96}}}
        return sum(1 for _ in PrepareOpenCV("base", [video], SIZE, lengths, boxes)())

    return {"dali": ours, "portable": ours, "lightning_pose": lightning_pose}.get(name, bare_pyav)


def measure_here(name: str, video: str, frames: int, box: list[int] | None) -> None:
    read = contender(name, video, frames, box)
    read()
    start = time.perf_counter()
    read()
    rate = frames / (time.perf_counter() - start)
    print(rate)


def measure(python: str, *arguments: object) -> float:
    output = subprocess.check_output([python, __file__, "--one", json.dumps(arguments)], text=True)
    return float(output.splitlines()[-1])


def main(data: Path, peer: str | None, sizes: list[str], rounds: int, scratch: Path) -> None:
    print(describe())
    loaders = {"dali": sys.executable, "portable": sys.executable} | ({"lightning_pose": peer} if peer else {})
    for size in sizes:
        source, times, box = CASES[size]
        video = repeated(data / source, scratch / f"{size}.mp4", times)
        # Bare PyAV scales on one thread and on all; the faster of the two is the yardstick.
        runs = [(sys.executable, name, None) for name in ("pyav_1", "pyav_all")]
        runs += [(python, name, boxes) for boxes in (None, box) for name, python in loaders.items()]
        results = [[measure(python, name, *video, boxes) for python, name, boxes in runs] for _ in range(rounds)]
        rates = [statistics.median(column) for column in zip(*results, strict=True)]
        for (_, name, boxes), rate in zip(runs, rates, strict=True):
            print(
                f"{size:10} {name:15} {'boxes' if boxes else '':6} {rate:6.0f} frames/s",
                f"{rate / max(rates[:2]):.2f} of PyAV",
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peer", help="the Python of a venv with lightning-pose")
    parser.add_argument("--sizes", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--one", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        measure_here(*json.loads(options.one))
    elif "POSEFEED_DATA" not in os.environ:
        parser.error("set POSEFEED_DATA to the folder of real data")
    else:
        with tempfile.TemporaryDirectory() as folder:
            main(Path(os.environ["POSEFEED_DATA"]), options.peer, options.sizes, options.rounds, Path(folder))
