"""What every pipeline and decoder promises: the pixels are where the batch says they are."""

import gc
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from posefeed import PrepareDALI
from posefeed.geometry.spaces import apply_affine, to_model, to_source
from posefeed.pipelines.augment import WINDOW_PRESETS
from posefeed.pipelines.decoders import DECODER_TOLERANCE
from posefeed.pipelines.portable_graph import to_images
from tests.marked_videos import HEIGHT, WIDTH, dot_at, find_dot, read_number
from tests.platforms import needs_proc

L, SIZE = 8, (64, 80)
CONFIG = {
    "base": {"train": {"sequence_length": L}, "predict": {"sequence_length": L}},
    "context": {"train": {"batch_size": L}, "predict": {"sequence_length": L}},
}


def loader(rig, stage, model, filenames, **options):
    return PrepareDALI(stage, model, filenames, SIZE, CONFIG, **rig.options | options)()


def numbers(frames):
    return [read_number(image) for image in to_images(frames)]


def dots(frames):
    return np.array([find_dot(image) for image in to_images(frames)])[:, None]


def moving_boxes(count):
    frames = np.arange(count)
    return pd.DataFrame({"w": 70 + frames % 5, "h": 56 + frames % 3, "x": 25 + frames % 4, "y": 18 - frames % 6})


@pytest.mark.parametrize("model", ["base", "context"])
def test_predicting_gives_every_frame_once_in_order(rig, model):
    counts = [1, 4, 5, L - 1, L, L + 1, 40]
    batches = loader(rig, "predict", model, [rig.video(count) for count in counts])
    seen = []
    for batch in batches:
        assert batch["frames"].shape == (L, 3, *SIZE)
        assert batch["frames"].dtype == torch.float32
        assert batch["is_multiview"] is False
        assert batch["bbox"].tolist() == [[0, 0, HEIGHT, WIDTH]] * L
        assert batch["transforms"].tolist() == [[1, 0, 0], [0, 1, 0]]
        assert numbers(batch["frames"]) == batch["frame_index"].tolist()
        (video,) = set(batch["video_index"].tolist())
        seen.append([(video, frame) for frame in batch["frame_index"][batch["valid"]].tolist()])
    assert len(seen) == len(batches)
    assert [row for rows in seen for row in rows] == [
        (v, frame) for v, count in enumerate(counts) for frame in range(count)
    ]


def test_context_repeats_the_edges_and_overlaps_by_four(rig):
    shown = [numbers(batch["frames"]) for batch in loader(rig, "predict", "context", [rig.video(L - 1)])]
    assert shown == [[0, 0, 0, 1, 2, 3, 4, 5], [2, 3, 4, 5, 6, 6, 6, 6]]


@pytest.mark.parametrize("model", ["base", "context"])
def test_each_frame_is_cut_to_its_own_box(rig, model):
    boxes = moving_boxes(40)
    for batch in loader(rig, "predict", model, [rig.video(40)], bbox_df=boxes):
        frames, regions = batch["frame_index"].tolist(), batch["bbox"].cpu().numpy()
        assert regions.tolist() == boxes.loc[frames, ["x", "y", "h", "w"]].to_numpy().tolist()
        np.testing.assert_allclose(to_source(dots(batch["frames"]), regions, SIZE)[:, 0], dot_at(frames), atol=0.15)


def test_a_box_over_the_edge_is_padded_and_a_blank_one_is_black(rig):
    over_the_edges = [[-40, -32, 128, 160], [48, 32, 128, 160], [500, 500, 9, 9], [np.nan] * 4]
    (batch,) = loader(
        rig, "predict", "base", [rig.video(4)], bbox_df=pd.DataFrame(over_the_edges, columns=list("xyhw"))
    )
    images = to_images(batch["frames"])
    assert not images[0, :15].any()
    assert not images[0, :, :19].any()
    assert not images[1, 33:].any()
    assert not images[1, :, 41:].any()
    assert not images[2:].any()
    found = to_source(dots(batch["frames"][:2]), batch["bbox"][:2].cpu().numpy(), SIZE)
    np.testing.assert_allclose(found[:, 0], dot_at([0, 1]), atol=0.15)
    assert batch["bbox"][3].isnan().all()
    assert batch["valid"].tolist() == [True] * 4 + [False] * 4


def test_views_show_the_same_moment_each_through_its_own_box_and_affine(rig):
    firsts, counts = [[0, 0], [100, 50]], [40, L + 1]
    videos = [[rig.video(count, first) for count, first in zip(counts, view, strict=True)] for view in firsts]
    boxes = [[None, None], [moving_boxes(count) for count in counts]]
    geometry_only = replace(WINDOW_PRESETS["dlc"], brightness=0, contrast=0, shot_noise=0)
    sessions = set()
    for batch in loader(rig, "train", "base", videos, bbox_df=boxes, imgaug=geometry_only):
        assert batch["is_multiview"] is True
        assert (batch["frames"].shape, batch["bbox"].shape) == ((L, 2, 3, *SIZE), (L, 8))
        assert not torch.allclose(*batch["transforms"])
        sessions.add(session := int(batch["video_index"][0]))
        for view in (0, 1):
            drawn = batch["frame_index"].cpu().numpy() + firsts[view][session]
            assert numbers(batch["frames"][:, view]) == drawn.tolist()
            resized = to_model(dot_at(drawn)[:, None], batch["bbox"][:, 4 * view : 4 * view + 4].cpu().numpy(), SIZE)
            expected = apply_affine(batch["transforms"][view].cpu().numpy(), resized)
            np.testing.assert_allclose(dots(batch["frames"][:, view]), expected, atol=0.2)
    assert sessions == {0, 1}


def test_training_windows_are_real_frames_and_a_short_video_repeats_its_edge(rig):
    batches = loader(rig, "train", "base", [rig.video(40), rig.video(5)])
    epochs = [list(batches), list(batches)]
    for batch in epochs[0] + epochs[1]:
        start, short = int(batch["frame_index"][0]), bool(batch["video_index"][0])
        assert numbers(batch["frames"]) == ([0, 1, 2, 3, 4, 4, 4, 4] if short else list(range(start, start + L)))
        assert batch["valid"].sum() == (5 if short else L)
    first, second = ({int(batch["frame_index"][0]) for batch in epoch} for epoch in epochs)
    assert first != second


def test_batches_noise_included_depend_only_on_their_position(rig):
    def start():
        return loader(rig, "train", "context", [rig.video(40)], imgaug="dlc")

    unbroken, resumed = start(), start()
    first, second = list(unbroken), list(unbroken)
    resumed.set_epoch(1, step=2)
    for expected, batch in zip(second[2:], resumed, strict=True):
        assert torch.equal(batch["frames"], expected["frames"])
    assert not torch.equal(first[0]["transforms"], second[0]["transforms"])


def test_a_batch_never_changes_after_it_is_yielded(rig):
    kept = [(batch, batch["frames"].clone()) for batch in loader(rig, "predict", "context", [rig.video(40)])]
    assert all(torch.equal(batch["frames"], copy) for batch, copy in kept)


def test_it_agrees_with_the_portable_pipeline(rig):
    for boxes in (None, moving_boxes(40)):
        arguments = (
            "train",
            "base",
            [rig.video(40)],
            SIZE,
            CONFIG,
            replace(WINDOW_PRESETS["dlc"], shot_noise=0),
            1,
            boxes,
        )
        portable = PrepareDALI(*arguments, pipeline="portable", device="cpu")()
        for ours, theirs in zip(PrepareDALI(*arguments, **rig.options)(), portable, strict=True):
            assert (
                np.abs(to_images(ours["frames"]) - to_images(theirs["frames"]).astype(float)).mean() < DECODER_TOLERANCE
            )
            np.testing.assert_allclose(dots(ours["frames"]), dots(theirs["frames"]), atol=0.1)


@needs_proc
@pytest.mark.parametrize("stepping", [iter, lambda batches: batches], ids=["iter", "next"])
def test_abandoning_it_releases_threads_and_files(rig, stepping):
    def held():
        files = [link.resolve() for link in Path("/proc/self/fd").iterdir()]
        return files.count(video), sum(each.name.startswith("posefeed") for each in {*threading.enumerate()} - before)

    video = rig.video(100)
    gc.collect()
    before = set(threading.enumerate())  # The cache and torch.compile each keep one for the life of the process.
    iterator = stepping(loader(rig, "predict", "base", [video]))
    next(iterator)
    assert min(held()) > 0
    del iterator
    assert held() == (0, 0)
