"""The predict loader, each time beside a yardstick from the same run.

    POSEFEED_DATA=... python benchmarks/video_loader.py [--parts PART ...] [--peer PYTHON_WITH_LIGHTNING_POSE]

rate    frames per second, beside bare PyAV and Lightning Pose's OpenCV reader
cores   frames per second on all cores, beside one core, and the same for bare PyAV
clips   a loader for each of 100 short clips, beside one for a long video
start   the first batch of a long video from DALI's reader, beside DALI's own scan of the file

Every measurement is a process of its own, and no video has been indexed before unless the table says so. Contenders
take turns, and the tables show medians.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from machine import describe, repeated

SIZE = [256, 256]
WINDOW = 16  # The length that predicting on a CPU uses.
# The video, and the box that is cut from it as x, y, h, w.
CASES = {
    "396x406": ("mirror-mouse/videos/test_vid.mp4", (60, 40, 300, 300)),
    "1280x1024": ("multiview-mouse/videos/session0_top.mp4", (380, 420, 324, 286)),
}
CLIPS, CLIP_FRAMES = 100, 60


def seconds_for(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def open_loader(video: str, **options: Any) -> Any:
    from posefeed import PrepareDALI

    return PrepareDALI(
        "predict", "base", [video], SIZE, {"base": {"predict": {"sequence_length": WINDOW}}}, **options
    )()


def load(video: str, **options: Any) -> None:
    import torch

    for _ in open_loader(video, **options):
        pass
    if torch.cuda.is_available():
        torch.cuda.synchronize()


def reading(name: str, video: str, frames: int, box: list[int] | None = None) -> float:
    """Return the seconds that the named reader takes from opening a video to its last frame, after one pass."""
    import pandas as pd

    boxes = box and pd.DataFrame([box] * frames, columns=list("xyhw"))

    def bare_pyav() -> None:
        import av

        with av.open(video) as container:
            container.streams.video[0].thread_type = "AUTO"
            scaler = av.video.reformatter.VideoReformatter()
            for frame in container.decode(video=0):
                scaler.reformat(frame, *SIZE, "rgb24", threads=int(name.endswith("1"))).to_ndarray()

    def ours() -> None:
        load(video, bbox_df=boxes, pipeline=name, decoder="pyav")

    def lightning_pose() -> int:
        from lightning_pose.data.video.opencv import PrepareOpenCV

        lengths = {"base": {"predict": {"sequence_length": 96}}}
        return sum(1 for _ in PrepareOpenCV("base", [video], SIZE, lengths, boxes)())

    read = {"auto": ours, "dali": ours, "lightning_pose": lightning_pose}.get(name, bare_pyav)
    read()
    return seconds_for(read)


def reading_each(first: str, videos: list[str]) -> float:
    """Return the seconds that loading the `videos` takes one by one, once the `first` has started everything up."""
    load(first)
    return seconds_for(lambda: [load(video) for video in videos])


def scanning(first: str, video: str) -> float:
    """Return the seconds that DALI's reader takes to index a `video`, once the `first` has started everything up."""
    from nvidia.dali import Pipeline, fn

    def build(path: str) -> None:
        with Pipeline(1, 1, None) as pipeline:
            pipeline.set_outputs(fn.experimental.readers.video(filenames=[path], sequence_length=1))
        pipeline.build()

    build(first)
    return seconds_for(lambda: build(video))


def starting(first: str, video: str, stride: int, indexed: bool) -> float:
    """Return the seconds from naming a `video` to its first batch, once the `first` has started everything up."""
    from posefeed.video.index import index_video

    load(first, decoder="native", device="cpu")
    if indexed:
        index_video(video)
    return seconds_for(lambda: next(open_loader(video, decoder="native", device="cpu", frames=slice(0, None, stride))))


def measure(function: Callable[..., float], *arguments: object, python: str = sys.executable, cores: int = 0) -> float:
    """Call one of the functions above in a new process, which is held to this many `cores` unless that is 0."""
    command = [python, __file__, "--one", json.dumps([function.__name__, arguments])]
    if cores:
        command = ["taskset", "--cpu-list", ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores])), *command]
    for path in Path(os.environ["POSEFEED_CACHE_DIR"]).parent.glob("*.mp4"):
        path.touch()  # A file that seems to have changed is indexed and compared with PyAV afresh.
    return float(subprocess.check_output(command, text=True).splitlines()[-1])


def medians(rounds: int, one_round: Callable[[], Sequence[float]]) -> list[float]:
    return [statistics.median(column) for column in zip(*(one_round() for _ in range(rounds)), strict=True)]


def rate(size: str, options: argparse.Namespace, scratch: Path) -> None:
    source, box = CASES[size]
    video, frames = repeated(options.data / source, scratch / "rate.mp4", 2)
    loaders = {"auto": sys.executable, "dali": sys.executable}
    loaders |= {"lightning_pose": options.peer} if options.peer else {}
    # Bare PyAV scales on one thread and on all; the faster of the two is the yardstick.
    runs = [(sys.executable, name, None) for name in ("pyav_1", "pyav_all")]
    runs += [(python, name, boxes) for boxes in (None, box) for name, python in loaders.items()]
    times = medians(
        options.rounds, lambda: [measure(reading, name, video, frames, box, python=exe) for exe, name, box in runs]
    )
    for (_, name, boxes), seconds in zip(runs, times, strict=True):
        label = f"{size:10} {name:15} {'boxes' if boxes else '':6}"
        print(f"{label} {frames / seconds:6.0f} frames/s, {min(times[:2]) / seconds:.2f} of PyAV")


def cores(size: str, options: argparse.Namespace, scratch: Path) -> None:
    video, frames = repeated(options.data / CASES[size][0], scratch / "cores.mp4", 4)
    turns = [(name, count) for name in ("auto", "pyav0") for count in (1, 0)]
    one, every, bare_one, bare_every = medians(
        options.rounds, lambda: [measure(reading, name, video, frames, cores=count) for name, count in turns]
    )
    print(
        f"{size:10} one core {frames / one:.0f} frames/s, all {frames / every:.0f}: {one / every:.2f} times; "
        f"bare PyAV {bare_one / bare_every:.2f} times"
    )


def clips(size: str, options: argparse.Namespace, scratch: Path) -> None:
    from posefeed.video.reader import VideoReader
    from posefeed.video.writer import write_video

    with VideoReader(options.data / CASES[size][0]) as reader:
        write_video(first := scratch / "first.mp4", (reader[number] for number in range(CLIP_FRAMES)), 30)
    short = [str(shutil.copy(first, scratch / f"clip{number}.mp4")) for number in range(CLIPS)]
    long, frames = repeated(first, scratch / "joined.mp4", CLIPS)
    apart, joined = medians(options.rounds, lambda: [measure(reading_each, str(first), v) for v in (short, [long])])
    print(
        f"{size:10} {CLIPS} clips {frames / apart:.0f} frames/s, one video {frames / joined:.0f}: {joined / apart:.2f}"
    )


def start(options: argparse.Namespace, scratch: Path) -> None:
    from posefeed.video.writer import write_video

    ramp = np.add.outer(np.arange(96), np.arange(128))[..., None].repeat(3, axis=-1).astype(np.uint8)
    write_video(first := scratch / "ramp.mp4", (np.roll(ramp, n, axis=1) for n in range(120)), 30, "libvpx-vp9")
    runs = [(stride, indexed) for indexed in (False, True) for stride in (1, 2)]
    for hours in (1, 4):
        videos = str(first), repeated(first, scratch / "long.mp4", 900 * hours)[0]
        scan, *times = medians(
            options.rounds,
            lambda videos=videos: [measure(scanning, *videos), *(measure(starting, *videos, *run) for run in runs)],
        )
        for (stride, indexed), seconds in zip(runs, times, strict=True):
            label = f"{hours} h, stride {stride}, {'already indexed' if indexed else 'new':15}"
            print(f"{label} {seconds:.2f} s, {seconds / scan:.1f} times DALI's scan of {scan:.2f} s")


def main(options: argparse.Namespace, scratch: Path) -> None:
    os.environ["POSEFEED_CACHE_DIR"] = str(scratch / "cache")
    print(describe())
    for part in (rate, cores, clips):
        for size in options.sizes * (part.__name__ in options.parts):
            part(size, options, scratch)
    if "start" in options.parts:
        start(options, scratch)


if __name__ == "__main__":
    parts = ["rate", "cores", "clips", "start"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--peer", help="the Python of a venv with lightning-pose")
    parser.add_argument("--sizes", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--data", type=Path, default=os.environ.get("POSEFEED_DATA"), help=argparse.SUPPRESS)
    parser.add_argument("--one", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        name, arguments = json.loads(options.one)
        print(globals()[name](*arguments))
    elif not options.data:
        parser.error("set POSEFEED_DATA to the folder of real data")
    else:
        with tempfile.TemporaryDirectory() as folder:
            main(options, Path(folder))
