"""The plain command beside sleap-nn's top-down model on fly-pair, with the same training time for both.

    POSEFEED_DATA=... python benchmarks/animals.py OUT_DIR [--peer PYTHON_WITH_SLEAP_NN]

Models that are finished in OUT_DIR are not trained again. Rates are medians of rounds in which all take turns.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from tracking import DATA, proofread

import posefeed
from posefeed.evaluation.identities import identity_scores

FLIES = DATA / "fly-pair"
VIDEO, HELD_OUT = FLIES / "centered_pair.mp4", FLIES / "heldout.slp"
FLY_LENGTH = 67  # Pixels.
FIGURES = "pixel_error_median", "pixel_error_mean", "oks_map", "missed_animals", "false_animals"


def figures(**source: object) -> str:
    metrics = posefeed.evaluate(labels=HELD_OUT, **source)
    return ", ".join(f"{key} {metrics[key] and round(metrics[key], 3)}" for key in FIGURES)


def trained(run: Path) -> float:
    """Return the seconds that the whole command took."""
    if not (note := run / "seconds.json").exists():
        started, script = time.perf_counter(), Path(__file__).parents[1] / "train.py"
        options = f"dataset.root={FLIES}", "dataset.labels=train.slp", f"run_dir={run}"
        subprocess.run([sys.executable, script, "dataset=sleap", *options], check=True)
        note.write_text(json.dumps(time.perf_counter() - started))
    return json.loads(note.read_text())


def tracked(run: Path, animals: int | None) -> tuple[posefeed.PoseTracks, float]:
    """Return the video's tracks, and the frames per second from opening it to the tracked CSV."""
    (tracks,) = posefeed.predict(checkpoint=run, input=VIDEO, output_dir=run / "video", animals=animals, overwrite=True)
    raw, final = (run / "video" / folder / "centered_pair.json" for folder in ("detections", ""))
    seconds = json.loads(raw.read_text())["seconds"] + final.stat().st_mtime - raw.stat().st_mtime
    return tracks.replace(), len(tracks) / seconds


def identities(tracks: posefeed.PoseTracks) -> str:
    """Against SLEAP's reference tracks, which follow both flies without a swap."""
    frames = []
    for truth, found in zip(proofread(next(FLIES.glob("reference/*.slp")), ["1", "2"]), tracks.keypoints, strict=True):
        there = np.flatnonzero(np.isfinite(found).any(axis=(1, 2)))
        distances = np.nanmedian(np.linalg.norm(truth[:, None] - found[there], axis=-1), axis=-1)
        frames.append((["1", "2"], list(map(str, there)), 1 - distances / FLY_LENGTH))
    scores = "IDF1 {idf1:.4f}, {identity_switches} switches".format(**identity_scores([frames]))
    return f"{len(tracks.individuals)} tracks, {scores}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--peer")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    ours, theirs = options.out / "posefeed", options.out / "sleap-nn"

    def peer(*arguments: object) -> str:
        command = [options.peer, Path(__file__).with_name("sleap_nn_peer.py"), *map(str, arguments)]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    seconds = trained(ours)
    print(f"posefeed, trained for {seconds:.0f} s: {figures(checkpoint=ours, runtime='auto')}")
    for animals in (2, None):
        print(f"The video, with animals={animals}: {identities(tracked(ours, animals)[0])}")
    rates = {"posefeed": lambda: tracked(ours, 2)[1]}
    if options.peer:
        if not (theirs / "onnx").exists():
            peer("train", FLIES / "train.slp", theirs, seconds)
        peer("predict", theirs, HELD_OUT)
        print(f"sleap-nn: {figures(predictions=theirs / 'heldout.slp')}")
        for name in ("torch", "onnx"):
            rates[f"sleap-nn, {name}"] = lambda name=name: float(peer("rate", theirs, VIDEO, name).split()[-1])
    rounds = [{name: rate() for name, rate in rates.items()} for _ in range(options.rounds)]
    for name in rates:
        rate, ratio = (
            statistics.median(values)
            for values in zip(*((r[name], r["posefeed"] / r[name]) for r in rounds), strict=True)
        )
        print(f"{name}: {rate:.1f} frames/s. posefeed is {ratio:.1f} times as fast.")
