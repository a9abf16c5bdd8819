"""What unlabelled video is worth with 20 labelled frames: a teacher's held-out error, beside its student's.

    POSEFEED_DATA=... python benchmarks/few_labels.py OUT_DIR [OVERRIDE ...]

The teacher is the default model, and has only the labels. Runs that OUT_DIR already has are not trained again.
"""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

import posefeed
from posefeed.data.splits import Splitter

LABELS, SEEDS = 20, range(3)


def errors(root: Path, run: Path, seed: int, overrides: list[str]) -> list[tuple[float, float]]:
    """Return the mean and the median error of the teacher, and those of the student."""
    fraction = LABELS / len(Splitter()(posefeed.read_labels(root / "train.csv"), root=root.absolute()).train)
    data = ["dataset=project", f"dataset.root={root}", "dataset.labels=train.csv", "dataset.test_labels=heldout.csv"]
    if not (run / "metrics.json").exists():
        own = ["experiment=distil", "distillation.max_error_rise=null", f"dataset.fraction={fraction}", f"seed={seed}"]
        own += [f"run_dir={run}", "resume=true"]
        subprocess.run([sys.executable, Path(__file__).parents[1] / "train.py", *data, *own, *overrides], check=True)
    assert len(json.loads((run / "split.json").read_text())["train"]) == LABELS
    tests = (json.loads((folder / "metrics.json").read_text())["test"] for folder in (run / "teacher", run))
    return [(test["pixel_error_mean"], test["pixel_error_median"]) for test in tests]


if __name__ == "__main__":
    for name in ("mirror-mouse", "reaching"):
        root = Path(os.environ["POSEFEED_DATA"], name)
        runs = [errors(root, Path(sys.argv[1], f"{name}-{seed}"), seed, sys.argv[2:]) for seed in SEEDS]
        for column, measure in enumerate(("mean", "median")):
            alone, taught = ([run[model][column] for run in runs] for model in (0, 1))
            before, after = statistics.median(alone), statistics.median(taught)
            seeds = ", ".join(f"{a:.2f} to {b:.2f}" for a, b in zip(alone, taught, strict=True))
            print(
                f"{name}, {measure} error: {before:.2f} to {after:.2f} px ({after / before - 1:+.0%}); by seed {seeds}"
            )
