"""The loader's threads change neither the frames nor their order, and each selects its device first."""

import threading

import numpy as np
import pytest
import torch

from posefeed import PrepareDALI
from posefeed.pipelines import clips, streams
from posefeed.pipelines.clips import Clip, Source, read_with_pyav
from posefeed.pipelines.graphs import PortablePipeline
from posefeed.pipelines.resample import resample
from posefeed.video import decoding
from posefeed.video.index import index_video
from posefeed.video.reader import DamagedFrameError
from tests.marked_videos import decode_in_order, write_marked


@pytest.fixture(params=[1, 2, 8])
def cpus(request, monkeypatch):
    monkeypatch.setattr(clips, "_PIXELS_PER_TASK", 3 * 96 * 128)
    for module in (clips, decoding):
        monkeypatch.setattr(module, "available_cpus", lambda: request.param)


def test_every_frame_comes_once_and_in_order(tmp_path, cpus):
    paths = [write_marked(tmp_path / f"{first}.mp4", 50, first=first) for first in (0, 100)]
    wanted = [(0, range(17)), (0, range(17, 50)), (1, range(40, 41)), (0, range(3, 50, 7)), (1, range(50))]
    sources, frames = [Source(index_video(path)) for path in paths], list(map(decode_in_order, paths))
    found = read_with_pyav([Clip(sources[video], numbers) for video, numbers in wanted], (40, 56))
    for (video, numbers), clip in zip(wanted, found, strict=True):
        np.testing.assert_array_equal(clip, [resample(frames[video][number], (40, 56)) for number in numbers])


def test_the_frames_before_a_change_of_size_come_before_the_error(tmp_path, cpus):
    parts = [write_marked(tmp_path / f"{size}.h264", 24, size=size) for size in ((96, 128), (64, 80))]
    (joined := tmp_path / "joined.h264").write_bytes(b"".join(part.read_bytes() for part in parts))
    source = Source(index_video(joined))
    found = read_with_pyav([Clip(source, range(start, start + 8)) for start in range(0, 48, 8)], (8, 8))
    assert [len(next(found)) for _ in range(3)] == [8, 8, 8]
    with pytest.raises(DamagedFrameError, match="frame 24 is 80x64"):
        next(found)


def test_the_thread_of_the_graph_selects_its_device_first(tmp_path, monkeypatch):
    class Watched(PortablePipeline):
        def graph(self, device, threads):
            events.append(("built", threading.get_ident()))
            return super().graph(device, threads)

    events = []
    monkeypatch.setattr(streams, "select_device", lambda device: events.append((device, threading.get_ident())))
    list(
        PrepareDALI(
            "predict", "base", [write_marked(tmp_path / "a.mp4", 3)], [8, 8], device="cpu", pipeline=Watched()
        )()
    )
    (device, selecting), (_, building) = events
    assert device == torch.device("cpu")
    assert selecting == building != threading.get_ident()
