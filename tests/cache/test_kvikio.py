"""Real KvikIO. The same tests run on host buffers and, where there is one, on a GPU."""

import ctypes
import os
import threading
from contextlib import contextmanager
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from posefeed.cache import GDSDataset, deterministic
from posefeed.cache.arrays import to_device
from posefeed.errors import UnavailableError
from tests.cache.helpers import Counted, assert_same, entries, flip_bit, marked_ramp, one_warning, ramp
from tests.platforms import needs_fork


def why_kvikio_cannot_run():
    if find_spec("kvikio") is None:
        return "KvikIO is not installed"
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "libcuda.so.1 cannot be loaded; put conda-forge's cuda-compat on LD_LIBRARY_PATH"
    return None


REASON = why_kvikio_cannot_run()
needs_kvikio = pytest.mark.skipif(REASON is not None, reason=str(REASON))
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
on_each_device = pytest.mark.parametrize(
    "device",
    [
        pytest.param("cpu", marks=[pytest.mark.kvikio, needs_kvikio]),
        pytest.param(0, marks=[pytest.mark.gpu, needs_gpu, needs_kvikio]),
    ],
)


def mixed(number):
    return {
        "bytes": torch.full((7,), number, dtype=torch.uint8),
        "large": torch.arange(3000.0).view(3, 1000) + number,
        "others": [torch.tensor(number, dtype=torch.bfloat16), torch.empty(0, 2), torch.ones(2, dtype=torch.cdouble)],
        "array": np.full(3, number, np.int16),
        "name": "x",
    }


@on_each_device
def test_a_batch_through_kvikio_equals_the_uncached_one(device, cache):
    transform = Counted(mixed)
    dataset = GDSDataset(range(70), transform, cache, device, reader="kvikio")
    expected = to_device([mixed(number) for number in range(70)], dataset.device)
    for _ in range(3):
        batch = dataset.__getitems__(range(70))
        assert_same(batch, expected)
    assert_same(next(dataset.batches([[1, 2]])), expected[1:3])
    assert transform.calls == 70
    assert len(list(cache.iterdir())) == 70
    # Only KvikIO's single read puts an entry's tensors in one buffer.
    assert batch[0]["bytes"].untyped_storage().data_ptr() == batch[0]["large"].untyped_storage().data_ptr()
    assert_same(GDSDataset(range(70), transform, None, device)[5], expected[5])


@on_each_device
def test_the_dataset_says_which_path_and_why(device, cache):
    path = GDSDataset([0], marked_ramp, cache, device, reader="kvikio").read_path
    if device == "cpu":
        assert path.name == "kvikio-compat"
        assert path.reason == "GPUDirect Storage is not in use: the buffers are in host memory"
    else:
        assert path.name in ("gpudirect", "kvikio-compat")


@on_each_device
@pytest.mark.parametrize("damage", [lambda path: flip_bit(path, -1), lambda path: os.truncate(path, 5000)])
def test_damage_is_caught(device, damage, cache):
    dataset = GDSDataset(range(3), marked_ramp, cache, device, reader="kvikio")
    dataset.warm()
    dataset.__getitems__(range(3))
    damage(entries(cache)[1])
    with one_warning("is being rebuilt"):
        assert_same(dataset.__getitems__(range(3)), to_device([ramp(0), ramp(1), ramp(2)], dataset.device))


@on_each_device
def test_an_entry_without_data(device, cache):
    dataset = GDSDataset([3], deterministic(str), cache, device, reader="kvikio")
    assert dataset[0] == dataset[0] == "3"


@on_each_device
def test_a_meta_tensors_metadata_stays_on_the_host(device, cache):
    meta_tensor = pytest.importorskip("monai.data").MetaTensor
    transform = deterministic(lambda _: meta_tensor(torch.ones(1, 2, 2, 2), affine=2 * torch.eye(4)))
    dataset = GDSDataset([0], transform, cache, device, reader="kvikio")
    first, later = dataset[0], dataset[0]
    assert_same(later, first)
    assert (later.device, later.affine.device.type) == (dataset.device, "cpu")


def name_of_read_path(batch):
    return torch.utils.data.get_worker_info().dataset.read_path.name, batch


@pytest.mark.kvikio
@needs_kvikio
def test_a_forked_worker_does_not_wait_for_its_parents_threads(cache):
    dataset = GDSDataset([1], marked_ramp, cache, "cpu", reader="kvikio")
    dataset[0], dataset[0]
    loader = DataLoader(
        dataset, num_workers=1, multiprocessing_context="fork", collate_fn=name_of_read_path, timeout=60
    )
    assert_same(list(loader), [("host", [ramp(1)])])


@pytest.mark.cpu_only
@pytest.mark.skipif(REASON is None, reason="KvikIO works here")
def test_kvikio_asked_for_by_name_fails_where_it_cannot_run(cache):
    with pytest.raises(UnavailableError, match=r'reader="kvikio" does not work here: .*(libcuda|not installed)'):
        GDSDataset([0], marked_ramp, cache, "cpu", reader="kvikio")
    assert list(cache.iterdir()) == []


@needs_fork
def test_a_dataset_on_a_gpu_refuses_a_forked_worker(cache):
    dataset = GDSDataset([0], marked_ramp, cache, "cpu")
    dataset._device = "cuda:0"  # The refusal comes before any use of CUDA.
    with pytest.raises(UnavailableError, match="cannot be read in a forked worker"):
        next(iter(DataLoader(dataset, num_workers=1, multiprocessing_context="fork")))


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize("reader", ["auto", "host"])
def test_reads_wait_for_kernels_that_still_use_recycled_memory(reader, cache):
    dataset = GDSDataset([1], marked_ramp, cache, 0, reader=reader)
    dataset[0], dataset[0]
    with torch.cuda.stream(torch.cuda.Stream(0)):
        doomed = torch.empty(2000, device=0)
        torch.cuda._sleep(200_000_000)
        doomed.fill_(-1)
        del doomed
        assert torch.equal(dataset[0]["image"].cpu(), ramp(1)["image"])


def test_the_reading_thread_selects_the_gpu_before_it_enters_the_stream(cache, monkeypatch):
    calls = []

    @contextmanager
    def stream(_):
        calls.append(("stream", threading.get_ident()))
        yield

    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: None)
    monkeypatch.setattr(torch.cuda, "stream", stream)
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: calls.append((device, threading.get_ident())))
    dataset = GDSDataset([7], deterministic(lambda number: str(number)), cache, "cpu")
    dataset._device = "cuda:1"  # The sample has no tensor, so nothing is copied there.
    assert list(dataset.batches([[0]])) == [["7"]]
    (device, thread), entered = calls
    assert (device, entered) == ("cuda:1", ("stream", thread))
    assert thread != threading.get_ident()
