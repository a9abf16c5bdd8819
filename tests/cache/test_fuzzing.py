"""Whatever an entry's file holds, reading it gives a sample or a posefeed error, and soon.

Most edits here come with correct checksums, because otherwise they would never reach the parser.
"""

import json
from collections import OrderedDict
from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from posefeed.cache import PersistentDataset
from posefeed.cache.entry import ALIGNMENT, Entry, checksum, serialise
from posefeed.cache.packing import Packed, pack, unpack_stored
from posefeed.cache.unpacking import DamagedError
from posefeed.errors import PosefeedError
from tests.cache.helpers import Counted, Point, Side, assert_same, entries, one_warning, ramp

pytestmark = [pytest.mark.cpu_only, pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")]
seeded = settings(max_examples=400, derandomize=True, deadline=5000, database=None)

KEY = "0123456789abcdef" * 2
LABELLED = torch.ones(2)
LABELLED.unit = "mm"
SAMPLE = {
    "tensors": [torch.arange(6.0).view(2, 3), torch.ones(2, dtype=torch.bfloat16), LABELLED],
    "array": np.arange(4).reshape(2, 2),
    "numpy": (np.zeros(1, [("x", "<f4")]), np.float32(1), np.bytes_(b"a"), np.dtype("u1")),
    "scalars": [b"ab", "\ud83d", 10**30, float("nan"), 1j, Path("a"), torch.int8, torch.device("cpu")],
    "containers": OrderedDict(a={1}, b=torch.Size([2]), c=slice(1), d=range(3)),
    "named": [Side.LEFT, Point(1, 2), np.float32],
    "image": Image.new("RGB", (3, 2)).convert("P"),
}
HEADER, *BLOCKS = serialise(KEY, pack(SAMPLE))
TEXT, DATA = bytes(HEADER[8:]).rstrip(), b"".join(map(bytes, BLOCKS))
TABLE = json.loads(TEXT)
TREE = json.loads(TABLE["__metadata__"]["sample"])
ENDLESS = ["range", ["tuple", [0, 2**50, 1]]]


def places(node, place=()):
    """Yield the indices that lead to each part of some JSON data."""
    parts = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for index, part in parts:
        yield (*place, index)
        yield from places(part, (*place, index))


def replaced(data, place, value):
    data = json.loads(json.dumps(data))
    reduce(getitem, place[:-1], data)[place[-1]] = value
    return data


def compact(data):
    return json.dumps(data, separators=(",", ":"))


def with_tree(tree, table=TABLE):
    return compact(replaced(table, ("__metadata__", "sample"), compact(tree))).encode()


def signed(text, data=DATA):
    """Return a file with this header, whose length, padding and checksum are put right."""
    text += b" " * (-(8 + len(text)) % ALIGNMENT)
    start = len('{"__metadata__":{"header_xxh3":"')
    rest = text[start + 16 :]
    return len(text).to_bytes(8, "little") + text[:start] + checksum([rest]).encode() + rest + data


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("fuzzing") / "entry"

    def read(contents):
        path.write_bytes(contents)
        with Entry(str(path), KEY) as entry:
            return unpack_stored(Packed(entry.tree, entry.read_blocks(verify=True)))

    return read


def splices(original, inserts):
    """Return a strategy for `original` with one stretch replaced by other bytes."""
    return st.builds(
        lambda start, length, new: original[:start] + new + original[start + length :],
        st.integers(0, len(original)),
        st.integers(0, 12) | st.integers(0, len(original)),
        inserts,
    )


ODD_PARTS = [None, -1, 2**40, 1e300, "", "|O", "cuda:99", "os:system", [], {}, ENDLESS, ["gap", {}], ["leftover", 0]]
parts = st.recursive(
    st.sampled_from(ODD_PARTS)
    | st.sampled_from([reduce(getitem, place, TREE) for place in places(TREE)])
    | st.sampled_from(["filled", "prepared"])
    | st.integers(),
    lambda inner: st.lists(inner, max_size=4),
    max_leaves=4,
)


def test_the_unedited_entry_is_read(read):
    assert signed(with_tree(TREE)) == HEADER + DATA
    assert_same(read(HEADER + DATA), SAMPLE)


@seeded
@given(contents=splices(bytes(HEADER) + DATA, st.binary(max_size=8)))
def test_any_edit_without_new_checksums_is_refused(read, contents):
    if contents != HEADER + DATA:
        with pytest.raises(DamagedError):
            read(contents)


@seeded
@given(text=splices(TEXT, st.binary(max_size=4) | st.text('[]{}",:\\-.e09 ', max_size=4).map(str.encode)))
def test_any_text_in_the_header(read, text):
    with suppress(PosefeedError):
        read(signed(text))


@seeded
@given(place=st.sampled_from(list(places(TABLE))), part=parts)
def test_any_value_in_the_table_of_blocks(read, place, part):
    with suppress(PosefeedError):
        read(signed(compact(replaced(TABLE, place, part)).encode()))


@seeded
@given(place=st.sampled_from(list(places(TREE))), part=parts)
def test_any_node_in_the_tree(read, place, part):
    with suppress(PosefeedError):
        read(signed(with_tree(replaced(TREE, place, part))))


@pytest.mark.parametrize("part", [ENDLESS, 2**50], ids=["range", "number"])
def test_no_node_can_ask_for_more_memory_than_its_file_holds(read, part):
    refused = 0
    for place in places(TREE):
        try:
            read(signed(with_tree(replaced(TREE, place, part))))
        except PosefeedError:
            refused += 1
    assert refused > 100


@pytest.mark.parametrize(
    ("tree", "reason"),
    [
        (["array", "host.3", "|O", [4]], "Python objects"),
        (["array", "host.3", "<i8", [3]], "does not have the size"),
        (["tensor", "tensor.0", "float32", [7], "cpu"], "does not have the size"),
        (["tensor", "tensor.0", "load", [6], "cpu"], "cannot be built"),
    ],
)
def test_a_tree_that_misdescribes_a_block_is_refused(read, tree, reason):
    with pytest.raises(DamagedError, match=reason):
        read(signed(with_tree(tree)))


def test_a_tree_nested_too_deeply_is_refused(read):
    with pytest.raises(DamagedError, match=r"recursion|Stack overflow"):
        read(signed(with_tree("here").replace(b'\\"here\\"', b"[" * 10**5 + b"]" * 10**5)))


def test_a_dataset_rebuilds_an_entry_whose_tree_makes_no_sense(cache):
    transform = Counted()
    dataset = PersistentDataset([1], transform, cache)
    dataset[0]
    (path,) = entries(cache)
    contents = path.read_bytes()
    path.write_bytes(signed(contents[8:ALIGNMENT].replace(b"float32", b"float33"), contents[ALIGNMENT:]))
    with one_warning("its sample cannot be built"):
        assert_same([dataset[0], dataset[0]], [ramp(1), ramp(1)])
    assert transform.calls == 2
