"""How the time to read a label CSV grows with its rows, beside pandas reading the same file without any checks."""

import gc
import statistics
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from posefeed import read_labels
from posefeed.formats.track_tables import keypoint_csv

KEYPOINTS = 17

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for rows in (10_000, 100_000):
            path = Path(folder, f"{rows}.csv")
            with keypoint_csv(path, [f"point{k}" for k in range(KEYPOINTS)], coords="xy") as write:
                images = (f"labeled-data/video{row // 100}/img{row}.png" for row in range(rows))
                write(images, np.random.default_rng(0).uniform(0, 1000, (rows, KEYPOINTS, 2)))
            readers = partial(read_labels, path), partial(pd.read_csv, path, header=[0, 1, 2], index_col=0)
            turns = [
                [timeit.timeit(read, "gc.enable()", number=1, globals={"gc": gc}) for read in readers] for _ in range(3)
            ]
            ours, bare = (statistics.median(seconds) for seconds in zip(*turns, strict=True))
            print(
                f"{rows:7,} rows: {ours:.2f} s, {1e6 * ours / rows:.0f} us a row, {ours / bare:.1f} times pandas' time"
            )
