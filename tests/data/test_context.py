import logging

import numpy as np
import pytest
import torch
from PIL import Image

from posefeed import PrepareDALI, read_labels
from posefeed.data.caches import GdsCache
from posefeed.data.context import ContextFinder
from posefeed.data.crops import Cropper
from posefeed.data.frames import LabelledFrames
from posefeed.data.loader import LabelledLoader
from posefeed.formats.boxes import write_boxes
from posefeed.formats.labels import Labels
from posefeed.pipelines.augment import Augmentation
from posefeed.pipelines.portable_graph import to_images
from posefeed.video.reader import VideoReader
from tests.marked_videos import dot_at, find_dot, marked_frame, read_number, write_frames, write_marked

LABELLED = [0, 20, 41, 59]


def label(folder, numbers, saved=None, shows=lambda number: number):
    folder.mkdir(exist_ok=True)
    for number in numbers if saved is None else saved:
        Image.fromarray(marked_frame(shows(number))).save(folder / f"v2_img{number:03}.png")
    return Labels.from_arrays(
        ["dot"], [folder / f"v2_img{n:03}.png" for n in numbers], dot_at([shows(n) for n in numbers])[:, None]
    )


def numbers_shown(labels):
    frames = LabelledFrames(labels, (48, 64))
    return [[read_number(image) for image in frames[row]["context"].numpy()] for row in range(len(labels))]


@pytest.mark.parametrize("source", ["auto", "images", "video"])
def test_neighbours_come_from_images_or_video_and_repeat_at_the_ends(tmp_path, source):
    around = [n + step for n in LABELLED for step in range(-2, 3) if 0 <= n + step < 60]
    labels = label(tmp_path / "day", LABELLED, around if source == "images" else None)
    videos = [] if source == "images" else [write_marked(tmp_path / "day.mp4", 60)]
    found = ContextFinder(source, videos, [labels])(labels, "training")
    assert numbers_shown(found) == [[0, 0, 1, 2], [18, 19, 21, 22], [39, 40, 42, 43], [57, 58, 59, 59]]


def test_a_test_image_is_never_context(tmp_path):
    labels = label(tmp_path / "day", [20, 21])
    find = ContextFinder("auto", [write_marked(tmp_path / "day.mp4", 60)], [labels])
    (tmp_path / "heldout").mkdir()
    copy = label(tmp_path / "heldout/day", [21])
    assert numbers_shown(find(labels.take([0]), "training", barred=copy.instances)) == [[18, 19, 20, 22]]
    assert numbers_shown(find(labels.take([0]), "training", barred=labels.instances[1:])) == [[18, 19, 20, 22]]


@pytest.mark.parametrize("labelled", [range(40), range(0, 40, 8)], ids=["all labelled", "few labelled"])
@pytest.mark.parametrize("shuffled", [False, True])
def test_auto_tells_neighbours_from_images_that_are_only_numbered(tmp_path, caplog, labelled, shuffled):
    order = np.random.default_rng(0).permutation(200) if shuffled else np.arange(200)
    labels = label(tmp_path / "day", labelled, range(40), shows=order.__getitem__)
    with caplog.at_level(logging.INFO):
        found = ContextFinder("auto", [], [labels])(labels, "training")
    assert len(set(found.instances[2].context)) == (1 if shuffled else 4)
    assert f"; {len(labels) * shuffled} had none" in caplog.text


def test_auto_notices_a_video_whose_frames_are_not_the_images(tmp_path):
    labels = label(tmp_path / "day", LABELLED)
    found = ContextFinder("auto", [write_marked(tmp_path / "day.mp4", 60, first=100)], [labels])(labels, "training")
    assert numbers_shown(found)[1] == [20] * 4


def test_a_video_of_another_size_is_no_context(tmp_path):
    labels = label(tmp_path / "day", LABELLED)
    with pytest.raises(ValueError, match="differ in size"):
        ContextFinder("video", [write_marked(tmp_path / "day.mp4", 60, size=(48, 64))], [labels])(labels, "training")


def test_video_asked_for_by_name_must_be_there(tmp_path):
    labels = label(tmp_path / "day", LABELLED)
    with pytest.raises(ValueError, match="has no video named day"):
        ContextFinder("video", [], [labels])(labels, "training")


def test_mirror_mouse_images_are_not_neighbours_and_its_video_frames_are(real_data, tmp_path):
    for labels in (read_labels(real_data / "mirror-mouse" / name) for name in ("train.csv", "heldout.csv")):
        assert all(len(set(i.context)) == 1 for i in ContextFinder("auto", [], [labels])(labels, "training").instances)
    with VideoReader(real_data / "mirror-mouse/videos/test_vid.mp4") as video:
        for number in (centre + step for centre in range(50, 950, 100) for step in range(-2, 3)):
            Image.fromarray(video[number]).save(tmp_path / f"img{number}.png")
    labels = Labels.from_arrays(["a"], [tmp_path / "img150.png"], np.ones((1, 1, 2)))
    assert len(set(ContextFinder("auto", [], [labels])(labels, "training").instances[0].context)) == 4


def test_neighbours_are_cropped_and_augmented_as_their_frame_is(tmp_path):
    labels = label(tmp_path / "day", [20, 41])
    labels = Cropper("keypoints")(
        ContextFinder("video", [write_marked(tmp_path / "day.mp4", 60)], [labels])(labels, "training")
    )
    frames = LabelledFrames(labels, (64, 64), crop=True, jitter=0.05)
    (batch,) = LabelledLoader(frames, augmentation=Augmentation(rotation=40))
    for row, number in enumerate(np.array([20, 41])[batch["index"]]):
        _, _, height, width = batch["bbox"][row].tolist()
        step = batch["transforms"][row, :, :2].numpy() @ (
            (dot_at(number + 1) - dot_at(number)) * [64 / width, 64 / height]
        )
        np.testing.assert_allclose(
            find_dot(to_images(batch["context"][2, row])), batch["keypoints"][row, 0].numpy() + step, atol=0.7
        )


def test_a_jittered_crop_from_the_cache_equals_the_videos_crop_of_that_box(tmp_path):
    labels = label(tmp_path / "day", range(4))
    video = write_frames(
        tmp_path / "day.mkv", [marked_frame(n) for n in range(4)], codec="ffv1", options={}, pix_fmt="bgr0"
    )
    write_boxes(tmp_path / "day_bbox.csv", np.array([[30, 10, 70, 60], [-9, 40, 70, 90]] * 2, dtype=float))
    frames = LabelledFrames(
        Cropper("boxes", box_dir=tmp_path)(labels),
        (32, 48),
        crop=True,
        jitter=0.2,
        cache=GdsCache(dir=tmp_path / "cache"),
    )
    loader, boxes = LabelledLoader(frames), set()
    for _ in range(3):
        (batch,) = loader
        order = batch["index"].argsort()
        write_boxes(tmp_path / "jittered.csv", batch["bbox"][order].numpy())
        (window,) = PrepareDALI("predict", "base", [video], (32, 48), bbox_df=tmp_path / "jittered.csv", device="cpu")()
        assert torch.equal(window["frames"][:4], batch["frames"][order])
        boxes |= set(map(tuple, batch["bbox"].tolist()))
    assert len(boxes) == 12
