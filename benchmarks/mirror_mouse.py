"""Held-out error and training time with default settings on mirror-mouse, for three seeds.

    POSEFEED_DATA=... python benchmarks/mirror_mouse.py OUT_DIR [--peer RESULT.json]

RESULT.json holds a peer's `train_seconds`, `pixel_error_mean` and `pixel_error_median`, measured on
the same machine and split.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

REPOSITORY = Path(__file__).parents[1]


def timed(script: str, *overrides: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, REPOSITORY / script, *overrides], check=True)
    return time.perf_counter() - start


def measure(root: Path, run: Path, seed: int) -> dict[str, float]:
    """Times are of the whole commands, from starting Python to its exit."""
    split = "dataset.labels=train.csv", "dataset.test_labels=heldout.csv", "dataset.split_method=shuffle"
    training = timed("train.py", "dataset=project", f"dataset.root={root}", *split, f"run_dir={run}", f"seed={seed}")
    test = json.loads((run / "metrics.json").read_text())["test"]
    return {
        "pixel_error_mean": test["pixel_error_mean"],
        "pixel_error_median": test["pixel_error_median"],
        "train_seconds": training,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--peer", type=Path)
    options = parser.parse_args()
    peer = json.loads(options.peer.read_text()) if options.peer else {}
    runs = [
        measure(Path(os.environ["POSEFEED_DATA"], "mirror-mouse"), options.out / str(seed), seed) for seed in range(3)
    ]
    for key in runs[0]:
        values = [run[key] for run in runs]
        middle = statistics.median(values)
        ratio = f", {middle / peer[key]:.2f} of the peer's {peer[key]:.2f}" if key in peer else ""
        print(f"{key}: {middle:.2f} ({', '.join(f'{value:.2f}' for value in values)}){ratio}")
