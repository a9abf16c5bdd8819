import shutil

import numpy as np
import pytest
import torch

from posefeed.cache import Compose, GDSDataset, PersistentDataset, RamDataset, deterministic, json_hashing
from tests.cache.helpers import Counted, assert_same, entries, identity, one_warning

monai = pytest.importorskip("monai")
mt = monai.transforms
KEYS = ["image", "label"]


@pytest.fixture
def scans(real_data):
    folder = real_data / "volumes"
    return [{"image": str(folder / "example_ct_sm.nii.gz"), "label": str(folder / "example_seg.nii.gz"), "id": 7}]


def preprocessing(spacing=6.0):
    return [
        mt.LoadImaged(KEYS),
        mt.EnsureChannelFirstd(KEYS),
        mt.Orientationd(KEYS, "LPS", labels=None),
        mt.Spacingd(KEYS, (spacing,) * 3, mode=("bilinear", "nearest")),
        mt.ScaleIntensityRanged("image", -200, 300, 0, 1, clip=True),
        mt.CropForegroundd(KEYS, "label"),
        mt.SpatialPadd(KEYS, (16, 16, 20)),
    ]


def augmentation():
    return [
        mt.RandCropByPosNegLabeld(KEYS, "label", (8, 8, 8), num_samples=2),
        mt.RandFlipd(KEYS, 0.5, 0),
        mt.RandFlipd(KEYS, 0.5, 1),
        mt.RandGaussianNoised("image", 1),
    ]


def test_every_read_equals_what_monai_computes(scans, cache):
    expected = monai.data.PersistentDataset(scans, preprocessing(), None)[0]
    on_disk = [GDSDataset(scans, preprocessing(), folder, "cpu") for folder in (None, cache, cache)]
    in_ram = RamDataset(scans, preprocessing())
    for dataset in (*on_disk, in_ram, in_ram):
        assert_same(dataset[0], expected)
    assert len(entries(cache)) == 1


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("workers", [0, 1])
def test_monais_data_loader_draws_the_same_augmented_batches(lazy, workers, scans, cache):
    def batches(kind, folder):
        dataset = kind(scans * 2, mt.Compose(preprocessing() + augmentation(), lazy=lazy), folder)
        loader = monai.data.DataLoader(dataset, workers, batch_size=2, generator=torch.Generator().manual_seed(3))
        return [(batch[key].as_tensor(), batch[key].affine) for batch in loader for key in KEYS]

    expected = batches(monai.data.PersistentDataset, None)
    assert expected[0][0].shape == (4, 1, 8, 8, 8)
    for _ in range(2):
        assert_same(batches(PersistentDataset, cache), expected)
    assert len(entries(cache)) == 1


def test_a_seed_set_on_the_compose_survives_building_the_dataset(scans, cache):
    def chain():
        return mt.Compose([mt.Compose(preprocessing() + augmentation())]).set_random_state(5)

    expected = [patch["image"].as_tensor() for patch in chain()(scans[0])]
    assert_same([patch["image"].as_tensor() for patch in PersistentDataset(scans, chain(), cache)[0]], expected)
    assert len(entries(cache)) == 1


def test_invertd_works_on_a_cached_sample_with_new_transforms(scans, cache):
    def invert(sample, chain):
        return mt.Invertd("prediction", chain, "label")({**sample, "prediction": sample["label"]})["prediction"]

    PersistentDataset(scans, preprocessing(), cache).warm(2)
    dataset = PersistentDataset(scans, Compose(preprocessing()), cache)
    inverted = invert(dataset[0], dataset.transform)
    chain = mt.Compose(preprocessing())
    assert torch.equal(inverted, invert(chain(scans[0]), chain))
    original = mt.LoadImage(ensure_channel_first=True)(scans[0]["label"])
    assert inverted.shape == original.shape
    assert torch.allclose(inverted.affine, original.affine)
    assert len(entries(cache)) == 1


def test_reset_ops_id_clears_only_the_transforms_ids(cache):
    flip = mt.Flipd("image", 0)
    items = [{"image": torch.rand(1, 2, 2), "id": 7}]
    for reset, expected in [(True, "none"), (False, id(flip.flipper))]:
        dataset = PersistentDataset(items, flip, cache, reset_ops_id=reset)
        dataset.warm(2)
        assert [operation["id"] for operation in dataset[0]["image"].applied_operations] == [expected]
        assert dataset[0]["id"] == 7


def test_editing_the_volume_or_a_setting_is_noticed(scans, tmp_path, cache):
    items = [{**scans[0], "image": shutil.copyfile(scans[0]["image"], tmp_path / "image.nii.gz")}]
    before = PersistentDataset(items, preprocessing(), cache)[0]["image"]
    assert PersistentDataset(items, preprocessing(9.0), cache)[0]["image"].pixdim.tolist() == [9, 9, 9]
    shutil.copyfile(scans[0]["label"], items[0]["image"])
    after = PersistentDataset(items, preprocessing(), cache)[0]["image"]
    assert torch.equal(after, mt.Compose(preprocessing())(items[0])["image"])
    assert not torch.equal(after, before)


def test_transforms_that_have_run_before_have_the_same_key(scans, cache):
    used = mt.Compose(preprocessing())
    used(scans[0])
    for chain in (used, preprocessing()):
        PersistentDataset(scans, chain, cache)[0]
    assert len(entries(cache)) == 1


def test_a_cached_transform_may_make_several_samples(scans, cache):
    def chain():
        return [*preprocessing(20.0)[:4], mt.SplitDimd(KEYS, dim=3, list_output=True), mt.Flipd(KEYS, 0)]

    expected = monai.data.PersistentDataset(scans, chain(), None)[0]
    assert len(expected) > 1
    for _ in range(2):
        assert_same(PersistentDataset(scans, chain(), cache)[0], expected)
    assert len(entries(cache)) == 1


@pytest.mark.parametrize(
    "make",
    [
        lambda: mt.RandFlip(),
        lambda: mt.OneOf([mt.Flip(0), mt.Flip(1)]),
        lambda: mt.SomeOf([mt.Flip(0), mt.Flip(1)]),
        lambda: mt.Compose([mt.RandFlip()], map_items=False),
        lambda: mt.TorchVision("ColorJitter", brightness=0.5),
        lambda: mt.Lambda(mt.RandFlip()),
    ],
    ids=["random", "OneOf", "SomeOf", "nested", "wrapped torchvision", "wrapped MONAI"],
)
def test_randomness_is_never_cached(make, cache):
    for transform in (make(), [make(), mt.Flip(0)]):
        with one_warning("Nothing is cached"):
            assert PersistentDataset([torch.rand(3, 2, 2)], transform, cache)[0].shape == (3, 2, 2)
    assert entries(cache) == []


def test_marked_callables_and_monais_lambdas_mix(cache):
    for factor in (2, 3, 2):
        chain = mt.Compose(
            [Counted(identity), mt.Lambda(lambda x, factor=factor: x * factor), deterministic(torch.neg)]
        )
        assert PersistentDataset([torch.ones(1)], chain, cache)[0].item() == -factor
    assert len(entries(cache)) == 2


def test_monais_switch_for_metadata_is_in_the_key(cache):
    dataset = PersistentDataset([np.ones((1, 2))], mt.Flip(0), cache)
    assert type(dataset[0]) is monai.data.MetaTensor
    monai.data.set_track_meta(False)
    try:
        assert type(dataset[0]) is torch.Tensor
    finally:
        monai.data.set_track_meta(True)


@pytest.mark.parametrize("name", ["pickle_hashing", "json_hashing"])
def test_monais_own_hash_functions_work(name, cache):
    hashing = getattr(monai.data.utils, name)
    for factor in (1, 2):
        steps = [deterministic(torch.ones), mt.ScaleIntensity(None, None, factor)]
        assert PersistentDataset([1], steps, cache, hashing, hashing)[0].item() == 1 + factor
    assert json_hashing({"b": [1], "a": "x"}) == monai.data.utils.json_hashing({"a": "x", "b": [1]})


def test_a_marked_monai_transform_can_still_be_inverted(scans, cache):
    transform = mt.Compose([*preprocessing()[:2], deterministic(mt.Spacingd(KEYS, (6, 6, 6)))])
    dataset = PersistentDataset(scans, transform, cache)
    dataset.warm()
    assert mt.Invertd("label", transform, "label")(dataset[0])["label"].shape == (1, 122, 101, 30)


def test_a_mark_on_monais_compose_covers_all_that_it_holds(cache):
    assert PersistentDataset([-1], deterministic(mt.Compose([abs])), cache)[0] == 1
    assert len(entries(cache)) == 1


def test_positional_arguments_in_monais_order(cache):
    for step in (abs, str):  # With hash_transform=None, the second is served the first's entry.
        dataset = PersistentDataset([-1], mt.Lambda(step), cache, json_hashing, "pickle", 2, None, False, False, True)
        assert (dataset[0], dataset.reset_ops_id) == (1, False)
    assert PersistentDataset([-1], deterministic(str), cache, json_hashing, "pickle", 2)[0] == "-1"
    with pytest.raises(TypeError, match="by keyword only"):
        PersistentDataset([-1], abs, cache, json_hashing, None, True, 1000)
