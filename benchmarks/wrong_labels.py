"""How many planted wrong labels are at the top of a run's `suspect_labels.csv`.

    POSEFEED_DATA=... python benchmarks/wrong_labels.py RIGS OUT [--rigs NAME ...]

A twentieth of a rig's training points are made wrong, and the plain command trains on them. Half are swapped with their
left or right partner, or else with another keypoint. The rest are displaced by 10 to 30% of the animal's size.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from rigs import folder_of

from posefeed import read_labels
from posefeed.formats.track_tables import keypoint_csv
from posefeed.geometry.proportions import extents, median_of
from posefeed.geometry.sides import paired_names


def spoilt(points: np.ndarray, names: list[str]) -> np.ndarray:
    random, wrong, size = np.random.default_rng(0), points.copy(), median_of(extents(points))
    partners = {names.index(a): names.index(b) for pair in paired_names(names) for a, b in (pair, pair[::-1])}
    labelled = random.permutation(np.argwhere(np.isfinite(points[..., 0])))
    for row, keypoint in labelled:
        if (done := (np.abs(wrong - points) > 0).any(axis=-1).sum()) >= len(labelled) / 20:
            break
        if done < len(labelled) / 40:
            other = partners.get(keypoint, random.choice(np.flatnonzero(np.isfinite(points[row, :, 0]))))
            if np.isfinite(points[row, other, 0]):
                wrong[row, [keypoint, other]] = wrong[row, [other, keypoint]]
        else:
            angle = random.uniform(0, 2 * np.pi)
            wrong[row, keypoint] += size * random.uniform(0.1, 0.3) * np.array([np.cos(angle), np.sin(angle)])
    return np.where(np.isnan(wrong), np.nan, np.abs(wrong))


def share_found(rig: str, options: argparse.Namespace) -> tuple[int, float]:
    source, project, run = folder_of(rig, options), options.out / rig / "project", options.out / rig / "run"
    labels = read_labels(source / "train.csv")
    images = [path.relative_to(source).as_posix() for path in labels.image_paths]
    points = spoilt(labels.keypoints, labels.keypoint_names)
    if not (run / "metrics.json").exists():
        for image in images:
            (project / image).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source / image, project / image)
        with keypoint_csv(project / "CollectedData.csv", labels.keypoint_names, coords="xy") as write:
            write(images, points)
        line = "dataset=project", f"dataset.root={project}", f"run_dir={run}", "precompile=false", "resume=true"
        subprocess.run([sys.executable, Path(__file__).parents[1] / "train.py", *line], check=True)
    is_wrong = (np.abs(points - labels.keypoints) > 0).any(axis=-1)
    planted = {("/".join(Path(images[row]).parts[-2:]), labels.keypoint_names[k]) for row, k in np.argwhere(is_wrong)}
    listed = pd.read_csv(run / "suspect_labels.csv").head(2 * len(planted))
    return len(planted), len(planted & set(zip(listed["image"], listed["keypoint"], strict=True))) / len(planted)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rigs_dir", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rigs", nargs="+", default=["mirror-mouse", "openfield", "pupil", "rat-runway"])
    arguments = parser.parse_args()
    for name in arguments.rigs:
        count, share = share_found(name, arguments)
        print(f"{name}: {share:.0%} of the {count} wrong labels are among the first {2 * count}.")
