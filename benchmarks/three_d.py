"""Smoothing in 3D, beside triangulating each frame by itself and beside aniposelib's `triangulate_optim`.

    POSEFEED_DATA=... python benchmarks/three_d.py [PYTHON_WITH_ANIPOSELIB]

Both are given the same points and limbs, and are timed from arrays to arrays. Errors are means over the points that
every method gives. With a disturbed view, each method is held against its own result for the undisturbed ones, and
against the raw track of those.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from posefeed import read_tracks
from posefeed.formats.calibration import read_calibration, write_calibration
from posefeed.geometry.triangulation import triangulate
from posefeed.postprocess.smoother import Smoother
from posefeed.tracks import joined

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.boards import CAMERAS
from tests.scenes_3d import LIMBS, NAMES, STROKE, as_tracks, filmed, lengths_of, walking

FLY = Path(os.environ["POSEFEED_DATA"], "fly-3d")
FLY_NAMES = read_tracks(FLY / "fly4_Cam-A.csv").keypoint_names
FLY_LIMBS = list(zip(FLY_NAMES[::2], FLY_NAMES[1::2], strict=True))
STROKES = range(50, 500, 100)


def ours(
    values: np.ndarray, calibration: Path, names: list[str], limbs: list[tuple[str, str]]
) -> dict[str, np.ndarray]:
    cameras = list(read_calibration(calibration).values())
    raw = triangulate(cameras, values[..., :2], values[..., 2], max_error=15).within(15).world
    started = time.perf_counter()
    smoothed = joined(list(Smoother().in_3d(as_tracks(values, names), cameras, limbs))).keypoints[:, 0]
    return {"raw": raw, "posefeed": smoothed, "seconds of posefeed": np.array(time.perf_counter() - started)}


def disturbed(values: np.ndarray, shift: float) -> np.ndarray:
    """Move one view after another by `shift` pixels, for 25 of every 50 frames. NaN blanks it."""
    values, random = values.copy(), np.random.default_rng(1)
    for number, start in enumerate(range(15, len(values), 50)):
        angle = random.uniform(0, 2 * np.pi)
        values[start : start + 25, number % values.shape[1], :, :2] += shift * np.array([np.cos(angle), np.sin(angle)])
    return values


def errors(found: dict[str, np.ndarray], truths: dict[str, np.ndarray]) -> dict[str, float]:
    distances = {name: np.linalg.norm(found[name] - truths[name], axis=-1) for name in found}
    is_shared = np.isfinite(sum(distances.values()))
    return {name: each[is_shared].mean() for name, each in distances.items()}


def reach(world: np.ndarray, truth: np.ndarray) -> float:
    """Return the share of its way out that the paw keeps, in the mean of the strokes."""
    tips, paw = np.array(STROKES), NAMES.index("paw")
    starts = (truth[tips - STROKE // 2, paw] + truth[tips + STROKE // 2, paw]) / 2
    ways = truth[tips, paw] - starts
    return float(np.nanmean(np.vecdot(world[tips, paw] - starts, ways) / np.vecdot(ways, ways)))


def measure(folder: Path, peer: list[str]) -> pd.DataFrame:
    fly = np.hstack([read_tracks(file).table() for file in sorted(FLY.glob("*.csv"))])
    of_fly = FLY / "calibration.toml", FLY_NAMES, FLY_LIMBS
    cases = {"fly": (fly, *of_fly), "blanked": (disturbed(fly, np.nan), *of_fly)}
    cases |= {f"displaced by {shift} px": (disturbed(fly, shift), *of_fly) for shift in (12, 40)}
    truths = {}
    for seed, (views, lasting) in enumerate([(3, 0), (2, 0), (3, 1.5)], 100):
        write_calibration(calibration := folder / f"{views}.toml", CAMERAS[:views])
        truths[title := f"Generated, {views} views{', lasting noise' if lasting else ''}"] = walking(500, seed, STROKES)
        cases[title] = filmed(truths[title], CAMERAS[:views], seed, lasting=lasting), calibration, NAMES, LIMBS
    ours(*cases["fly"])  # This imports its libraries.
    results = {title: ours(*case) for title, case in cases.items()}
    for python in peer:
        for title, (values, calibration, names, limbs) in cases.items():
            ends = [list(map(names.index, limb)) for limb in limbs]
            np.savez(
                folder / f"{title}.case.npz",
                points=values[..., :2],
                calibration=str(calibration),
                limbs=ends,
                raw=results[title]["raw"],
            )
        subprocess.run([python, Path(__file__).with_name("aniposelib_peer.py"), folder], check=True)
        results = {title: own | dict(np.load(folder / f"{title}.peer.npz")) for title, own in results.items()}

    methods = [name for name in results["fly"] if not name.startswith("seconds")]
    found = {title: {name: own[name] for name in methods} for title, own in results.items()}
    lengths = {name: lengths_of(world, FLY_LIMBS, FLY_NAMES) for name, world in found["fly"].items()}
    limb = np.nanmedian(lengths["raw"]) / 100
    moved = {name: np.linalg.norm(world - found["fly"]["raw"], axis=-1) for name, world in found["fly"].items()}
    rows = {
        "Fly: variation of a limb, %": {
            n: 100 * np.mean(np.nanstd(x, 0) / np.nanmean(x, 0)) for n, x in lengths.items()
        },
        "Fly: points moved, % of a limb": {name: np.nanmedian(each) / limb for name, each in moved.items()},
    }
    for title in list(cases)[1:4]:
        rows[f"Fly, {title}: error, % of a limb"] = {n: x / limb for n, x in errors(found[title], found["fly"]).items()}
        to_raw = errors(found[title], dict.fromkeys(methods, found["fly"]["raw"]))
        rows[f"Fly, {title}: the same, against the raw track"] = {name: each / limb for name, each in to_raw.items()}
    for title, truth in truths.items():
        rows[f"{title}: error, mm"] = errors(found[title], dict.fromkeys(methods, truth))
        rows[f"{title}: median error, mm"] = {
            n: np.nanmedian(np.linalg.norm(x - truth, axis=-1)) for n, x in found[title].items()
        }
        rows[f"{title}: points given, %"] = {n: 100 * np.isfinite(x).mean() for n, x in found[title].items()}
        rows[f"{title}: a stroke's reach, %"] = {name: 100 * reach(each, truth) for name, each in found[title].items()}
    for title in ("fly", *truths):
        rows[f"{title.capitalize()}: seconds"] = {
            name: float(results[title][f"seconds of {name}"]) for name in methods[1:]
        }
    for times in (10, 100):
        seconds = ours(np.concatenate([fly, fly[::-1]] * (times // 2)), *of_fly)["seconds of posefeed"]
        rows[f"Fly, {times} times as long: seconds"] = {"posefeed": float(seconds)}
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        print(measure(Path(name), sys.argv[1:]).round(2).to_string(na_rep=""))
