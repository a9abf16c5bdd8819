"""The time from one frame to its pose in `Predictor.stream`, beside the bare compiled model's time for one frame.

    POSEFEED_DATA=... python benchmarks/latency.py RUN [RUN ...]

The frames are mirror-mouse's, and are already in memory. The bare model is the same graph, called on a frame that is
already resized and normalised. The two take turns, frame by frame.
"""

import argparse
import os
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
from machine import describe

from posefeed import Predictor
from posefeed.runtimes.openvino import _Pool
from posefeed.video.reader import VideoReader


def measure(run: Path, frames: list[np.ndarray]) -> str:
    predictor, calls, usual = Predictor.load(run, device="cpu"), [], _Pool.map
    poses = predictor.stream(frames)
    with patch.object(_Pool, "map", lambda *arguments: calls.append(arguments) or usual(*arguments)):
        next(poses)
    ((pool, (inputs,)),) = calls
    request, arrays, times = pool._direct, [each.numpy() for each in inputs], []
    for _ in frames[1:]:
        started = time.perf_counter()
        next(poses)
        between = time.perf_counter()
        request.infer(arrays)
        times.append((between - started, time.perf_counter() - between))
    (median, bare), (slow, bare_slow) = 1000 * np.percentile(times, [50, 99], axis=0)
    return (
        f"{run} ({predictor.runtime.name}): median {median:.2f} ms, 99th percentile {slow:.2f} ms, which is "
        f"{slow / bare:.2f} times the bare model's median of {bare:.2f} ms (its own 99th percentile: {bare_slow:.2f})"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", type=Path, nargs="+")
    options = parser.parse_args()
    print(describe())
    with VideoReader(Path(os.environ["POSEFEED_DATA"], "mirror-mouse/videos/test_vid.mp4")) as video:
        pictures = [video[number] for number in range(len(video))]
    for each in options.runs:
        print(measure(each, pictures))
