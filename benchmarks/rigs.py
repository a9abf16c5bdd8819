"""Held-out error of the plain command on every rig, as one table.

    POSEFEED_DATA=... python benchmarks/rigs.py RIGS OUT [--rigs NAME ...] [--seeds 0 1 2] [--jobs 2] [key=value ...]

RIGS holds the rigs that are not in POSEFEED_DATA, each with a train.csv and a heldout.csv; docs/performance.md names
their sources. A run that OUT already holds is not trained again. Errors are in pixels, of the whole model from the
whole frame and over every labelled point. Each figure is the middle of the seeds'. `--clone` measures another version.
"""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from posefeed import Predictor, read_labels
from posefeed.core.process import available_cpus, thread_limits
from posefeed.formats.images import read_image

RIGS = ("mirror-mouse", "openfield", "rat-ladder", "rat-runway", "pupil", "reaching", "fly-pair")
CONFIDENT, FAR = 0.6, 10  # A confidence, and an error in pixels.


def folder_of(rig: str, options: argparse.Namespace) -> Path:
    own = options.rigs_dir / rig
    return own if own.exists() else Path(os.environ["POSEFEED_DATA"], rig)


def train(rig: str, seed: int, options: argparse.Namespace) -> None:
    run, root = options.out / rig / str(seed), folder_of(rig, options)
    kind, suffix = ("sleap", "slp") if (root / "train.slp").exists() else ("project", "csv")
    data = f"dataset={kind}", f"dataset.root={root}", f"dataset.labels=train.{suffix}"
    rest = f"dataset.test_labels=heldout.{suffix}", f"run_dir={run}", f"seed={seed}", "resume=true"
    threads = thread_limits(max(1, available_cpus() // options.jobs))
    environment = os.environ | threads | {"PYTHONPATH": str(options.clone / "src")}
    if not (run / "metrics.json").exists():
        command = [sys.executable, options.clone / "train.py", *data, *rest, *options.overrides]
        subprocess.run(command, check=True, env=environment)


def errors_on(model: Predictor, table: Path, *, turned: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Return the error and the confidence of each labelled point of one animal, with the frames upside down or not."""
    labels = read_labels(table)
    rows = []
    for instance, points in zip(labels.instances, labels.keypoints, strict=True):
        image = read_image(instance.image)
        if turned:
            image, points = cv2.rotate(image, cv2.ROTATE_180), np.subtract(image.shape[1::-1], 1) - points
        found = model.predict_points([image])[0]
        rows.append(np.c_[np.linalg.norm(found[:, :2] - points, axis=1), found[:, 2]][np.isfinite(points[:, 0])])
    errors, confidence = np.concatenate(rows).T
    return errors, confidence


def reversals(model: Predictor, video: Path) -> int:
    """Count the frames in which the way from the last keypoint to the first turns by over 120 degrees."""
    points = model.predict_video(video).keypoints
    headings = (points[:, 0] - points[:, -1]) @ [1, 1j]
    return int((abs(np.angle(headings[1:] * headings[:-1].conj(), deg=True)) > 120).sum())


def measure(rig: str, seed: int, options: argparse.Namespace) -> dict[str, float]:
    run, root = options.out / rig / str(seed), folder_of(rig, options)
    if (saved := run / "benchmark.json").exists():
        return json.loads(saved.read_text())
    metrics = json.loads((run / "metrics.json").read_text())
    row = {
        "mean": metrics["test"]["pixel_error_mean"],
        "median": metrics["test"]["pixel_error_median"],
        "missing": metrics["test"].get("missing"),
        "stated median": metrics["val"]["pixel_error_median"],
        "seconds": metrics["train_seconds"],
    }
    model = Predictor.load(run)
    if (root / "heldout.csv").exists():
        errors, confidence = errors_on(model, root / "heldout.csv")
        row |= {
            "far": int((errors > FAR).sum()),
            "far and confident": int((confidence[errors > FAR] > CONFIDENT).sum()),
        }
    if rig == "openfield":
        row["mean when turned"] = float(errors_on(model, root / "heldout.csv", turned=True)[0].mean())
        row["reversals"] = reversals(model, next((root / "videos").glob("*.mp4")))
    saved.write_text(json.dumps(row))
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rigs_dir", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--rigs", nargs="+", default=RIGS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, which share the cores")
    parser.add_argument("--clone", type=Path, default=Path(__file__).parents[1])
    options = parser.parse_intermixed_args()
    runs = [(rig, seed) for seed, rig in product(options.seeds, options.rigs)]
    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(lambda run: train(*run, options), runs))
    table = pd.DataFrame(
        [measure(*run, options) for run in runs], pd.MultiIndex.from_tuples(runs, names=["rig", "seed"])
    )
    table.to_csv(options.out / "rigs.csv")
    print(table.groupby("rig", sort=False).median().round(2).to_string(na_rep=""))
    if "far" in table and table["far"].any():
        share = table["far and confident"].sum() / table["far"].sum()
        print(f"Of all errors above {FAR} px, {share:.0%} have a confidence above {CONFIDENT}.")
