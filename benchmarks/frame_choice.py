"""Whether the frames that `posefeed frames checkpoint=RUN` chooses teach a model more than random ones do.

    POSEFEED_DATA=... python benchmarks/frame_choice.py OUT_DIR

For each seed, a model learns from 20 random frames of mirror-mouse's train.csv. Then 15 of the other 52 are added, by
that model's choice or at random, and a new model is trained. The models are small, and are measured on heldout.csv.
"""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import posefeed
from posefeed.formats.images import read_image
from posefeed.labelling.rounds import Moment, choose_unsure, look_of

FIRST, ADDED, SEEDS = 20, 15, range(5)
RECIPE = "experiment=fast", "trainer.max_steps=400", "dataset.val_fraction=0", "precompile=false", "report=false"


def train(root: Path, rows: np.ndarray, run: Path, seed: int) -> list[float]:
    """Return the mean and median held-out error of a model that learns from these `rows` of train.csv."""
    table = run.with_suffix(".csv").absolute()
    pd.read_csv(root / "train.csv", header=[0, 1, 2], index_col=0).iloc[np.sort(rows)].to_csv(table)
    dataset = {"root": root, "labels": table, "test_labels": "heldout.csv"}
    test = posefeed.train("dataset=project", *RECIPE, dataset=dataset, run_dir=run, seed=seed, resume=True).metrics[
        "test"
    ]
    return [test["pixel_error_mean"], test["pixel_error_median"]]


def compare(root: Path, out: Path, seed: int) -> dict[str, list[float]]:
    images = [read_image(each.image) for each in posefeed.read_labels(root / "train.csv").instances]
    first, rest = np.split(np.random.default_rng(seed).permutation(len(images)), [FIRST])
    errors = {"first 20": train(root, first, out / f"first-{seed}", seed)}
    poses = posefeed.Predictor.load(out / f"first-{seed}", runtime="torch").predict(images).table()
    moments = [Moment(look_of([image]), pose[None, None]) for image, pose in zip(images, poses, strict=True)]
    chosen = rest[choose_unsure([moments[row] for row in rest], [moments[row] for row in first], ADDED)]
    for name, added in (("chosen", chosen), ("random", rest[:ADDED])):
        errors[name] = train(root, np.append(first, added), out / f"{name}-{seed}", seed)
    return errors


if __name__ == "__main__":
    (out := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    runs = [compare(Path(os.environ["POSEFEED_DATA"], "mirror-mouse"), out, seed) for seed in SEEDS]
    for name in runs[0]:
        means, medians = np.array([run[name] for run in runs]).T
        print(f"{name}: mean {means.mean():.2f} px {means.round(2)}, median {medians.mean():.2f} {medians.round(2)}")
