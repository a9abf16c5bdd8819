import importlib
import signal
import time

import pytest
import torch
from torch.utils.data import DataLoader

from posefeed.cache import GDSDataset, PersistentDataset, RamDataset, summarise, verify
from tests.cache.helpers import HERE, assert_same, entries, marked_ramp, output_of, ramp, start_python
from tests.platforms import ON_WINDOWS, needs_fork

START_METHODS = [
    pytest.param("fork", marks=needs_fork),
    pytest.param("spawn", marks=[] if ON_WINDOWS else pytest.mark.slow),
]


@pytest.fixture
def helpers(monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    return importlib.import_module("helpers")


@pytest.mark.parametrize("context", START_METHODS)
def test_data_loader_workers_and_their_parent_share_entries(context, helpers, cache):
    transform = helpers.Counted()
    dataset = GDSDataset(range(6), [transform, helpers.jitter], cache, "cpu")
    dataset[0]
    batches = list(DataLoader(dataset, batch_size=2, num_workers=2, multiprocessing_context=context))
    shifts = torch.cat([batch["image"][:, 0] - batch["number"] for batch in batches])
    assert len(set(shifts.tolist())) == 6
    assert ((shifts >= 0) & (shifts <= 1)).all()
    assert [sample["number"] for sample in dataset] == list(range(6))
    assert (transform.calls, len(entries(cache))) == (1, 6)


@pytest.mark.parametrize("context", START_METHODS)
def test_workers_inherit_a_warm_ram_cache(context, helpers):
    dataset = RamDataset(range(2), helpers.Counted())
    dataset.warm()
    loader = DataLoader(dataset, num_workers=1, multiprocessing_context=context, collate_fn=helpers.calls_so_far)
    assert list(loader) == [2, 2]


KEYED = """
import sys, torch
from monai import transforms
from torchvision.transforms import v2
from posefeed.cache import PersistentDataset, deterministic
from helpers import Side

class Tagger:
    wanted = {"a", "b", "c", "d"}
    def __call__(self, item):
        print("computed")
        return torch.ones(1, 4, 4) * len([tag for tag in item["tags"] & self.wanted if tag in {"a", "b", "x", "y"}])

steps = [deterministic(Tagger()), v2.Resize(2), transforms.Flip(0), transforms.Lambda(lambda x: x + 1)]
item = {"tags": {"a", "b", "c", "z"}, "side": Side.LEFT, "tensor": torch.ones(2), "sets": {frozenset("ab"), Tagger}}
sample = PersistentDataset([item], steps, sys.argv[1])[0]
print(type(sample).__name__, sample.sum().item())
"""


@pytest.mark.slow
def test_keys_are_the_same_under_any_hash_seed(cache):
    pytest.importorskip("monai")
    outputs = [output_of(start_python(KEYED, cache, PYTHONHASHSEED=seed)) for seed in "123"]
    assert outputs == ["computed\nMetaTensor 12.0", "MetaTensor 12.0", "MetaTensor 12.0"]


@pytest.mark.slow
def test_optional_libraries_are_not_imported(cache):
    code = """
import sys
from posefeed.cache import GDSDataset, deterministic
dataset = GDSDataset([1], deterministic(str), sys.argv[1], "cpu")
print(dataset[0], dataset[0], *{"monai", "torchvision", "kvikio", "cupy"} & set(sys.modules))
"""
    assert output_of(start_python(code, cache)) == "1 1"


FILLER = """
import random, sys, time, warnings, torch
from posefeed.cache import PersistentDataset
from helpers import marked_ramp, ramp
warnings.simplefilter("error")
dataset = PersistentDataset(range(60), marked_ramp, sys.argv[1], max_bytes=eval(sys.argv[2]))
print(flush=True)
while not (dataset.cache_dir / "go").exists():
    time.sleep(0.01)
for index in random.Random(sys.argv[3]).choices(range(60), k=1500):
    assert torch.equal(dataset[index]["image"], ramp(index)["image"])
"""


@pytest.mark.slow
@pytest.mark.parametrize("max_bytes", [None, 20 * 12096])
def test_several_processes_fill_read_and_evict_one_folder(max_bytes, cache):
    processes = [start_python(FILLER, cache, max_bytes, seed) for seed in range(3)]
    for process in processes:
        process.stdout.readline()
    (cache / "go").touch()
    for process in processes:
        output_of(process)
    assert verify(cache).damaged == []
    assert len(list(cache.iterdir())) == len(entries(cache)) + 1
    assert len(entries(cache)) == 60 if max_bytes is None else summarise(cache).bytes <= 1.2 * max_bytes


# Each forked writer is killed at a later line of the code that stores an entry, until one gets to the end.
KILLED_AT_EVERY_LINE = """
import itertools, os, signal, sys
from posefeed.cache import PersistentDataset
from helpers import marked_ramp

def trace(frame, event, argument):
    if frame.f_code.co_name in ("save", "write", "atomic_path"):
        if next(lines) == moment:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace

for moment in itertools.count():
    lines = itertools.count()
    dataset = PersistentDataset([moment], marked_ramp, sys.argv[1], hash_transform=None)
    if os.fork() == 0:
        sys.settrace(trace)
        dataset[0]
        os._exit(0)
    if os.wait()[1] != signal.SIGKILL:
        break
print(moment)
"""


@pytest.mark.slow
def test_a_writer_killed_at_any_line_leaves_a_whole_entry_or_none(cache):
    kills = int(output_of(start_python(KILLED_AT_EVERY_LINE, cache)))
    assert 1 < len(entries(cache)) < kills
    assert list(cache.glob(".*.partial"))
    assert verify(cache).damaged == []
    dataset = PersistentDataset(range(kills + 1), marked_ramp, cache, hash_transform=None)
    assert_same(list(dataset), [ramp(number) for number in range(kills + 1)])
    assert len(entries(cache)) == kills + 1


@pytest.mark.slow
def test_a_writer_killed_in_the_middle_of_a_large_write(cache):
    code = """
import sys, torch
from posefeed.cache import PersistentDataset, deterministic
fill = deterministic(lambda number: torch.full((2**23,), float(number)))
PersistentDataset(range(20), fill, sys.argv[1], max_bytes=2**27).warm()
"""
    writer = start_python(code, cache)
    while writer.poll() is None and not list(cache.glob(".*.partial")):
        time.sleep(0.001)
    writer.kill()
    writer.communicate()
    assert writer.returncode == -signal.SIGKILL
    assert verify(cache).damaged == []


@pytest.mark.slow
def test_nothing_is_remembered_per_entry(cache):
    code = """
import gc, sys, tracemalloc
from posefeed.cache import PersistentDataset
from helpers import Counted, identity
dataset = PersistentDataset(range(1200), Counted(identity), sys.argv[1])
tracemalloc.start()
for indices in (range(200), range(200, 1200)):
    for index in indices:
        dataset[index], dataset[index]
    gc.collect()
    print(tracemalloc.get_traced_memory()[0])
"""
    before, after = map(int, output_of(start_python(code, cache)).split())
    assert after - before < 20 * 1000
