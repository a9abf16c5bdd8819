import re
import subprocess
import sys
from itertools import islice
from pathlib import Path

import jax
import numpy as np
import pytest
import torch
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from posefeed import Loaders
from posefeed.cache import summarise
from posefeed.jax import LoaderIterator
from posefeed.pipelines.portable_graph import MEAN, STD
from tests import projects
from tests.cli.commands import TINY
from tests.marked_videos import read_number, write_marked

DEVICES = jax.devices("cpu")[1:3]
SHARDING = NamedSharding(Mesh(np.array(DEVICES), ("batch",)), PartitionSpec("batch"))


@pytest.fixture
def data(tmp_path):
    projects.write_csv(root := tmp_path / "my data")
    (root / "videos").mkdir()
    write_marked(root / "videos/a.mp4", 20)
    return lambda *more: Loaders(
        [
            "dataset=project",
            f"dataset.root={root}",
            f"cache.dir={tmp_path / 'cache'}",
            "dataset.split_method=shuffle",
            "loader.drop_last=false",
            "unlabelled.frames=8",
            *TINY,
            *more,
        ],
        device="cpu",
    )


@pytest.mark.parametrize("model", ["heatmap", "context"])
def test_labelled_batches_are_torchs_through_the_cache_and_a_short_one_is_padded(data, tmp_path, model):
    loader, iterator = (
        data(f"model={model}").labelled(),
        LoaderIterator(data(f"model={model}").labelled(), sharding=SHARDING),
    )
    for _ in range(2):
        for theirs, ours, count in zip(loader, list(iterator), (4, 3), strict=True):
            assert ours["valid"].tolist() == [row < count for row in range(4)]
            assert ("context" in ours) == (model == "context")
            assert all(array.sharding == SHARDING and len(array) == 4 for array in ours.values())
            for key in ("frames", "keypoints", "hidden", "bbox", "transforms", "index"):
                np.testing.assert_array_equal(np.asarray(ours[key])[:count], theirs[key])
    assert summarise(tmp_path / "cache").entries == 7


def test_video_windows_stacked_for_pmap(data):
    batches = list(LoaderIterator(data().videos("predict"), devices=DEVICES))
    assert batches[0]["transforms"].shape == (2, 4, 2, 3)
    frames = np.concatenate([np.asarray(batch["frames"])[np.asarray(batch["valid"])] for batch in batches])
    assert [read_number(frame.transpose(1, 2, 0) * STD + MEAN) for frame in frames] == list(range(20))


@pytest.mark.parametrize("kind", ["labelled", "videos"])
def test_a_position_is_restored_and_a_peeked_batch_is_still_to_come(data, kind):
    original = LoaderIterator(getattr(data(), kind)())
    list(original), next(original), original.peek()
    assert original.checkpoints() == [1, 1]
    restored = LoaderIterator(getattr(data(), kind)(), checkpoints=original.checkpoints())
    for count in (1, 2):
        ours, theirs = ([np.asarray(batch["frames"]) for batch in iterator] for iterator in (restored, original))
        assert len(ours) == count
        np.testing.assert_equal(ours, theirs)


def test_taking_exactly_an_epoch_leaves_no_empty_one_and_a_mesh_may_be_set(data):
    iterator = LoaderIterator(data().labelled(), sharding=SHARDING)
    with jax.set_mesh(SHARDING.mesh):
        assert [len(list(islice(iterator, len(iterator)))) for _ in range(3)] == [2, 2, 2]


class ClaimsAGpu(torch.Tensor):
    """Tells torch's callers and DLPack that it is on a GPU, until it is copied to the host."""

    is_cuda = True

    def __dlpack_device__(self):
        return torch.utils.dlpack.DLDeviceType.kDLCUDA, 0

    def cpu(self):
        return self.as_subclass(torch.Tensor)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="JAX has a GPU")
def test_batches_on_a_gpu_reach_a_jax_without_one_through_the_host():
    frames = torch.arange(8.0).view(4, 2)

    class Loader(list):
        batch_size = 4

        def set_epoch(self, epoch, step):
            pass

    (batch,) = LoaderIterator(Loader([{"frames": frames.as_subclass(ClaimsAGpu)}]), sharding=SHARDING)
    np.testing.assert_array_equal(batch["frames"], frames)
    assert batch["frames"].sharding == SHARDING


def test_a_batch_size_that_does_not_divide(data):
    with pytest.raises(ValueError, match="window length 3 does not divide among 2"):
        LoaderIterator(data("loader.batch_size=3").labelled(), sharding=SHARDING)


@pytest.mark.slow
def test_the_example_learns_on_two_devices(tmp_path):
    printed = subprocess.check_output(
        [sys.executable, Path(__file__).parents[2] / "examples/train_jax.py"], cwd=tmp_path, text=True
    )
    errors = [float(error) for error in re.findall(r"error ([\d.]+) model pixels, on 2 devices", printed)]
    assert errors[-1] < errors[0] / 2
