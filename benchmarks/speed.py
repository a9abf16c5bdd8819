"""Video to CSV on mirror-mouse under each runtime, beside the peers; on a GPU too, if there is one.

    POSEFEED_DATA=... python benchmarks/speed.py [--runs DIR] [--peer NAME PYTHON MODEL_DIR]... [--chart FILE]

It first trains the two models that DIR lacks. Every measurement is a command of its own, and contenders take turns.
Rates are medians, and ratios are medians of each round's ratio to the first contender. See peers.py for NAME.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from machine import describe
from matplotlib.figure import Figure

from posefeed.formats.predictions import read_predictions
from posefeed.video.reader import VideoReader
from posefeed.video.writer import write_video

REPOSITORY = Path(__file__).parents[1]
MODELS = {"default": [], "fast": ["experiment=fast"]}
ON_CPU = {
    "runtime=torch": ("default", "device=cpu", "runtime=torch"),
    "default settings": ("default", "device=cpu"),
    "runtime=int8": ("default", "device=cpu", "runtime=int8"),
    "experiment=fast": ("fast", "device=cpu"),
}
ON_GPU = {
    "GPU": ("default", "device=cuda"),
    "GPU, decoder=pyav": ("default", "device=cuda", "decoder=pyav"),
    "GPU, runtime=compile": ("default", "device=cuda", "runtime=compile"),
    "GPU, experiment=fast": ("fast", "device=cuda"),
}


def script(name: str, *overrides: str) -> str:
    done = subprocess.run([sys.executable, REPOSITORY / name, *overrides], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stderr


class Ours:
    """Called, it predicts the video and returns the frames per second."""

    def __init__(self, runs: Path, video: Path, model: str, *overrides: str) -> None:
        self.folder, self._video = runs / "-".join([model, *overrides]), video
        self._overrides = f"checkpoint={runs / model}", f"output_dir={self.folder}", "overwrite=true", *overrides
        self.busy: list[float] = []  # The slowest stage's share of the whole time.

    def __call__(self) -> float:
        self.predict(self._video)
        record = json.loads((self.folder / f"{self._video.stem}.json").read_text())
        self.busy.append(max(record["stage_seconds"].values()) / record["seconds"])
        return record["frames_per_second"]

    def predict(self, source: Path) -> float:
        """Returns the seconds from starting Python to its exit."""
        started = time.perf_counter()
        script("predict.py", f"input={source}", *self._overrides)
        return time.perf_counter() - started

    def errors(self, labels: Path) -> str:
        self.predict(labels)
        record = json.loads((self.folder / f"{labels.stem}_predictions.json").read_text())
        return f"{record['pixel_error_mean']:.2f} / {record['pixel_error_median']:.2f} px"

    def keypoints(self) -> np.ndarray:
        return read_predictions(self.folder / f"{self._video.stem}.csv").keypoints


def peer(name: str, python: str, model: str, video: Path) -> float:
    line = [python, REPOSITORY / "benchmarks/peers.py", name, model, video]
    return float(subprocess.run(line, capture_output=True, text=True, check=True).stdout.split()[-1])


def train(root: Path, runs: Path) -> None:
    data = (
        "dataset=project",
        f"dataset.root={root}",
        "dataset.labels=train.csv",
        "dataset.test_labels=heldout.csv",
        "dataset.split_method=shuffle",
    )
    for model, overrides in MODELS.items():
        if not (record := runs / model / "metrics.json").exists():
            script("train.py", *data, *overrides, f"run_dir={runs / model}", "resume=true")
        seconds = json.loads(record.read_text())["seconds"]
        print(
            f"Training {model}: {seconds['total']:.0f} s, {seconds['waiting'] / seconds['total']:.1%} waiting for data"
        )


def draw(path: Path, rates: pd.Series, ratios: pd.Series, ours: set[str]) -> None:
    figure = Figure(figsize=(7, 0.4 * len(rates) + 0.8), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(rates.index, rates, color=["#2a6f97" if name in ours else "#a8a8a8" for name in rates.index])
    axes.bar_label(bars, [f"{rates[name]:.0f} ({ratios[name]:.1f}x)" for name in rates.index], padding=4)
    axes.set(xlabel="Frames per second", xlim=(0, 1.2 * rates.max()))
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main(root: Path, options: argparse.Namespace) -> None:
    print(describe())
    video, runs = root / "videos/test_vid.mp4", options.runs
    train(root, runs)
    settings = ON_CPU | (ON_GPU if torch.cuda.is_available() else {})
    ours = {name: Ours(runs, video, *each) for name, each in settings.items()}
    errors = {name: each.errors(root / "heldout.csv") for name, each in ours.items()}  # This also compiles.
    contenders: dict[str, Callable[[], float]] = {each[0]: partial(peer, *each, video) for each in options.peer} | ours
    rounds = pd.DataFrame([{name: run() for name, run in contenders.items()} for _ in range(options.rounds)])
    ratios = rounds.div(rounds.iloc[:, 0], axis=0).median()
    table = {
        "frames/s": rounds.median(),
        "lowest": rounds.min(),
        "highest": rounds.max(),
        "ratio": ratios,
        "of slowest stage": {name: np.median(each.busy) for name, each in ours.items()},
        "held-out mean / median": errors,
    }
    print(pd.DataFrame(table, index=rounds.columns).to_string(float_format="{:.2f}".format, na_rep="-"))
    if options.chart:
        draw(options.chart, rounds.median(), ratios, set(ours))

    default = ours["default settings"]
    apart = np.linalg.norm(default.keypoints() - ours["runtime=torch"].keypoints(), axis=-1)
    print(f"Default settings against torch: at most {apart.max():.4f} px; {(apart > 0.05).sum()} points over 0.05.")
    with VideoReader(video) as reader:
        write_video(runs / "clip.mp4", (reader[number] for number in range(30)), 30)
    seconds = np.median([default.predict(runs / "clip.mp4") for _ in range(options.rounds)])
    print(f"A clip of 30 frames takes {seconds:.1f} s from starting Python to its exit.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=Path, default=Path("outputs/bench"))
    parser.add_argument("--peer", nargs=3, action="append", default=[], metavar=("NAME", "PYTHON", "MODEL_DIR"))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path)
    arguments = parser.parse_args()
    if "POSEFEED_DATA" not in os.environ:
        parser.error("set POSEFEED_DATA to the folder of real data")
    main(Path(os.environ["POSEFEED_DATA"], "mirror-mouse"), arguments)
