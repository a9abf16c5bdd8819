"""Video to CSV on mirror-mouse under each runtime, beside the peers; on a GPU too, if there is one.

    POSEFEED_DATA=... python benchmarks/speed.py [--runs DIR] [--peer NAME PYTHON MODEL_DIR]... [--chart FILE]

It first trains the models that DIR lacks. Every measurement is a command of its own, and contenders take turns.
Rates are medians, and ratios are medians of each round's ratio to the first contender. See peers.py for NAME.
The default's errors are the middle of three seeds. The chart takes a peer's from --peer-error.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from machine import describe
from matplotlib.figure import Figure

import posefeed
from posefeed import read_tracks

REPOSITORY = Path(__file__).parents[1]
STUDENT = ["experiment=distil", "teacher={runs}/default/0", "distillation.max_error_rise=null"]
MODELS = {"default": [], "fast": ["experiment=fast"], "student": STUDENT}
SEEDS = {"default": range(3), "fast": range(1), "student": range(1)}
PEERS = {"lightning-pose": "Lightning Pose"}
OUR_COLOURS, PEER_COLOURS = ("C3", "C1", "C2", "C0", "C4", "C5", "C6", "C8", "C9"), ("#777777", "#000000")
ON_CPU = {
    "runtime=torch": ("default", "device=cpu", "runtime=torch"),
    "runtime=openvino": ("default", "device=cpu", "runtime=openvino"),
    "the plain command": ("default", "device=cpu"),
    "experiment=fast": ("fast", "device=cpu"),
    "its student": ("student", "device=cpu"),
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
        self._seeds, self._settings = [runs / model / str(seed) for seed in SEEDS[model]], overrides
        self._overrides = f"checkpoint={self._seeds[0]}", f"output_dir={self.folder}", "overwrite=true", *overrides
        self.busy: list[float] = []  # The slowest stage's share of the whole time.

    def __call__(self) -> float:
        script("predict.py", f"input={self._video}", *self._overrides)
        record = json.loads((self.folder / f"{self._video.stem}.json").read_text())
        self.busy.append(max(record["stage_seconds"].values()) / record["seconds"])
        return record["frames_per_second"]

    def errors(self, labels: Path) -> np.ndarray:
        """Returns the mean and median error in this runtime, each as the middle of the seeds. This also compiles."""
        found = [posefeed.evaluate(*self._settings, checkpoint=run, labels=labels) for run in self._seeds]
        errors = [[each["pixel_error_mean"], each["pixel_error_median"]] for each in found]
        print(self.folder.name, "by seed:", np.round(errors, 2).tolist())
        return np.median(errors, axis=0)

    def keypoints(self) -> np.ndarray:
        return read_tracks(self.folder / f"{self._video.stem}.csv").keypoints[:, 0]


def peer(name: str, python: str, model: str, video: Path) -> float:
    line = [python, REPOSITORY / "benchmarks/peers.py", name, model, video]
    return float(subprocess.run(line, capture_output=True, text=True, check=True).stdout.split()[-1])


def train(root: Path, runs: Path) -> None:
    data = "dataset=project", f"dataset.root={root}", "dataset.labels=train.csv", "dataset.test_labels=heldout.csv"
    for model, seed in ((model, seed) for model, seeds in SEEDS.items() for seed in seeds):
        if not (record := runs / model / str(seed) / "metrics.json").exists():
            own = [each.format(runs=runs) for each in MODELS[model]]
            script("train.py", *data, *own, f"seed={seed}", f"run_dir={record.parent}", "resume=true")
        print(f"Training {model}, seed {seed}: {json.loads(record.read_text())['train_seconds']:.0f} s")


def draw(path: Path, rates: pd.Series, errors: dict[str, Any], ours: set[str]) -> None:
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    colours = {True: cycle(OUR_COLOURS), False: cycle(PEER_COLOURS)}
    for name, rate in rates.sort_values(ascending=False).items():
        if name in errors:
            (mean, median), colour = errors[name], next(colours[name in ours])
            axes.plot([rate, rate], [median, mean], color=colour, linewidth=1)
            axes.plot(rate, mean, "o", color=colour, label=f"{PEERS.get(name, name)}: {rate:.0f} frames/s")
            axes.plot(rate, median, "o", color=colour, markerfacecolor="white")
    axes.legend(loc="upper right", labelcolor="linecolor")
    axes.set(xscale="log", xlim=(rates.min() / 1.8, 1.8 * rates.max()), ylim=(0, 1.2 * np.max(list(errors.values()))))
    axes.set(xlabel="Frames per second, from the video to its CSV", ylabel="Held-out error in pixels: mean ●, median ○")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main(root: Path, options: argparse.Namespace) -> None:
    print(describe())
    video, runs = root / "videos/test_vid.mp4", options.runs
    train(root, runs)
    settings = ON_CPU | (ON_GPU if torch.cuda.is_available() else {})
    ours = {name: Ours(runs, video, *each) for name, each in settings.items()}
    errors = {name: each.errors(root / "heldout.csv") for name, each in ours.items()}
    errors |= {name: list(map(float, values)) for name, *values in options.peer_error}
    contenders: dict[str, Callable[[], float]] = {each[0]: partial(peer, *each, video) for each in options.peer} | ours
    rounds = pd.DataFrame([{name: run() for name, run in contenders.items()} for _ in range(options.rounds)])
    ratios = rounds.div(rounds.iloc[:, 0], axis=0).median()
    table = {
        "frames/s": rounds.median(),
        "lowest": rounds.min(),
        "highest": rounds.max(),
        "ratio": ratios,
        "of slowest stage": {name: np.median(each.busy) for name, each in ours.items()},
        "held-out mean / median": {name: f"{mean:.2f} / {median:.2f}" for name, (mean, median) in errors.items()},
    }
    print(pd.DataFrame(table, index=rounds.columns).to_string(float_format="{:.2f}".format, na_rep="-"))
    if options.chart:
        draw(options.chart, rounds.median(), errors, set(ours))

    apart = np.linalg.norm(ours["the plain command"].keypoints() - ours["runtime=torch"].keypoints(), axis=-1)
    print("The plain command against torch, median and 99th percentile in px:", np.nanquantile(apart, [0.5, 0.99]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=Path, default=Path("outputs/bench"))
    parser.add_argument("--peer", nargs=3, action="append", default=[], metavar=("NAME", "PYTHON", "MODEL_DIR"))
    parser.add_argument("--peer-error", nargs=3, action="append", default=[], metavar=("NAME", "MEAN", "MEDIAN"))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path)
    arguments = parser.parse_args()
    if "POSEFEED_DATA" not in os.environ:
        parser.error("set POSEFEED_DATA to the folder of real data")
    main(Path(os.environ["POSEFEED_DATA"], "mirror-mouse"), arguments)
