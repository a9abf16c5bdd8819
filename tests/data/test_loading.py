from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

from posefeed import PrepareDALI, read_labels
from posefeed.data.caches import DiskCache, GdsCache, NoCache, RamCache
from posefeed.data.dataset import PoseDataset, collate_animals
from posefeed.data.frames import LabelledFrames, warm_together
from posefeed.data.loader import LabelledLoader, LoaderSettings
from posefeed.formats import images
from posefeed.formats.labels.model import concatenate
from posefeed.geometry.heatmaps import decode_heatmaps
from posefeed.pipelines.augment import Augmentation
from posefeed.pipelines.portable_graph import to_images
from tests import projects
from tests.marked_videos import write_frames
from tests.projects import POINTS, find_points, render

SIZE = (48, 56)
TURNING = Augmentation(rotation=180, scale=0.1, stretch=0.1, shift=0.05)


@pytest.fixture
def labels(tmp_path):
    return read_labels(projects.write_coco(tmp_path))


def shown_points(batch):
    return np.array([find_points(image) for image in to_images(batch["frames"])])


@pytest.mark.parametrize("pipeline", ["auto", "portable"])
@pytest.mark.parametrize("crop", [False, True])
def test_keypoints_follow_their_pixels(labels, pipeline, crop):
    if crop:
        labels = replace(labels, instances=[replace(instance, box=(-4, -10, 90, 100)) for instance in labels.instances])
    for batch in LabelledLoader(LabelledFrames(labels, SIZE, crop=crop), augmentation=TURNING, pipeline=pipeline):
        np.testing.assert_allclose(shown_points(batch), batch["keypoints"], atol=0.15)


def test_a_flip_swaps_left_and_right(labels):
    hidden = np.tile([False, True, False], (len(labels), 1))
    for batch in LabelledLoader(
        LabelledFrames(replace(labels, hidden=hidden), SIZE), augmentation=Augmentation(flip=1)
    ):
        np.testing.assert_allclose(shown_points(batch)[:, [0, 2, 1]], batch["keypoints"], atol=0.15)
        assert batch["hidden"][0].tolist() == [False, False, True]


def test_a_point_moved_out_of_the_picture_counts_as_unlabelled(labels):
    points = torch.cat(
        [b["keypoints"] for b in LabelledLoader(LabelledFrames(labels, SIZE), augmentation=Augmentation(shift=0.9))]
    )
    assert points.isnan().sum() > 6
    assert points.nan_to_num().min() >= -0.5


def test_images_of_mixed_sizes_share_a_batch(labels):
    labels.keypoints[0] *= 2
    Image.fromarray(render(labels.keypoints[0], (150, 170))).save(labels.image_paths[0])
    batch = next(iter(LabelledLoader(LabelledFrames(labels, SIZE), LoaderSettings(shuffle=False))))
    assert batch["bbox"][:2].tolist() == [[0, 0, 150, 170], [0, 0, 64, 96]]
    np.testing.assert_allclose(shown_points(batch), batch["keypoints"], atol=0.15)


def test_a_labelled_crop_equals_the_videos_crop_of_the_same_frame(labels, tmp_path):
    video = write_frames(
        tmp_path / "a.mkv", [render(pose) for pose in POINTS], codec="ffv1", options={}, pix_fmt="bgr0"
    )
    (window,) = PrepareDALI(
        "predict", "base", [video], SIZE, bbox_df=pd.DataFrame(labels.boxes, columns=list("xyhw")), device="cpu"
    )()
    (batch,) = LabelledLoader(LabelledFrames(labels, SIZE, crop=True), LoaderSettings(batch_size=8, shuffle=False))
    assert torch.equal(batch["frames"], window["frames"][:8])


@pytest.mark.parametrize(
    ("kind", "settings"),
    [(GdsCache, {}), (DiskCache, {"num_workers": 1}), (RamCache, {"prefetch": 0}), (NoCache, {"pin_memory": True})],
)
def test_neither_cache_nor_workers_nor_resuming_change_a_batch(labels, tmp_path, monkeypatch, kind, settings):
    def batches(frames, first, **settings):
        loader = LabelledLoader(
            frames, LoaderSettings(batch_size=3, **settings), augmentation=replace(TURNING, noise=5), seed=3
        )
        return list(islice(loader.endless(first), 9 - first))

    plain = batches(LabelledFrames(labels, SIZE), 0)[2:]
    frames = LabelledFrames(labels, SIZE, cache=kind(dir=tmp_path / "cache") if issubclass(kind, DiskCache) else kind())
    torch.testing.assert_close(batches(frames, 2, **settings), plain, rtol=0, atol=0, equal_nan=True)

    opened, open_image = [], Image.open
    monkeypatch.setattr(Image, "open", lambda path, **options: opened.append(path) or open_image(path, **options))
    torch.testing.assert_close(batches(frames, 2, prefetch=0), plain, rtol=0, atol=0, equal_nan=True)
    assert set(opened) == (set(labels.image_paths) if kind is NoCache else set())


def test_an_edited_image_is_not_served_from_the_cache(labels, tmp_path):
    def first_frame():
        return LabelledFrames(labels, SIZE, cache=GdsCache(dir=tmp_path / "cache"))[0]["frame"]

    assert first_frame().any()
    Image.new("RGB", (96, 64)).save(labels.image_paths[0])
    assert not first_frame().any()


class TestPoseDataset:
    def test_keypoints_and_heatmaps_lie_on_the_image(self, labels):
        image, points = PoseDataset(labels, SIZE)[0]
        np.testing.assert_allclose(find_points(image.permute(1, 2, 0).numpy()), points, atol=0.1)
        _, heatmaps = PoseDataset(labels, SIZE, target="heatmaps", stride=2)[0]
        np.testing.assert_allclose(decode_heatmaps(heatmaps.log(), stride=2)[0], points, atol=0.15)

    def test_boxes_and_classes(self, labels):
        assert PoseDataset(labels, (32, 24), target="boxes")[0][1].tolist() == [6, 8, 16, 12]
        labels.instances[0] = replace(labels.instances[0], category="rat")
        classes = PoseDataset(labels, SIZE, target="classes")
        assert (classes.class_names, classes[0][1].tolist(), classes[1][1].tolist()) == (
            ["mouse", "rat"],
            [0, 1],
            [1, 0],
        )

    def test_transforms_and_repeats_in_a_plain_loop(self, labels):
        dataset = PoseDataset(
            labels, SIZE, transform=lambda image: image[:1] / 255, target_transform=torch.flatten, repeat=3
        )
        shapes = [(images.shape, targets.shape) for images, targets in DataLoader(dataset, batch_size=12)]
        assert shapes == [((12, 1, *SIZE), (12, 6))] * 2

    def test_a_varying_number_of_animals(self, tmp_path):
        labels = read_labels(projects.write_two_animals(tmp_path)).take([0, 1, 4])
        ((images, targets, mask),) = DataLoader(
            PoseDataset(labels, (64, 96), per_image=True), 2, collate_fn=collate_animals
        )
        assert (images.shape, mask.tolist()) == ((2, 3, 64, 96), [[True, True], [True, False]])
        np.testing.assert_allclose(targets[mask], labels.keypoints, atol=1e-4)


def test_one_hot_classes_keep_their_places_in_a_subset(labels):
    dataset = PoseDataset(labels, (32, 32), target="classes", class_names=["aardvark", "mouse"])
    assert dataset[0][1].tolist() == [0, 1]


@pytest.mark.parametrize("workers", [1, 3])
def test_an_image_is_decoded_once_for_all_its_crops(labels, tmp_path, monkeypatch, workers):
    decoded, usual = [], images.read_image_file
    monkeypatch.setattr(images, "read_image_file", lambda path, **rest: decoded.append(path) or usual(path, **rest))
    boxed = [[replace(each, box=(x, 0, 30, 30)) for each in labels.instances] for x in (0, 20)]
    crops = concatenate([replace(labels, instances=instances) for instances in boxed])
    cache, ticks = DiskCache(dir=tmp_path / "cache"), []
    datasets = [LabelledFrames(crops, SIZE, crop=True, cache=cache), LabelledFrames(labels, SIZE, cache=cache)]
    warm_together(datasets, workers, lambda: ticks.append(1))
    cached = datasets[0][len(labels)]["frame"], datasets[1][1]["frame"]
    assert (sorted(decoded), len(ticks)) == (sorted(set(labels.image_paths)), 3 * len(labels))
    fresh = LabelledFrames(crops, SIZE, crop=True)[len(labels)]["frame"], LabelledFrames(labels, SIZE)[1]["frame"]
    torch.testing.assert_close(cached, fresh)
