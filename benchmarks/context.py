"""How much longer the default context model takes than the default base model, from a video to its poses.

    python benchmarks/context.py

The weights do not change the cost, so both are untrained. They take turns, and the ratio is the median over the rounds.
"""

import statistics
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np

from posefeed import Predictor
from posefeed.core.process import keep_freed_memory
from posefeed.models.building import build_model
from posefeed.models.card import ModelCard
from posefeed.runs.model_file import save_model
from posefeed.video.writer import write_video

FRAMES, ROUNDS = 192, 5


def saved(file: Path, recurrent_channels: int) -> Path:
    node = {"_target_": "posefeed.models.heatmap.HeatmapModel", "recurrent_channels": recurrent_channels}
    card = ModelCard(node, [f"point{number}" for number in range(17)], (256, 256))
    save_model(file, build_model(card, download=False), card)
    return file


if __name__ == "__main__":
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as folder:
        files = [saved(Path(folder, f"{channels}.safetensors"), channels) for channels in (0, 32)]
        video = Path(folder, "video.mp4")
        write_video(video, (np.full((400, 400, 3), number, np.uint8) for number in range(FRAMES)), 30)
        for runtime in ("torch", "auto"):
            runs = [partial(Predictor.load(file, runtime=runtime).predict_video, video) for file in files]
            times = [[timeit.timeit(run, number=1) for run in runs] for _ in range(ROUNDS)]
            ratio = statistics.median(context / base for base, context in times)
            print(f"With runtime={runtime}, context takes {ratio:.2f} times as long.")
