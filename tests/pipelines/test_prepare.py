import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from omegaconf import OmegaConf

from posefeed import LitDaliWrapper, PrepareDALI
from tests.marked_videos import write_marked
from tests.platforms import limited


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    return {count: str(write_marked(folder / f"{count}.mp4", count)) for count in (3, 5, 200)}


def prepare(filenames, stage="predict", model="base", resize_dims=(16, 16), **options):
    return PrepareDALI(stage, model, filenames, resize_dims, **options)


def boxes(count, **columns):
    return pd.DataFrame({"x": 1.0, "y": 2.0, "h": 30.0, "w": 40.0} | columns, index=range(count))


def test_one_instance_serves_all_four_uses_and_its_constructor_touches_no_gpu(videos, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(torch, "cuda")
        prepared = prepare([videos[200]])
    assert (prepared.num_iters, prepared.frame_count) == (3, 200)
    monkeypatch.delattr("posefeed.pipelines.prepare.index_video")
    for stage, model, length, count in [
        ("train", "base", 32, 5),
        ("train", "context", 16, 12),
        ("predict", "context", 96, 3),
    ]:
        loader = prepared(train_stage=stage, model_type=model)
        assert isinstance(loader, LitDaliWrapper)
        assert [len(batch["frames"]) for batch in loader] == [length] * count
        assert len(loader) == count


@pytest.mark.parametrize("kind", [dict, OmegaConf.create])
def test_a_partial_config_keeps_the_other_defaults(videos, kind):
    prepared = prepare([videos[200]], dali_config=kind({"base": {"predict": {"sequence_length": 50}}, "context": {}}))
    assert (len(prepared()), len(prepared("train"))) == (4, 5)


def test_a_misspelt_setting_is_warned_of(videos, caplog):
    prepare([videos[3]], dali_config={"base": {"predict": {"sequence_lenght": 8}}})
    assert "base.predict.sequence_lenght is ignored" in caplog.text


def test_next_steps_through_one_epoch_and_then_the_next(videos):
    loader = prepare([videos[200]])()
    assert [int(next(loader)["frame_index"][0]) for _ in range(3)] == [0, 96, 192]
    with pytest.raises(StopIteration):
        next(loader)
    assert next(loader)["frame_index"][0] == 0


def test_an_iterator_that_is_never_read_uses_up_no_epoch(videos):
    prepared = PrepareDALI(
        "train", "base", [videos[200]], [8, 8], {"base": {"train": {"sequence_length": 30}}}, device="cpu"
    )
    loader = pickle.loads(pickle.dumps(prepared))()
    iter(loader)
    assert [b["frame_index"].tolist() for b in loader] == [b["frame_index"].tolist() for b in prepared()]


def test_leaving_a_with_block_ends_its_iterators(videos):
    with PrepareDALI("predict", "base", [videos[200]], [8, 8], device="cpu")() as loader:
        batches = iter(loader)
        next(batches)
    assert list(batches) == []


def test_one_nested_view_is_a_single_view_as_in_lightning_pose(videos, monkeypatch):
    monkeypatch.chdir(Path(videos[3]).parent)
    prepared = PrepareDALI("predict", "base", [["3.mp4"]], [8, 8], device="cpu")
    monkeypatch.chdir("/")
    batch = next(iter(prepared()))
    assert (batch["is_multiview"], batch["frames"].shape[1:]) == (False, (3, 8, 8))


@pytest.mark.parametrize("filenames", [None, [None], [3]])
def test_filenames_that_are_not_paths(filenames):
    with pytest.raises(ValueError, match="which is not a path"):
        PrepareDALI("predict", "base", filenames, [8, 8])


def test_ranks_come_from_torchrun_and_share_no_frame(videos, monkeypatch):
    shown = []
    for rank in (0, 1):
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("WORLD_SIZE", "2")
        shown += torch.cat([batch["frame_index"] for batch in prepare([videos[200]], "train")()]).tolist()
    assert len(shown) == len(set(shown)) == 2 * 2 * 32


def test_one_table_per_view_serves_a_single_session(videos):
    (batch,) = prepare([[videos[3]], [videos[3]]], bbox_df=[boxes(3), boxes(3, x=-4.6)])()
    assert batch["bbox"][0].tolist() == [1, 2, 30, 40, -5, 2, 30, 40]


def test_training_does_not_learn_from_a_frame_without_a_box(videos):
    (batch,) = prepare([videos[3]], "train", bbox_df=boxes(3, x=[1, np.nan, 1]))()
    assert batch["valid"][:4].tolist() == [True, False, True, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stage": "test"}, "train_stage is 'test', but must be one of 'train', 'predict'"),
        ({"model": "mhcrnn"}, "model_type is 'mhcrnn'"),
        ({"imgaug": "heavy"}, "imgaug is 'heavy', but must be one of None, 'default', 'dlc', 'dlc-top-down'"),
        ({"resize_dims": 256}, r"resize_dims is 256, but must be \[height, width\]"),
        ({"resize_dims": [64, 0]}, "resize_dims is 0"),
        ({"dali_config": {"context": {"predict": {"sequence_length": 4}}}}, "sequence_length is 4.*at least 5"),
        ({"stage": "train", "world_size": 2}, "fewer training windows than there are ranks"),
        ({"bbox_df": boxes(4)}, r"3\.mp4 has 4 rows, but 3\.mp4 has 3 frames"),
        ({"bbox_df": boxes(3).drop(columns="h")}, "has no column 'h'"),
        ({"bbox_df": boxes(3, w=[5, 0, -1])}, "row 1, row 2: h and w must be above zero"),
        ({"bbox_df": boxes(3, y=[5, "up", 1])}, "row 1: y is 'up', which is not a number"),
        ({"bbox_df": boxes(3, w=[5, 5, 1e9])}, "row 2: the box reaches over 8 times"),
        ({"bbox_df": [boxes(3), boxes(3)]}, "must nest as filenames does"),
    ],
)
def test_bad_arguments_are_refused(videos, options, message):
    with pytest.raises(ValueError, match=message):
        prepare([videos[3]], **options)


def test_bad_filenames_are_refused(videos, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"gone\.mp4 does not exist"):
        prepare([videos[3], tmp_path / "gone.mp4"])
    with pytest.raises(FileNotFoundError, match="is not a file"):
        prepare([tmp_path])
    with pytest.raises(ValueError, match="no video"):
        prepare([])
    with pytest.raises(ValueError, match=r"view 0 has 2 \(.*3\.mp4.*5\.mp4\); view 1 has 1"):
        prepare([[videos[3], videos[5]], [videos[3]]])
    with pytest.raises(ValueError, match=r"session 0 differ.*3\.mp4 has 3, .*5\.mp4 has 5"):
        prepare([[videos[3]], [videos[5]]])


@pytest.mark.parametrize(
    ("key", "options"),
    [
        ("resize_dims", {"resize_dims": [10**25, 8]}),
        ("num_threads", {"num_threads": 10**25}),
        ("base.predict.sequence_length", {"dali_config": {"base": {"predict": {"sequence_length": 10**25}}}}),
    ],
)
def test_a_huge_number_is_refused_by_its_key(videos, key, options):
    with pytest.raises(ValueError, match=f"{key} is 10{{25}}, but must be at most"):
        prepare([videos[3]], **options)


@pytest.mark.parametrize("model", ["base", "context"])
def test_a_stride_beyond_the_end_gives_the_first_frame(videos, model):
    (batch,) = prepare([videos[5]], model=model, frames=slice(1, 10**25, 10**25))()
    assert batch["frame_index"][batch["valid"]].tolist() == [1]


def test_a_thousand_videos_need_few_open_files(videos):
    with limited("RLIMIT_NOFILE", 128):
        loader = prepare([videos[3]] * 1000, dali_config={"base": {"predict": {"sequence_length": 3}}})()
        assert sum(int(batch["valid"].sum()) for batch in loader) == 3000


@pytest.mark.slow
def test_an_iterator_left_open_does_not_block_the_exit(videos):
    program = (
        f"import posefeed; it = iter(posefeed.PrepareDALI('train', 'base', [{videos[200]!r}], [16, 16])()); next(it)"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")
