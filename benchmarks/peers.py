"""A peer's frames per second on one video, once its model is loaded. Run it with the Python of the peer's venv.

PYTHON benchmarks/peers.py lightning-pose MODEL_DIR VIDEO
PYTHON benchmarks/peers.py sleap-nn ONNX_EXPORT_DIR VIDEO
"""

import sys
import time
from collections.abc import Callable


def lightning_pose(folder: str) -> Callable[[str], int]:
    import torchvision
    from lightning_pose.api import Model

    # It would download ImageNet's weights, only to replace them with the checkpoint's.
    resnet18 = torchvision.models.resnet18
    torchvision.models.resnet18 = lambda **_: resnet18()
    model = Model.from_dir(folder)
    model._load()  # It would otherwise load its weights inside the timed call.
    return lambda video: len(model.predict_on_video_file(video, compute_metrics=False).predictions)


def sleap_nn(folder: str) -> Callable[[str], int]:
    """Decoding and predicting, without writing a file."""
    from sleap_nn.inference.predictor import Predictor

    model = Predictor.from_export_dir(folder, runtime="onnx", device="cpu", batch_size=4)
    return lambda video: sum(len(batch.pred_keypoints) for batch in model.predict(video, make_labels=False))


if __name__ == "__main__":
    name, folder, video = sys.argv[1:]
    predict = {"lightning-pose": lightning_pose, "sleap-nn": sleap_nn}[name](folder)
    started = time.perf_counter()
    frames = predict(video)
    print(frames / (time.perf_counter() - started))
