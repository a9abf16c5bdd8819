"""Draw the manual's pictures, all from generated data. benchmarks/speed.py draws speed.png.

It runs in the folder that holds `outputs`, and trains the demo's models there unless they exist. It needs Chromium.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import posefeed
from posefeed.calibration.fitting import fit_cameras, plot_coverage
from posefeed.demo.animal import KEYPOINTS, SKELETON, walk
from posefeed.geometry.boxes import BoxRule
from posefeed.pipelines.resample import resample
from posefeed.postprocess.smoother import Smoother
from posefeed.video.reader import VideoReader
from posefeed.viz.three_d import write_3d_poses

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parents[1]))
from tests import boards, generated_tracks  # noqa: E402

DEMO, VIDEOS = Path("outputs/demo"), Path("outputs/demo_project/videos")


def command(*arguments: object) -> None:
    subprocess.run([Path(sys.executable).with_name("posefeed"), *map(str, arguments)], check=True)


def frame_of(video: Path, number: int) -> np.ndarray:
    with VideoReader(video) as reader:
        return reader[number]


def save(name: str, *panels: np.ndarray) -> None:
    Image.fromarray(np.hstack([np.pad(each, [(0, 0), (0, 4), (0, 0)], constant_values=255) for each in panels])).save(
        HERE / name, quality=85
    )


def of_the_demo(scratch: Path) -> None:
    if not DEMO.exists():
        posefeed.train("experiment=demo", run_dir=DEMO)
    posefeed.predict(
        "postprocess=smooth", checkpoint=DEMO, input=VIDEOS / "unseen.mp4", output_dir=scratch / "tracks", overlay=True
    )
    with VideoReader(scratch / "tracks/smoothed/unseen_overlay.mp4") as video:
        frames = np.array([video[number] for number in range(0, 120, 3)])
    floor = np.median(frames, axis=0).astype(np.uint8)  # Without its compression noise, the file is far smaller.
    frames = np.where(np.abs(frames - floor.astype(int)).max(axis=-1, keepdims=True) > 14, frames, floor)
    palette = Image.fromarray(np.vstack(frames)).quantize(255, Image.Quantize.FASTOCTREE)
    first, *rest = (Image.fromarray(frame).quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    first.save(HERE / "demo.gif", save_all=True, append_images=rest, duration=100, loop=0, optimize=True)
    shutil.copy(DEMO / "learning_curve.png", HERE)
    posefeed.evaluate(checkpoint=DEMO, labels=VIDEOS.parent / "heldout.csv", output_dir=scratch / "measured")
    shutil.copy(scratch / "measured/reliability.png", HERE)

    command("frames", f"input={VIDEOS}", f"project={scratch / 'lab'}", "keypoints=[nose]", "count=6")
    save(
        "frames.jpg",
        *(
            resample(np.array(Image.open(path)), (140, 140 * first.width // first.height))
            for path in scratch.glob("lab/*/*/*.png")
        ),
    )

    command("report", f"input={scratch / 'tracks'}")
    page = scratch / "tracks/report.html"
    page.write_text(page.read_text().replace(str(scratch), "outputs"))
    quiet = ["--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update"]
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    shot = [f"--user-data-dir={scratch}/browser", "--window-size=1200,1180", f"--screenshot={scratch}/page.png"]
    subprocess.run(["chromium", "--headless", *quiet, *as_root, *shot, page.as_uri()], check=True, capture_output=True)
    Image.open(scratch / "page.png").convert("RGB").resize((800, 787), Image.Resampling.LANCZOS).save(
        HERE / "report.jpg", quality=85
    )


def of_a_sweep(scratch: Path) -> None:
    small = "experiment=demo", "image_side=64", "trainer.max_steps=120", "precompile=false"
    command("train", "--multirun", *small, "optimizer.lr=1e-3,3e-3", "seed=0,1", f"run_dir={scratch / 'sweep'}")
    shutil.copy(scratch / "sweep/summary.png", HERE / "sweep.png")


def of_several_animals(scratch: Path) -> None:
    run, video = Path("outputs/animals"), Path("outputs/demo_animals_project/videos/unseen.mp4")
    if not run.exists():
        posefeed.train("experiment=demo_animals", run_dir=run)
    (tracks,) = posefeed.predict(
        checkpoint=run, input=video, output_dir=scratch / "animals", animals=3, stop=150, overlay=True
    )
    centres = tracks.keypoints.mean(axis=2)
    frame = int(np.nanargmax(np.linalg.norm(centres - np.roll(centres, 1, axis=1), axis=-1).min(axis=1)))
    save("animals.jpg", frame_of(scratch / "animals/unseen_overlay.mp4", frame))
    image, (x, y, h, w) = frame_of(video, frame), BoxRule().around(tracks.keypoints[frame, 0]).astype(int).tolist()
    crop = resample(image, (len(image), len(image)), (x, y, h, w))
    save("crop.jpg", cv2.rectangle(image.copy(), (x, y), (x + w, y + h), (255, 255, 0), 2), crop)


def of_geometry(scratch: Path) -> None:
    corners = boards.seen_corners(boards.CHARUCO, boards.board_poses(boards.CHARUCO, 24), noise=0.2)
    plot_coverage(
        HERE / "coverage.png", fit_cameras(corners, {each.name: each.size for each in boards.CAMERAS}, boards.CHARUCO)
    )
    world = walk(2, np.random.default_rng(0))
    write_3d_poses(scratch / "3d.mp4", world, KEYPOINTS, SKELETON, 30, count=len(world), sample=world)
    save("three_d.jpg", frame_of(scratch / "3d.mp4", 0))


def of_filters() -> None:
    def plot(name: str, raw: np.ndarray, **better: np.ndarray) -> None:
        figure = Figure(figsize=(8, 2.4), layout="constrained")
        axes = figure.subplots()
        axes.plot(raw, color="#c2691d", linewidth=0.8, label="raw")
        for label, values in better.items():
            axes.plot(values, color="#2a6f97", label=label)
        axes.set(xlabel="frame", ylabel="x in pixels")
        axes.legend()
        figure.savefig(HERE / name, dpi=90)

    tracks = generated_tracks.seen(generated_tracks.wandering(), noise=2)
    tracks.keypoints[25::47, :, 0] += 90
    ((smoothed,),) = Smoother()([tracks])
    plot("smoothing.png", tracks.keypoints[:, 0, 0, 0], smoothed=smoothed.keypoints[:, 0, 0, 0])
    points = np.interp(range(150), [60, 70], [100, 140])[:, None] + np.random.default_rng(0).normal(0, 1.5, (150, 2))
    steady = posefeed.OneEuroFilter()
    plot("live.png", points[:, 0], filtered=np.array([steady(*each)[0] for each in enumerate(points)]))


if __name__ == "__main__":
    of_filters()
    with tempfile.TemporaryDirectory() as folder:
        for draw in (of_geometry, of_several_animals, of_the_demo, of_a_sweep):
            draw(Path(folder))
