"""Entries that look alike are parsed through a template, which must never change what is read."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from posefeed.cache import PersistentDataset, deterministic
from posefeed.cache.packing import Packed, pack, unpack
from posefeed.cache.templates import TreeParser
from tests.cache.helpers import Counted, Side, assert_same

# Values that compare equal, or whose text looks like the text around them.
values = st.recursive(
    st.sampled_from([1, 1.0, True, 11, None, "", '"],["b",', '\\"', '"},"', "gap", ["gap", {}], Side.LEFT, "é"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["b", 1, True]), inner, max_size=2),
    max_leaves=3,
)


def read(parser, sample):
    """Return the tree that `parser` gives for the stored sample, and the sample that is built from it."""
    packed = pack(sample)
    tree = parser.parse(json.dumps(json.dumps(packed.tree, separators=(",", ":")))[1:-1].encode())
    return tree, unpack(Packed(tree, packed.blocks))


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(values, values), min_size=3, max_size=10))
def test_each_sample_comes_back_whatever_was_read_before_it(pairs):
    parser = TreeParser()
    for first, second in pairs:
        sample = {"a": first, "b": [{"array": np.ones(2), "b": second}, ("same", [0])]}
        assert_same(read(parser, sample)[1], sample)


def test_only_the_nodes_that_differ_are_parsed_after_two_samples():
    parser = TreeParser()
    trees = [read(parser, {"name": f"{number}.nii", "same": [1, (2,)], "id": number})[0] for number in range(3)]
    assert (trees[2][0], trees[2][2]) == ("filled", ["2.nii", 2])


def test_samples_from_one_template_share_nothing_that_can_be_edited(cache):
    def make(number):
        return {"number": number, "log": [], "meta": {"unit": "mm"}, "origin": np.zeros(2), "image": torch.zeros(2)}

    dataset = PersistentDataset(range(4), deterministic(make), cache)
    for number in [0, 1, 2, 3] * 3:
        sample = dataset[number]
        assert_same(sample, make(number))
        sample["log"].append(1)
        sample["meta"].clear()
        sample["origin"] += 1
        sample["image"] += 1
        sample.clear()


def test_meta_tensors_with_their_own_names_sizes_and_spacings(tmp_path, cache):
    nibabel, transforms = pytest.importorskip("nibabel"), pytest.importorskip("monai.transforms")
    items = [{"image": str(tmp_path / f"{number}.nii")} for number in range(8)]
    for number, item in enumerate(items):
        pixels = np.full((8 + number // 3, 9), number, np.uint8)
        nibabel.Nifti1Image(pixels, np.diag([1 + number, 2, 1, 1])).to_filename(item["image"])
    chain = [
        transforms.LoadImaged("image"),
        transforms.EnsureChannelFirstd("image"),
        transforms.Resized("image", (4, 4)),
    ]
    transform = Counted(transforms.Compose(chain))
    dataset = PersistentDataset(items, transform, cache, hash_transform=None)
    computed = list(dataset)
    assert_same(list(dataset), computed)
    assert transform.calls == len(items)
