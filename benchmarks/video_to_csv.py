"""What limits `predict` when the model costs nothing, each time beside a yardstick from the same run.

    POSEFEED_DATA=... python benchmarks/video_to_csv.py [--parts PART ...] [--run RUN]

whole      video to CSV and diagnostics, beside bare PyAV with the same threads
per_frame  geometry, diagnostics and writing alone, beside bare decoding
clips      a folder of 100 short clips, beside one long video

Everything runs in this process, so the one start-up is left out. Contenders take turns, and the figures are medians.
"""

import argparse
import logging
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from itertools import repeat
from pathlib import Path
from unittest.mock import patch

import av
import torch
from machine import describe, repeated
from torch import Tensor, nn

import posefeed
from posefeed.core.process import keep_freed_memory
from posefeed.models.card import ModelCard
from posefeed.models.priors import Priors, PriorSettings
from posefeed.models.protocols import Prediction
from posefeed.pipelines.wrapper import LitDaliWrapper
from posefeed.runs.model_file import save_model
from posefeed.video.reader import VideoReader
from posefeed.video.writer import write_video

SIZE = 256, 256
BATCH = 32  # As with OpenVINO. A GPU takes 64, but it also normalises the frames itself.
MOUSE, LARGE = "mirror-mouse/videos/test_vid.mp4", "multiview-mouse/videos/session0_top.mp4"
CLIPS, CLIP_FRAMES = 100, 300


class FreeModel(nn.Module):
    """Answers with stored poses, whatever the frames show."""

    def __init__(self, num_keypoints: int) -> None:
        super().__init__()
        self.points = nn.Buffer(SIZE[0] * torch.rand(BATCH, num_keypoints, 2))
        self.confidence = nn.Buffer(torch.rand(BATCH, num_keypoints))

    def forward(self, frames: Tensor) -> Prediction:
        return Prediction(self.points[: len(frames)], self.confidence[: len(frames)])


class Bench:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.data, self.rounds, self.scratch = options.data, options.rounds, scratch
        labels = posefeed.read_labels(self.data / "mirror-mouse/train.csv")
        priors = Priors.fit(labels, [], PriorSettings())
        card = ModelCard({"_target_": "__main__.FreeModel"}, labels.keypoint_names, SIZE, priors=priors)
        save_model(scratch / "model.safetensors", FreeModel(len(labels.keypoint_names)), card)
        self.predict(self.data / MOUSE)

    def predict(self, source: Path | str) -> float:
        """Return the seconds from the first video's opening to the last file. No video has been indexed before."""
        shutil.rmtree(self.scratch / "out", ignore_errors=True)
        for path in self.scratch.rglob("*.mp4"):
            path.touch()
        keys = {"checkpoint": self.scratch, "runtime": "torch", "batch_size": BATCH}
        loaded, load = [], posefeed.Predictor.load
        with patch.object(posefeed.Predictor, "load", lambda *a, **k: (load(*a, **k), loaded.append(now()))[0]):
            posefeed.predict(input=source, output_dir=self.scratch / "out", **keys)
        return now() - loaded[0]

    def medians(self, *contenders: Callable[[], float]) -> list[float]:
        rounds = [[contender() for contender in contenders] for _ in range(self.rounds)]
        return [statistics.median(column) for column in zip(*rounds, strict=True)]

    def whole(self) -> None:
        for source, times in ((MOUSE, 8), (LARGE, 8)):
            video, frames = repeated(self.data / source, self.scratch / "long.mp4", times)
            ours, *bare = self.medians(
                lambda v=video: self.predict(v), *(lambda v=video, n=n: bare_pyav(v, n) for n in (1, 0))
            )
            print(f"{source}: {frames / ours:.0f} frames/s, {min(bare) / ours:.2f} of PyAV's {frames / min(bare):.0f}")

    def per_frame(self) -> None:
        def without_decoding() -> float:
            batch = {"frames": torch.empty(BATCH, 3, *SIZE), "bbox": torch.empty(BATCH, 4), "is_multiview": False}
            batch["transforms"] = torch.empty(2, 3)
            with patch.object(LitDaliWrapper, "__iter__", lambda self: (each for each in repeat(batch, len(self)))):
                return self.predict(video)

        video, frames = repeated(self.data / MOUSE, self.scratch / "long.mp4", 16)
        ours, *bare = self.medians(without_decoding, *(lambda n=n: bare_pyav(video, n) for n in (1, 0)))
        each = 1e6 / frames
        print(f"Per frame: {ours * each:.0f} us, {ours / min(bare):.2f} of bare decoding's {min(bare) * each:.0f} us")

    def clips(self) -> None:
        (folder := self.scratch / "clips").mkdir()
        with VideoReader(self.data / MOUSE) as reader:
            write_video(first := self.scratch / "first.mp4", (reader[number] for number in range(CLIP_FRAMES)), 30)
        for number in range(CLIPS):
            shutil.copy(first, folder / f"{number}.mp4")
        long, frames = repeated(first, self.scratch / "long.mp4", CLIPS)
        apart, joined = self.medians(lambda: self.predict(folder), lambda: self.predict(long))
        print(
            f"{CLIPS} clips of {CLIP_FRAMES} frames: {frames / apart:.0f} frames/s, {joined / apart:.2f} of one video"
        )


def now() -> float:
    return time.perf_counter()


def bare_pyav(video: str, scaling_threads: int) -> float:
    """Return the seconds to decode `video` on all cores to RGB of the model's size. 0 `scaling_threads` means all."""
    started = now()
    with av.open(video) as container:
        container.streams.video[0].thread_type = "AUTO"
        scaler = av.video.reformatter.VideoReformatter()
        for frame in container.decode(video=0):
            scaler.reformat(frame, *SIZE, "rgb24", threads=scaling_threads).to_ndarray()
    return now() - started


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parts = ["whole", "per_frame", "clips"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--data", type=Path, default=os.environ.get("POSEFEED_DATA"), help=argparse.SUPPRESS)
    options = parser.parse_args()
    logging.getLogger("posefeed").addHandler(logging.NullHandler())
    keep_freed_memory()  # The command does this too.
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["POSEFEED_CACHE_DIR"] = str(Path(scratch, "cache"))
        print(describe())
        bench = Bench(options, Path(scratch))
        for part in options.parts:
            getattr(bench, part)()
