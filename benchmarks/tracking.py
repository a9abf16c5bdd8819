"""Identities from `posefeed track` and from sleap-nn's tracker, on proofread tracks whose identities are removed.

    POSEFEED_DATA=... python benchmarks/tracking.py [--peer PYTHON_WITH_SLEAP_NN]

"Hard" keeps every fifth frame, drops a tenth of the poses, and adds a false one to a tenth of the frames: a true pose,
turned and put anywhere. It is measured against the true poses that are left, over five starting frames with two seeds
each. The peer's figure is that of its best setting for each set.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from posefeed.evaluation.identities import identity_scores
from posefeed.formats.tracks import read_tracks
from posefeed.tracking.tracker import Tracker
from posefeed.tracks import PoseTracks, animal_names

DATA = Path(os.environ["POSEFEED_DATA"])


def proofread(path: Path, kept: list[str] | None = None) -> np.ndarray:
    """Return the (frames, animals, keypoints, 2) tracks in a SLEAP file."""
    tracks = read_tracks(path)
    is_kept = [kept is None or name in kept for name in tracks.individuals]
    return tracks.keypoints[:, np.isfinite(tracks.keypoints).any(axis=(0, 2, 3)) & is_kept]


def spoilt(truth: np.ndarray, seed: int, *, hard: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the true poses that are left, and those with a place for a false one, shuffled within each frame."""
    random, truth = np.random.default_rng(seed), (truth[seed % 5 :: 5] if hard else truth).copy()
    false, every = np.full_like(truth[:, :1], np.nan), truth[np.isfinite(truth).any(axis=(2, 3))]
    if hard:
        low, high = np.nanmin(every, axis=(0, 1)), np.nanmax(every, axis=(0, 1))
        for frame in np.flatnonzero(random.random(len(truth)) < 0.1):
            pose, angle = random.choice(every), random.uniform(0, 2 * np.pi)
            turn = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
            false[frame, 0] = (pose - np.nanmean(pose, axis=0)) @ turn + random.uniform(low, high)
        truth[random.random(truth.shape[:2]) < 0.1] = np.nan
    return truth, np.array([random.permutation(poses) for poses in np.concatenate([truth, false], axis=1)])


def frames_of(truth: np.ndarray, tracks: np.ndarray) -> list:
    """The tracks hold the very poses that they were given, so a pose is either equal to a true one or false."""
    frames = []
    for animals, found in zip(truth, tracks, strict=True):
        rows, columns = (np.flatnonzero(np.isfinite(each).any(axis=(1, 2))) for each in (animals, found))
        is_same = np.isclose(animals[rows, None], found[columns], atol=0.01, equal_nan=True).all(axis=(2, 3))
        frames.append((list(map(str, rows)), list(map(str, columns)), is_same.astype(float)))
    return frames


def by_posefeed(poses: np.ndarray, animals: int | None) -> np.ndarray:
    given = PoseTracks(
        keypoints=poses,
        confidence=np.where(np.isnan(poses[..., 0]), np.nan, 1),
        frame_index=np.arange(len(poses)),
        keypoint_names=[str(k) for k in range(poses.shape[2])],
        individuals=animal_names(poses.shape[1]),
    )
    return Tracker()(given, animals)[0].keypoints


def by_peer(python: str, cases: list[np.ndarray], animals: int) -> dict[str, list[np.ndarray]]:
    """Return the tracks of each case, by the name of each setting."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "poses.npz"), *cases)
        script = Path(__file__).with_name("sleap_nn_peer.py")
        subprocess.run([python, script, "track", folder, str(animals)], check=True, capture_output=True)
        settings = json.loads(Path(folder, "settings.json").read_text())
        return {name: list(np.load(Path(folder, f"{n}.npz")).values()) for n, name in enumerate(settings)}


def words(truths: list[np.ndarray], results: list[np.ndarray]) -> tuple[float, str]:
    scores = identity_scores(map(frames_of, truths, results))
    return scores["idf1"], "IDF1 {idf1:.4f}, {identity_switches} switches".format(**scores)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peer")
    options = parser.parse_args()

    sets = {"fly-pair": proofread(next(DATA.glob("fly-pair/reference/*.slp")), ["1", "2"])}
    files = [*DATA.glob("flies13/*.slp"), *DATA.glob("zebrafish10/*.slp")]
    sets |= {path.stem: proofread(path) for path in sorted(files) if "noisy" not in path.name}
    for name, whole in sets.items():
        for hard in (False, True):
            truths, cases = zip(*(spoilt(whole, seed, hard=hard) for seed in range(10 if hard else 1)), strict=True)
            print(f"{name}, {'hard' if hard else 'whole'}")
            for animals in (whole.shape[1], None):
                print(
                    f"  posefeed, animals={animals}:", words(truths, [by_posefeed(each, animals) for each in cases])[1]
                )
            if options.peer:
                found = by_peer(options.peer, cases, whole.shape[1])
                (_, figures), setting = max((words(truths, results), key) for key, results in found.items())
                print(f"  sleap-nn, the best of {len(found)} settings ({setting}): {figures}")
