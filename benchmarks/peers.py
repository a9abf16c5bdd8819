"""A peer's frames per second on one video, once its model is loaded. Run it with the Python of the peer's venv.

PYTHON benchmarks/peers.py lightning-pose MODEL_DIR VIDEO
"""

import sys
import time
from collections.abc import Callable


def lightning_pose(folder: str) -> Callable[[str], int]:
    from lightning_pose.api import Model

    model = Model.from_dir(folder)
    model._load()  # It would otherwise load its weights inside the timed call.
    return lambda video: len(model.predict_on_video_file(video, compute_metrics=False).predictions)


if __name__ == "__main__":
    name, folder, video = sys.argv[1:]
    predict = {"lightning-pose": lightning_pose}[name](folder)
    started = time.perf_counter()
    print(predict(video) / (time.perf_counter() - started))
