import json
import shutil
import sys
import tempfile
from collections import OrderedDict
from fractions import Fraction
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as np_st
from PIL import Image

from posefeed.cache import GDSDataset, PersistentDataset, RamDataset, deterministic, verify
from posefeed.cache.arrays import to_device
from tests.cache import helpers, version_1_transforms
from tests.cache.helpers import Counted, Point, Side, assert_same, entries, one_warning

DTYPES = sorted(
    {dtype for dtype in vars(torch).values() if isinstance(dtype, torch.dtype) and ".q" not in str(dtype)}, key=str
)


def random_tensor(dtype, shape, seed=0):
    count = int(np.prod(shape))
    if count == 0:
        return torch.empty(shape, dtype=dtype)
    raw = np.random.default_rng(seed).integers(0, 2 if dtype is torch.bool else 256, count * dtype.itemsize, np.uint8)
    return torch.frombuffer(raw, dtype=dtype).view(shape)


shapes = np_st.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)
keys = st.text(max_size=4) | st.integers() | st.booleans() | st.none() | st.tuples(st.integers(), st.text(max_size=2))
leaves = st.one_of(
    keys,
    st.floats(),
    st.binary(max_size=5),
    st.text(st.characters(), max_size=4),
    st.builds(random_tensor, st.sampled_from(DTYPES), shapes, st.integers(0, 99)),
    np_st.arrays(np_st.scalar_dtypes() | np_st.unicode_string_dtypes(max_len=3), shapes),
    np_st.scalar_dtypes().flatmap(np_st.from_dtype),
)
samples = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, max_size=3) | st.lists(inner, max_size=3).map(tuple) | st.dictionaries(keys, inner, max_size=3)
    ),
    max_leaves=8,
)


def read_three_ways(sample, folder):
    """The uncached, first and later reads, of which the last is known to have come from the file."""
    transform = Counted(lambda _: sample)
    uncached = PersistentDataset([0], transform, None)[0]
    first, later = (GDSDataset([0], transform, folder, "cpu", hash_transform=None)[0] for _ in range(2))
    assert transform.calls == 2
    return uncached, first, later


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(samples)
def test_any_nesting_comes_back_the_same_from_a_valid_safetensors_file(sample):
    with tempfile.TemporaryDirectory() as folder:
        for read in read_three_ways(sample, folder):
            assert_same(read, sample)
        (path,) = entries(folder)
        safetensors.torch.load_file(path)


@pytest.mark.filterwarnings("ignore:.*support is experimental")
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_torch_dtype_in_every_kind_of_shape(dtype, cache):
    sample = [random_tensor(dtype, shape) for shape in [(), (0,), (2, 0, 3), (3, 5)]]
    for read in read_three_ways(sample, cache):
        assert_same(read, sample)


ODD_VALUES = {
    "tuple and list": ((1, 2), [1, 2], (), []),
    "numbers that compare equal": [1, 1.0, True, np.int8(1), np.float64(1), np.bool_(True), 1 + 0j, -0.0],
    "not numbers": [float("nan"), float("inf"), np.float32("nan"), 10**5000],
    "keys": {1: "a", "1": "b", None: "c", (1, 2): "d", Side.LEFT: "e", 2.5: "f"},
    "named": [Side.RIGHT, Point(1, torch.ones(2)), np.float32, OrderedDict(b=1, a=2)],
    "paths": [Path("a/b.png"), PureWindowsPath("c:/a")],
    "descriptions": [torch.Size([2, 3]), torch.float16, torch.device("cpu"), np.dtype(">i2"), slice(1, None), range(3)],
    "sets": [{1, "a"}, frozenset({(1, 2)})],
    "text": ["\ud83d\ude00", "\N{GRINNING FACE}", np.str_("a\0"), np.bytes_(b"a\0"), np.str_(""), b""],
    "lookalikes of the tree": [["tensor", "tensor.0"], ["json", 1], "leftover"],
    "strides": [torch.arange(6).view(2, 3).T, torch.ones(1).expand(3), np.arange(6).reshape(2, 3).T[::-1]],
    "conjugate": torch.tensor([1 + 2j]).conj(),
    "records": np.array([(1.5, [1, 2])], dtype=[("x", "<f4"), ("y", "u1", (2,))]),
    "more blocks than one read takes": [torch.tensor(index) for index in range(1100)],
}


@pytest.mark.parametrize("name", ODD_VALUES)
def test_types_that_json_would_lose(name, cache):
    for read in read_three_ways(ODD_VALUES[name], cache):
        assert_same(read, ODD_VALUES[name])


@pytest.mark.parametrize("mode", ["RGB", "P", "1", "I;16"])
def test_pillow_images(mode, cache):
    noise = np.random.default_rng(0).integers(0, 256, (5, 9, 3), np.uint8)
    image = Image.fromarray(noise[..., 0].astype(np.uint16) * 99) if mode == "I;16" else Image.fromarray(noise)
    image = image.convert(mode)
    for read in read_three_ways(image, cache):
        assert read == image


@pytest.mark.parametrize(
    "make",
    [
        lambda: Fraction(1, 3),
        lambda: np.array([None, "a"]),
        lambda: torch.eye(2).to_sparse(),
        lambda: torch.ones(2, requires_grad=True),
    ],
    ids=["object", "object array", "sparse", "requires_grad"],
)
def test_what_needs_pickle_is_computed_every_time_with_one_warning(make, cache):
    dataset = PersistentDataset([0, 1], deterministic(lambda number: {"odd": make(), "number": number}), cache)
    with one_warning("cannot be stored without pickle"):
        reads = [dataset[index] for index in (0, 1, 0)]
    assert [repr(read) for read in reads] == [repr({"odd": make(), "number": number}) for number in (0, 1, 0)]
    assert not list(cache.iterdir())


def test_an_entry_whose_class_has_gone_is_computed_afresh(cache, monkeypatch):
    side = Side.LEFT
    transform = Counted(lambda _: side)
    dataset = PersistentDataset([0], transform, cache, hash_transform=None)
    dataset[0]
    monkeypatch.delattr(helpers, "Side")
    with one_warning("cannot be stored without pickle"):
        assert dataset[0] is side
    assert transform.calls == 2


@pytest.mark.parametrize("kind", ["uncached", "disk", "ram"])
def test_editing_a_sample_in_place_changes_no_other_value(kind, cache):
    item = {"a": torch.zeros(3), "n": np.zeros(2), "list": [0]}
    transform = deterministic(lambda sample: {**sample, "a": sample["a"].add_(1), "twin": sample["a"]})
    folder = cache if kind == "disk" else None
    dataset = RamDataset([item], transform) if kind == "ram" else PersistentDataset([item], transform, folder)
    for _ in range(3):
        sample = dataset[0]
        sample["a"] += 5
        assert_same(sample, {"a": torch.full((3,), 6.0), "n": np.zeros(2), "list": [0], "twin": torch.ones(3)})
        sample["n"] += 1
        sample["list"].append(1)


def test_ram_keeps_its_own_copy_of_objects_that_disk_cannot_store():
    transform = Counted(lambda _: bytearray(b"abc"))
    dataset = RamDataset([0], transform)
    for _ in range(3):
        assert dataset[0] == b"abc"
        dataset[0].clear()
    assert transform.calls == 1


def test_the_file_is_safetensors_with_its_data_on_a_page_boundary(cache):
    sample = {"odd": torch.arange(3, dtype=torch.uint8), "wide": torch.rand(5, dtype=torch.float64), "text": "x" * 5000}
    PersistentDataset([0], deterministic(lambda _: sample), cache)[0]
    (path,) = cache.iterdir()
    contents = path.read_bytes()
    start = 8 + int.from_bytes(contents[:8], "little")
    assert start == 8192
    assert contents[start:] == sample["wide"].numpy().tobytes() + sample["odd"].numpy().tobytes()
    assert json.loads(contents[8:start])["__metadata__"]["version"] == "1"
    loaded = safetensors.torch.load_file(path)
    assert_same([loaded["tensor.0"], loaded["tensor.1"]], [sample["odd"], sample["wide"]])


def version_1_sample():
    return {
        "image": torch.arange(6, dtype=torch.uint8).view(2, 3),
        "weights": torch.tensor([0.5, -2], dtype=torch.bfloat16),
        "points": np.array([[1.5, np.nan]]),
        **{name: ODD_VALUES[name] for name in ("tuple and list", "keys", "named", "descriptions", "text", "records")},
    }


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="default keys change with Python's minor version")
@pytest.mark.cpu_only
def test_an_entry_stored_by_version_1_still_opens(cache):
    shutil.copytree(Path(__file__).parent / "version-1", cache)
    stored, scale = entries(cache), version_1_transforms.Scale(2)
    dataset = PersistentDataset(version_1_transforms.ITEMS, [version_1_transforms.load, scale], cache)
    assert_same(dataset[0], {"image": torch.tensor([24, 26, 28])})
    assert (version_1_transforms.calls, scale.calls, entries(cache)) == ([], 0, stored)


def test_each_type_in_an_entry_stored_by_version_1_comes_back(cache):
    shutil.copytree(Path(__file__).parent / "version-1", cache)
    transform = Counted()
    assert_same(PersistentDataset([{"id": 1}], transform, cache, hash_transform=None)[0], version_1_sample())
    assert transform.calls == 0
    assert verify(cache).damaged == []


@pytest.mark.parametrize("cached", [True, False])
def test_tensors_land_on_the_device_before_and_after_the_uncached_transforms(cached, cache):
    def rest(sample):
        return {**sample, "seen": sample["image"].device.type, "new": torch.ones(1)}

    dataset = GDSDataset([1], [Counted(), rest], cache if cached else None, "cpu")
    dataset._device = "meta"  # The one other device that every machine has.
    for sample in (dataset[0], dataset[0]):
        assert (sample["seen"], sample["image"].device.type, sample["new"].device.type) == ("meta",) * 3


def test_moving_to_a_device_reaches_every_tensor_and_keeps_the_containers():
    def sample(device):
        tensor = torch.ones(1, device=device)
        return OrderedDict(a=[tensor, (tensor, 1)], b=Point(tensor, "s"), c=np.ones(1), d=torch.Size([1]))

    original = sample("cpu")
    assert repr(to_device(original, torch.device("meta"))) == repr(sample("meta"))
    assert_same(original, sample("cpu"))
