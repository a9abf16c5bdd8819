"""Whether the verdicts on videos, which need no labels, agree with the true errors.

    for steps in 40 200 1200; do python benchmarks/rigs.py RIGS RUNS/$steps --seeds 0 trainer.max_steps=$steps; done
    POSEFEED_DATA=... python benchmarks/verdicts.py RIGS RUNS OUT

Each model predicts its rig's held-out frames as they are, and dimmed, blurred and upside down. Where the labelled
frames lie in a video, its first 600 frames are predicted. Elsewhere the held-out frames are strung into a time-lapse.
The openfield's own video, of another mouse, is held against a sound model-made track.
A video is sound if its error is at most 1.5 times the stated one, and at most 5% of the animal's size.
"""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from rigs import RIGS, folder_of

import posefeed
from posefeed.formats.images import read_image
from posefeed.formats.tracks import record_of
from posefeed.report.verdicts import Verdict
from posefeed.video.reader import VideoReader
from posefeed.video.writer import write_video

TUNED_ON = "mirror-mouse", "openfield", "rat-ladder"
CHANGES = {
    "plain": lambda image: image,
    "dim": lambda image: cv2.add(image // 5, np.random.default_rng(0).integers(0, 12, image.shape, np.uint8)),
    "blurred": lambda image: cv2.GaussianBlur(image, (0, 0), min(image.shape[:2]) / 100),
    "turned": lambda image: cv2.rotate(image, cv2.ROTATE_180),
}
LONGEST = 600  # Frames.
Truth = dict[int, np.ndarray]  # The (A, K, 2) poses in some frames.


def recordings(rig: str, root: Path) -> Iterator[tuple[str, list[np.ndarray], Truth]]:
    labels = posefeed.read_labels(next(root.glob("heldout.*")))
    images = list(dict.fromkeys(each.image for each in labels.instances))
    poses = [labels.keypoints[[each.image == image for each in labels.instances]] for image in images]
    films = {"reaching": "videos/*.avi", "fly-pair": "*.mp4", "openfield": "videos/*.mp4"}
    if rig in films:
        with VideoReader(next(root.glob(films[rig]))) as video:
            frames = [video[number] for number in range(min(len(video), LONGEST))]
        if rig == "openfield":
            sound = posefeed.read_tracks(Path(os.environ["POSEFEED_DATA"], "openfield-tracks/sound.csv"))
            yield "film", frames, dict(enumerate(sound.keypoints[:LONGEST]))
        else:
            yield (
                "film",
                frames,
                {n: own for i, own in zip(images, poses, strict=True) if (n := i.number or 0) < LONGEST},
            )
            return
    yield "stills", list(map(read_image, images)), dict(enumerate(poses))


def videos_of(rig: str, options: argparse.Namespace) -> dict[Path, Truth]:
    videos = {}
    for name, frames, truth in recordings(rig, folder_of(rig, options)):
        for change, changed in CHANGES.items():
            (path := options.out / "videos" / rig / f"{name}_{change}.mp4").parent.mkdir(parents=True, exist_ok=True)
            if not path.exists():
                write_video(path, map(changed, frames), 30 if name == "film" else 1)
            corner = np.subtract(frames[0].shape[1::-1], 1)
            videos[path] = {number: corner - own if change == "turned" else own for number, own in truth.items()}
    return videos


def true_error(found: np.ndarray, truth: Truth, size: float) -> float:
    """Return the mean error of each true animal's nearest pose. A point that is lacking is off by the animal's size."""
    errors = []
    for frame, poses in truth.items():
        for pose in poses:
            if (is_labelled := np.isfinite(pose[:, 0])).any():
                distances = np.nan_to_num(np.linalg.norm(found[frame] - pose, axis=-1)[:, is_labelled], nan=size)
                errors += list(distances[distances.mean(axis=1).argmin()])
    return float(np.mean(errors))


def measure(options: argparse.Namespace) -> pd.DataFrame:
    rows = []
    for rig in options.rigs:
        videos = videos_of(rig, options)
        for run in sorted(options.runs.glob(f"*/{rig}/0")):
            keys = {"runtime": "torch", "frames_to_label": 0, "animals": 2 if rig == "fly-pair" else None}
            folder = options.out / run.parents[1].name / rig
            results = posefeed.predict(checkpoint=run, input=list(videos), output_dir=folder, **keys)
            for tracks, truth in zip(results, videos.values(), strict=True):
                verdict, baseline = Verdict.of(tracks, record := record_of(tracks)), record.baseline
                error = true_error(tracks.keypoints, truth, size := baseline.proportions.size)
                row = {"rig": rig, "run": run.parents[1].name, "video": tracks.video.stem, "verdict": verdict.word}
                rows.append(
                    row
                    | {
                        "score": verdict.score,
                        "px": error,
                        "of size": error / size,
                        "of stated": error / baseline.error,
                    }
                )
    return pd.DataFrame(rows)


def summary(table: pd.DataFrame) -> dict[str, object]:
    wrong, sound = table[table["of stated"] > 3], table[(table["of stated"] <= 1.5) & (table["of size"] <= 0.05)]
    return {
        "videos": len(table),
        "Spearman, with the error in body sizes": round(table["score"].corr(table["of size"], method="spearman"), 2),
        "Spearman, with the error in pixels": round(table["score"].corr(table["px"], method="spearman"), 2),
        "good, of those with over 3 times the stated error": f"{(wrong['verdict'] == 'good').sum()} of {len(wrong)}",
        "flagged, of the sound ones": f"{(sound['verdict'] != 'good').sum()} of {len(sound)}",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("rigs_dir", "runs", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--rigs", nargs="+", default=RIGS)
    arguments = parser.parse_args()
    found = measure(arguments)
    found.to_csv(arguments.out / "verdicts.csv", index=False)
    parts = found.groupby(np.where(found["rig"].isin(TUNED_ON), "rigs that set the limits", "other rigs"))
    print(pd.DataFrame({name: summary(part) for name, part in parts}).to_string())
