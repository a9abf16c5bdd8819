import pytest
import torch

from tests.marked_videos import H264, MJPEG, VP9, write_marked

ROUTES = {
    "dali-pyav": ({"pipeline": "dali", "decoder": "pyav", "device": "cpu"}, H264, "mp4"),
    "dali-native-vp9": ({"pipeline": "dali", "decoder": "native", "device": "cpu"}, VP9, "webm"),
    "dali-native-mjpeg": ({"pipeline": "dali", "decoder": "native", "device": "cpu"}, MJPEG, "avi"),
    "portable": ({"pipeline": "portable", "device": "cpu"}, H264, "mp4"),
    "gpu-nvdec": ({"pipeline": "dali", "decoder": "native", "device": "cuda"}, H264, "mp4"),
    "gpu-pyav": ({"pipeline": "dali", "decoder": "pyav", "device": "cuda"}, H264, "mp4"),
    "gpu-portable": ({"pipeline": "portable", "device": "cuda"}, H264, "mp4"),
}


class Rig:
    """One way from file to batch, and videos that it can read. Each video is made, and tried, only once."""

    def __init__(self, folder, options, encoding, suffix):
        self.options, self._folder, self._encoding, self._suffix = options, folder, encoding, suffix

    def video(self, count, first=0):
        path = self._folder / f"from {first}, {count} frames.{self._suffix}"
        return path if path.exists() else write_marked(path, count, first=first, **self._encoding)


@pytest.fixture(
    scope="session", params=[pytest.param(name, marks=[pytest.mark.gpu] * ("gpu" in name)) for name in ROUTES]
)
def rig(request, tmp_path_factory):
    options = ROUTES[request.param][0]
    if options["device"] == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    if options["pipeline"] == "dali":
        pytest.importorskip("nvidia.dali")
    return Rig(tmp_path_factory.mktemp(request.param), *ROUTES[request.param])
