"""The peak memory of `predict.py` for a video of 10,000 frames and one of 100,000.

    python benchmarks/memory.py RUN [key=value ...]

A small model, such as that of `experiment=fast`, is quick and hides the least.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from machine import repeated

from posefeed.video.writer import write_video

PREDICT = Path(__file__).parents[1] / "predict.py"


def peak_megabytes(*overrides: str) -> float:
    process = subprocess.Popen([sys.executable, PREDICT, *overrides])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("predict.py failed.")
    return usage.ru_maxrss / 1024


if __name__ == "__main__":
    run, *overrides = sys.argv[1:] or sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        ramp, clip = np.add.outer(np.arange(240), np.arange(320))[..., None] + [0, 40, 80], Path(folder, "clip.mp4")
        write_video(clip, ((ramp + number).astype(np.uint8) for number in range(500)), 30)
        videos = [repeated(clip, Path(folder, f"{times}.mp4"), times)[0] for times in (1, 20, 200)]
        settings = f"checkpoint={run}", f"output_dir={folder}", *overrides
        _, short, long = (peak_megabytes(f"input={video}", *settings) for video in videos)  # The first compiles.
    print(f"Peak memory: {short:.0f} MB for 10,000 frames and {long:.0f} MB for 100,000, or {long / short:.3f} times.")
