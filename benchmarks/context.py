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
from posefeed.cli.process import keep_freed_memory
from posefeed.models.heatmap import HeatmapModel
from posefeed.models.saved import ModelCard
from posefeed.video.writer import write_video

FRAMES, ROUNDS = 96, 5
CARD = ModelCard({}, [f"point{number}" for number in range(17)], (256, 256))

if __name__ == "__main__":
    keep_freed_memory()
    models = [HeatmapModel(17, CARD.image_size, pretrained=False, recurrent_channels=channels) for channels in (0, 32)]
    with tempfile.TemporaryDirectory() as folder:
        video = Path(folder, "video.mp4")
        write_video(video, (np.full((400, 400, 3), number, np.uint8) for number in range(FRAMES)), 30)
        runs = [partial(Predictor(model, CARD).predict_video, video) for model in models]
        times = [[timeit.timeit(run, number=1) for run in runs] for _ in range(ROUNDS)]
    print(f"Context takes {statistics.median(context / base for base, context in times):.2f} times as long.")
