"""What the loaders and the model do about a GPU's threads and streams, seen without one."""

import threading
from contextlib import contextmanager

import pytest
import torch

from posefeed.core.devices import tuned_convolutions
from posefeed.pipelines.streams import off_the_default_stream, run_ahead


@pytest.mark.parametrize(("device", "stays"), [("mps", True), ("cpu", False)])
def test_only_mps_stays_in_the_callers_thread(device, stays):
    threads = run_ahead((threading.get_ident() for _ in range(2)), torch.device(device))
    assert (set(threads) == {threading.get_ident()}) == stays


def test_a_block_runs_on_its_own_stream_between_two_waits(monkeypatch):
    events = []

    class Stream:
        def __init__(self, device, name="own"):
            self.name = name

        def wait_stream(self, other):
            events.append(f"{self.name} waits for {other.name}")

    @contextmanager
    def on(stream):
        events.append(f"on {stream.name}")
        yield

    monkeypatch.setattr(torch.cuda, "Stream", Stream)
    monkeypatch.setattr(torch.cuda, "stream", on)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: Stream(device, "default"))
    with off_the_default_stream(torch.device("cuda:0")), tuned_convolutions(torch.device("cuda:0")):
        events.append(torch.backends.cudnn.benchmark)
    assert events == ["own waits for default", "on own", True, "default waits for own"]
    assert not torch.backends.cudnn.benchmark
