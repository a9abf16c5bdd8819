"""Frames per second from a video to its CSV, beside bare PyAV, which only decodes, and beside another clone.

    python benchmarks/rates.py VIDEO RUN [--clone DIR ITS_RUN] [KEY=VALUE ...]

Each round runs predict.py with those keys, and reads the rate that it records: from opening the video, with the model
loaded. The contenders take turns, and a ratio is the median of the rounds' ratios.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import av
import pandas as pd
from machine import describe

REPOSITORY = Path(__file__).resolve().parents[1]


def predicting(clone: Path, run: Path, video: Path, overrides: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        line = [sys.executable, clone / "predict.py", f"checkpoint={run}", f"input={video}", f"output_dir={folder}"]
        variables = os.environ | {"PYTHONPATH": str(clone / "src")}
        done = subprocess.run([*line, *overrides], env=variables, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        return json.loads(Path(folder, f"{video.stem}.json").read_text())["frames_per_second"]


def decoding(video: Path) -> float:
    started = time.perf_counter()
    with av.open(video) as container:
        container.streams.video[0].thread_type = "AUTO"
        return sum(1 for _ in container.decode(video=0)) / (time.perf_counter() - started)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("video", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--clone", type=Path, nargs=2, metavar=("DIR", "ITS_RUN"))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_intermixed_args()
    clones = {"this": (REPOSITORY, options.run)} | ({"the clone": options.clone} if options.clone else {})
    contenders = {name: partial(predicting, *each, options.video, options.overrides) for name, each in clones.items()}
    contenders["bare PyAV"] = partial(decoding, options.video)
    rounds = pd.DataFrame([{name: rate() for name, rate in contenders.items()} for _ in range(options.rounds)])
    table = {"frames/s": rounds.median(), "this, over it": rounds.rdiv(rounds["this"], axis=0).median()}
    print(pd.DataFrame(table).round(2).to_string(), describe(), sep="\n")
