"""`posefeed smooth ensemble=true` beside the Ensemble Kalman Smoother (EKS), on the same files.

    POSEFEED_DATA=... python benchmarks/ensemble.py OUT_DIR --peer PYTHON_WITH_EKS

OUT_DIR is that of benchmarks/tracks.py, whose three predictions of reaching are the members there. Time and memory are
those of the whole process. Mirror-mouse-ensemble has no labels, so points on which all five members agree within
5 pixels are spoilt, and each result is measured against the members' median from before.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from tracks import DATA, SEEDS, figures_at_labels, held_out, paw_figures

import posefeed
from posefeed.tracks import PoseTracks

EKS = """
import sys, eks
kind, folder, out = sys.argv[1:]
if kind == "mirrored":
    parts = ["paw1LH", "paw2LF", "paw3RF", "paw4RH"]
    eks.fit_eks_mirrored_multicam(folder, out, parts, camera_names=["top", "bot"], inflate_vars=True)
else:
    eks.fit_eks_singlecam(folder, out)
"""
# How many members are spoilt, for how many frames in a row, and by how many pixels. NaN blanks the point.
DISPLACED = {"two members displaced": (2, 3, 40), "all displaced": (5, 1, 40)}
BLANKED = {"two members blanked": (2, 3, np.nan), "all blanked": (5, 3, np.nan)}


def measured(*command: object) -> str:
    started = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command[0]} failed.")
    return f"{time.perf_counter() - started:.1f} s, {usage.ru_maxrss / 1024:.0f} MB"


def smooth(kind: str, members: list[PoseTracks], peer: str) -> tuple[PoseTracks, str]:
    """Return the result, and the time and memory that it took."""
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "members")).mkdir()
        for number, member in enumerate(members):
            member.to_dataframe().to_csv(folder / f"video_{number}.csv")
        if kind == "posefeed":
            command = Path(sys.executable).with_name("posefeed"), "smooth", "ensemble=true"
            cost = measured(*command, f"input={folder}", f"output_dir={scratch}")
            return posefeed.read_tracks(Path(scratch, "smoothed/video.csv")), cost
        cost = measured(peer, "-c", EKS, kind.split()[-1], folder, out := Path(scratch, "eks.csv"))
        table, names = pd.read_csv(out, header=[0, 1, 2], index_col=0).droplevel(0, axis=1), members[0].keypoint_names
        points, variances = (
            np.stack([table[name][columns].to_numpy() for name in names], axis=1)[:, None]
            for columns in (["x", "y"], ["x_posterior_var", "y_posterior_var"])
        )
        return members[0].replace(keypoints=points, std=np.sqrt(variances)), cost


def spoilt(members: list[PoseTracks], ways: dict) -> tuple[list[PoseTracks], dict[str, np.ndarray]]:
    """Return spoilt members, and for each of the `ways`, where it was used."""
    random, points = np.random.default_rng(0), np.stack([member.keypoints for member in members])
    places = {name: np.zeros(members[0].confidence.shape, bool) for name in ways}
    for k in range(points.shape[3]):
        for turn, start in enumerate(range(10 + 3 * k, len(members[0]) - 10, 29)):
            name, (count, length, distance) = list(ways.items())[turn % len(ways)]
            angle, chosen = random.uniform(0, 2 * np.pi), random.permutation(len(members))[:count]
            points[chosen, start : start + length, 0, k] += distance * np.array([np.cos(angle), np.sin(angle)])
            places[name][start : start + length, 0, k] = True
    return [
        member.replace(keypoints=own, confidence=np.where(np.isnan(own[..., 0]), 0, member.confidence))
        for member, own in zip(members, points, strict=True)
    ], places


def words(figures: dict[str, float]) -> str:
    return ", ".join(f"{key} {value:.3g}" for key, value in figures.items())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--peer", required=True)
    options = parser.parse_args()

    members = [posefeed.read_tracks(path) for path in sorted(DATA.glob("mirror-mouse-ensemble/predictions/*.csv"))]
    median = np.median([member.keypoints for member in members], axis=0)
    agree = np.max([np.linalg.norm(member.keypoints - median, axis=-1) for member in members], axis=0) < 5
    for kind in ("posefeed", "EKS single", "EKS mirrored"):
        result, cost = smooth(kind, members, options.peer)
        print(f"{kind}, mirror-mouse-ensemble: {cost}, {words(paw_figures(result))}")
        for ways in (DISPLACED, BLANKED):
            damaged, places = spoilt(members, ways)
            try:
                errors = np.linalg.norm(smooth(kind, damaged, options.peer)[0].keypoints - median, axis=-1)
            except RuntimeError:
                print(f"  {' and '.join(ways)}: it fails")
                continue
            for name, where in places.items():
                found = np.ma.masked_invalid(errors[where & agree])
                mean, empty = np.ma.filled(found.mean(), np.nan), found.size - found.count()
                print(f"  {name}: mean error {mean:.2f} px, {empty} of {found.size} empty")

    members = [posefeed.read_tracks(options.out / f"reaching/{seed}/videos/reachingvideo1.csv") for seed in SEEDS]
    for kind in ("posefeed", "EKS single"):
        result, cost = smooth(kind, members, options.peer)
        print(f"{kind}, reaching: {cost}, {words(figures_at_labels(result, held_out('reaching')))}")
