"""sleap-nn's side of benchmarks/animals.py and tracking.py, which run this with the Python of its venv.

PYTHON benchmarks/sleap_nn_peer.py train LABELS OUT_DIR SECONDS
PYTHON benchmarks/sleap_nn_peer.py predict OUT_DIR LABELS
PYTHON benchmarks/sleap_nn_peer.py rate OUT_DIR VIDEO torch|onnx
PYTHON benchmarks/sleap_nn_peer.py track FOLDER ANIMALS
"""

import json
import subprocess
import sys
import time
from contextlib import suppress
from datetime import timedelta
from functools import partialmethod
from itertools import product
from pathlib import Path

import numpy as np
import sleap_io

STAGES = ("centroid", "centered_instance")
COMMAND = Path(sys.executable).with_name("sleap-nn")


def train(labels: str, out: str, seconds: str) -> None:
    """Its own top-down configs, with half of the time for each. A higher learning rate suits so short a run."""
    import lightning
    from omegaconf import OmegaConf
    from sleap_nn.train import run_training

    Path(out).mkdir(parents=True, exist_ok=True)
    subprocess.run([COMMAND, "config", labels, "--auto", "--pipeline", "topdown", "-o", f"{out}/c.yaml"], check=True)
    limit = timedelta(seconds=float(seconds) / 2)
    lightning.Trainer.__init__ = partialmethod(lightning.Trainer.__init__, max_time=limit)
    for stage in STAGES:
        changes = {
            "data_config": {"data_pipeline_fw": "torch_dataset_cache_img_memory"},
            "trainer_config": {
                "ckpt_dir": out,
                "run_name": stage,
                "min_train_steps_per_epoch": 1,
                "train_data_loader": {"batch_size": 4},
                "optimizer": {"lr": 5e-4},
                "visualize_preds_during_training": False,
                "early_stopping": {"stop_training_on_plateau": False},
            },
        }
        run_training(OmegaConf.merge(OmegaConf.load(f"{out}/c_{stage}.yaml"), changes))
    models = [f"{out}/{stage}" for stage in STAGES]
    options = ["--max-instances", "2", "--peak-threshold", "0"]
    subprocess.run([COMMAND, "export", *models, "-o", f"{out}/onnx", *options], check=True)


def predictor(out: str, runtime: str):
    from sleap_nn.inference.predictor import Predictor

    if runtime == "onnx":
        return Predictor.from_export_dir(f"{out}/onnx", runtime="onnx", device="cpu", batch_size=4)
    models = [f"{out}/{stage}" for stage in STAGES]
    return Predictor.from_model_paths(models, device="cpu", batch_size=4, max_instances=2, peak_threshold=0.0)


def predict(out: str, labels: str) -> None:
    predictor(out, "torch").predict(labels).save(f"{out}/heldout.slp")


def rate(out: str, video: str, runtime: str) -> None:
    """Decoding and predicting, without tracking or writing a file."""
    model, started = predictor(out, runtime), time.perf_counter()
    frames = sum(len(batch.pred_keypoints) for batch in model.predict(video, make_labels=False))
    print(frames / (time.perf_counter() - started))


def track(folder: str, animals: str) -> None:
    """Write the tracks of each case in poses.npz, for each setting that runs without an error."""
    cases, count, names = list(np.load(f"{folder}/poses.npz").values()), int(animals), []
    sleap_io.LabeledFrame.image = None  # It would open the video, which only tracking by optical flow needs.
    scorings = ("keypoints", "oks"), ("centroids", "euclidean_dist"), ("bboxes", "iou")
    limits = {
        "any number": {},
        "max_tracks": {"candidates_method": "local_queues", "max_tracks": count},
        "joined breaks": {"post_connect_single_breaks": True, "tracking_target_instance_count": count},
    }
    for (features, scoring), limit, window in product(scorings, limits, (1, 5)):
        options = {"features": features, "scoring_method": scoring, "window_size": window, **limits[limit]}
        with suppress(Exception):
            np.savez(f"{folder}/{len(names)}.npz", *(tracked(poses, options) for poses in cases))
            names.append(f"{features}, {limit}, window {window}")
    Path(folder, "settings.json").write_text(json.dumps(names))


def tracked(poses: np.ndarray, options: dict) -> np.ndarray:
    from sleap_nn.tracking.tracker import run_tracker

    skeleton, video = (
        sleap_io.Skeleton([str(k) for k in range(poses.shape[2])]),
        sleap_io.Video("v.mp4", open_backend=False),
    )

    def instance(pose: np.ndarray) -> sleap_io.PredictedInstance:
        return sleap_io.PredictedInstance.from_numpy(pose, skeleton, point_scores=np.ones(len(pose)), score=1.0)

    frames = [
        sleap_io.LabeledFrame(video, number, [instance(pose) for pose in own if np.isfinite(pose).any()])
        for number, own in enumerate(poses)
    ]
    found = [(f.frame_idx, each) for f in run_tracker(frames, **options) for each in f.instances if each.track]
    names = list(dict.fromkeys(each.track.name for _, each in found))
    tracks = np.full((len(poses), len(names), *poses.shape[2:]), np.nan)
    for number, each in found:
        tracks[number, names.index(each.track.name)] = each.numpy()
    return tracks


if __name__ == "__main__":
    {"train": train, "predict": predict, "rate": rate, "track": track}[sys.argv[1]](*sys.argv[2:])
