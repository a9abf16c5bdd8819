"""What context, views, crops and unlabelled video each buy over the plain model: means over three seeds.

    POSEFEED_DATA=... python benchmarks/methods.py OUT_DIR [--only NAME ...] [--seeds N] [--set key=value ...]

Every run keeps its last model, and is measured on frames that nothing was chosen by. Runs that are finished in OUT_DIR
are not repeated. These are errors and not timings, so the runs go side by side, one to a core.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from posefeed import read_tracks

JUMP = 30  # Pixels between frames. A paw in full swing moves less.
GENERATED = ["experiment=demo", "dataset.val_fraction=0", "image_side=128", "trainer.max_steps=350"]
OCCLUDED = [
    *GENERATED,
    "dataset=demo_multiview",
    "dataset.root=occluded",
    "dataset.occluders=10",
    "loader.batch_size=6",
]
SMALL = [*GENERATED, "dataset.root=small", "dataset.arena=3"]
MOUSE = ["dataset=project", "dataset.labels=train.csv", "dataset.test_labels=heldout.csv", "dataset.val_fraction=0"]
MOUSE += ["dataset.fraction=0.278", "image_side=128", "trainer.max_steps=300"]  # 20 of the 72 frames
RUNS = {
    "mouse_semi_supervised": [*MOUSE, "losses=semi_supervised"],
    "occluded_context": [*OCCLUDED, "model=context"],
    "mouse_plain": MOUSE,
    "occluded_plain": OCCLUDED,
    "occluded_multiview": [*OCCLUDED, "model=multiview"],
    "small_plain": SMALL,
    "small_zoom": [*SMALL, "dataset.crop=keypoints"],
}


def posefeed(out: Path, *arguments: object) -> None:
    command = [Path(sys.executable).with_name("posefeed"), *map(str, arguments)]
    with (out / "log.txt").open("a") as log:
        subprocess.run(command, cwd=out, env=os.environ | {"OMP_NUM_THREADS": "1"}, stderr=log, check=True)


def train(out: Path, mouse: Path, name: str, seed: int, more: list[str]) -> None:
    own = [f"dataset.root={mouse}", f"dataset.split_seed={seed}"] if name.startswith("mouse") else []
    if not (out / name / str(seed) / "metrics.json").exists():
        posefeed(out, "train", *RUNS[name], *own, *more, f"seed={seed}", f"run_dir={name}/{seed}", "resume=true")


def measure(out: Path, mouse: Path, name: str, seed: int) -> dict[str, float]:
    run, data = out / name / str(seed), name.partition("_")[0]
    videos = sorted((mouse / "videos").glob("*.mp4") if data == "mouse" else (out / data / "videos").glob("unseen*"))
    options = [f"detector=small_plain/{seed}"] if name == "small_zoom" else []
    options += ["calibration=occluded", "triangulation.min_confidence=0"] if data == "occluded" else []
    if not (run / "videos" / f"{videos[-1].stem}.json").exists():
        posefeed(
            out,
            "predict",
            f"checkpoint={run}",
            f"input=[{','.join(map(str, videos))}]",
            f"output_dir={run}/videos",
            *options,
        )
    found = np.stack([read_tracks(run / "videos" / f"{video.stem}.csv").keypoints[:, 0] for video in videos])
    if data == "mouse":
        test = json.loads((run / "metrics.json").read_text())["test"]
        jumps = 1000 * (np.linalg.norm(np.diff(found, axis=1), axis=-1) > JUMP).mean()
        return {"mean": test["pixel_error_mean"], "median": test["pixel_error_median"], "jumps per 1,000": jumps}
    truth = np.stack([read_tracks(out / data / "truth" / f"{video.stem}.csv").keypoints[:, 0] for video in videos])
    errors = np.linalg.norm(found - truth, axis=-1)
    results = {"mean": errors.mean(), "median": np.median(errors)}
    if data == "occluded":
        world = pd.read_csv(out / data / "truth/unseen_3d.csv", index_col="fnum")
        offsets = (pd.read_csv(run / "videos/unseen_3d.csv")[world.columns] - world).to_numpy()
        results["3D mean"] = np.linalg.norm(offsets.reshape(-1, 3), axis=1).mean()
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--only", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--set", nargs="+", default=[], help="further overrides for training")
    options = parser.parse_args()
    out, mouse = options.out.resolve(), Path(os.environ["POSEFEED_DATA"], "mirror-mouse").resolve()
    out.mkdir(parents=True, exist_ok=True)
    jobs = [(name, seed) for name in options.only for seed in range(options.seeds)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda job: train(out, mouse, *job, options.set), jobs))
        results = dict(zip(jobs, pool.map(lambda job: measure(out, mouse, *job), jobs), strict=True))
    for name in sorted(options.only):
        for key in results[name, 0]:
            values = [results[name, seed][key] for seed in range(options.seeds)]
            print(f"{name:22} {key:16} {statistics.mean(values):7.3f} ({', '.join(f'{v:.3f}' for v in values)})")
