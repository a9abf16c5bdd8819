"""Error, confidence and smoothing with default settings on mirror-mouse and reaching, for three seeds.

    POSEFEED_DATA=... python benchmarks/tracks.py OUT_DIR

Runs that are finished in OUT_DIR are not repeated. Each line has the middle of the seeds, and then all three.
"""

import argparse
import os
import statistics
import time
from pathlib import Path

import numpy as np

import posefeed
from posefeed.formats.labels import Labels
from posefeed.postprocess.smoother import Smoother
from posefeed.tracks import RADIUS_95, PoseTracks, joined

DATA = Path(os.environ["POSEFEED_DATA"])
SEEDS = range(3)
CONFIDENT, JUMP, APART = 0.6, 60, 20  # The last two are in pixels.


def trained(out: Path, name: str, seed: int) -> Path:
    run = out / name / str(seed)
    if not (run / "metrics.json").exists():
        split = "dataset.labels=train.csv", "dataset.test_labels=heldout.csv"
        posefeed.train("dataset=project", f"dataset.root={DATA / name}", *split, run_dir=run, seed=seed, resume=True)
    return run


def predicted(checkpoint: Path, name: str) -> tuple[PoseTracks, PoseTracks]:
    """Return the raw and the smoothed tracks of a dataset's video."""
    folder = checkpoint / "videos"
    (smoothed,) = posefeed.predict(
        "postprocess=smooth", checkpoint=checkpoint, input=DATA / name / "videos", output_dir=folder
    )
    return posefeed.read_tracks(folder / smoothed.path.name), smoothed


def held_out(name: str) -> Labels:
    return posefeed.read_labels(DATA / name / "heldout.csv").with_blanks_as("auto")


def confidence_figures(run: Path, name: str) -> dict[str, float]:
    (found,) = posefeed.predict(checkpoint=run, input=DATA / name / "heldout.csv", output_dir=run / "heldout")
    labels, is_confident = held_out(name), found.confidence[:, 0] > CONFIDENT
    errors = np.linalg.norm(found.keypoints[:, 0] - labels.keypoints, axis=-1)
    return {
        "mean error": np.nanmean(errors),
        "median error": np.nanmedian(errors),
        f"confident, of {labels.hidden.sum()} hidden points": is_confident[labels.hidden].sum(),
        "errors above 10 px": (errors > 10).sum(),
        "share of those that is confident": is_confident[errors > 10].sum() / max(1, (errors > 10).sum()),
        "share of points within 5 px that is confident": is_confident[errors <= 5].mean(),
    }


def paw_figures(tracks: PoseTracks) -> dict[str, float]:
    names = tracks.keypoint_names
    parts = [name.removesuffix("_top") for name in names if name.startswith("paw") and name.endswith("_top")]
    paws = tracks.keypoints[:, 0, [[names.index(f"{part}_{mirror}") for part in parts] for mirror in ("top", "bot")]]
    return {
        "jumps": (np.linalg.norm(np.diff(paws, axis=0), axis=-1) > JUMP).sum(),
        "% apart in the mirror": 100 * (np.abs(paws[:, 0, :, 0] - paws[:, 1, :, 0]) > APART).mean(),
        "% empty": 100 * np.isnan(paws[..., 0]).mean(),
    }


def figures_at_labels(tracks: PoseTracks, labels: Labels) -> dict[str, float]:
    rows = [instance.image.number for instance in labels.instances]
    offsets, is_labelled = tracks.keypoints[rows, 0] - labels.keypoints, np.isfinite(labels.keypoints[..., 0])
    errors = np.linalg.norm(offsets, axis=-1)[is_labelled]
    figures = {"mean error": np.nanmean(errors), "median error": np.nanmedian(errors), "empty": np.isnan(errors).sum()}
    if tracks.std is not None:
        distances = np.linalg.norm(offsets / tracks.std[rows, 0], axis=-1)[is_labelled]
        figures["% within the 95% interval"] = 100 * (distances <= RADIUS_95).mean()
    return figures


def smoothed_again(raw: PoseTracks, **settings: bool) -> PoseTracks:
    return joined([blocks[0] for blocks in Smoother(**settings)([raw])])


def show(title: str, seeds: list[dict[str, float]]) -> None:
    for key in seeds[0]:
        values = [figures[key] for figures in seeds]
        print(f"{title}, {key}: {statistics.median(values):.3g} ({', '.join(f'{value:.3g}' for value in values)})")


def added_time(run: Path) -> float:
    """Return how much longer a prediction takes with smoothing, as the median of five turns each."""

    def seconds(postprocess: str) -> float:
        started, videos = time.perf_counter(), DATA / "mirror-mouse/videos"
        posefeed.predict(
            f"postprocess={postprocess}", checkpoint=run, input=videos, output_dir=run / "timed", overwrite=True
        )
        return time.perf_counter() - started

    return statistics.median(seconds("smooth") / seconds("none") for _ in range(5)) - 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--no-timing", action="store_true", help="leave out the time that smoothing adds")
    options = parser.parse_args()

    runs = [trained(options.out, "mirror-mouse", seed) for seed in SEEDS]
    show("mirror-mouse, held out", [confidence_figures(run, "mirror-mouse") for run in runs])
    raw, smoothed = zip(*(predicted(run, "mirror-mouse") for run in runs), strict=True)
    show("mirror-mouse, raw", [paw_figures(each) for each in raw])
    show(
        "mirror-mouse, smoothed without the mirror",
        [paw_figures(smoothed_again(each, use_views=False)) for each in raw],
    )
    show("mirror-mouse, smoothed", [paw_figures(each) for each in smoothed])
    if not options.no_timing:
        print(f"Smoothing adds {added_time(runs[0]):.1%} to the time of a prediction.")

    runs, labels = [trained(options.out, "reaching", seed) for seed in SEEDS], held_out("reaching")
    for title, checkpoints in (("reaching", runs), ("reaching, ensemble", [options.out / "reaching"])):
        raw, smoothed = zip(*(predicted(checkpoint, "reaching") for checkpoint in checkpoints), strict=True)
        show(f"{title}, raw", [figures_at_labels(each, labels) for each in raw])
        show(f"{title}, smoothed", [figures_at_labels(each, labels) for each in smoothed])
