"""Programs written against a release keep working, and what it stored opens whole. See record.py."""

import json
import os
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from hydra.utils import get_object

from posefeed import PersistentDataset, Predictor
from tests.cli.commands import predict, read, train, training
from tests.releases import user_transforms
from tests.releases.record import OPTIONS, PARTIAL_ROWS, STEPS, VIDEO_TIME_NS, losses_of, write_dataset

pytestmark = pytest.mark.cpu_only


@pytest.fixture(params=["0.1.0"])
def release(request, tmp_path, monkeypatch):
    """A copy of the release's files is the working folder."""
    shutil.copytree(Path(__file__).parent / request.param, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    os.utime("clip.mp4", ns=(VIDEO_TIME_NS, VIDEO_TIME_NS))
    return tmp_path


def values(path):
    return pd.read_csv(path, header=[0, 1, 2], index_col=0).to_numpy()


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*.*") if ".posefeed" not in path.parts}


@pytest.mark.parametrize("runtime", ["torch", "openvino"])
def test_its_model_predicts_the_same_points(release, runtime):
    poses = Predictor.load("run", device="cpu", runtime=runtime).predict_video("clip.mp4")
    np.testing.assert_allclose(poses.table().reshape(40, -1), values("finished/clip.csv"), atol=0.01)


def test_its_interrupted_run_continues_as_it_would_have(release):
    assert "Resuming from" in train(write_dataset(Path("data")), "run", *OPTIONS, steps=STEPS)
    np.testing.assert_allclose(losses_of("run"), read("losses.json"), rtol=1e-3)


def test_the_same_seed_gives_the_same_losses(release):
    """Another CPU rounds differently, and training amplifies that, so only the first steps are compared."""
    train(
        write_dataset(Path("data")),
        "new",
        *OPTIONS,
        "dataset.split_method=shuffle",
        "dataset.blank=unknown",
        steps=STEPS,
    )
    np.testing.assert_allclose(losses_of("new")[:10], read("losses.json")[:10], rtol=1e-3)


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="cache keys hash bytecode, and these are Python 3.11's")
@pytest.mark.skipif(torch.__version__ != "2.14.1+cu130", reason="cache keys hold the version of a transform's library")
def test_its_cache_is_hit(release):
    transforms, before = user_transforms.transforms(), contents("cache")
    dataset = PersistentDataset(user_transforms.ITEMS, transforms, "cache")
    assert [sample["image"].mean() for sample in dataset.__getitems__([0, 1])] == [3, 6]
    assert transforms.transforms[1].calls == 0
    assert contents("cache") == before


def test_its_finished_predictions_are_left_as_they_are(release):
    before = contents("finished")
    assert "skipped" in predict("run", "clip.mp4", "output_dir=finished", "overlay=true")
    assert contents("finished") == before


def test_its_partial_predictions_are_continued(release):
    assert f"continuing after {PARTIAL_ROWS} of 40 frames" in predict("run", "clip.mp4", "output_dir=partial")
    np.testing.assert_allclose(values("partial/clip.csv"), values("finished/clip.csv"), atol=0.01)


def test_its_scripts_and_configs_train_and_predict(release):
    def script(name, *arguments):
        done = subprocess.run([sys.executable, f"clone/{name}.py", *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    script("train", *training(write_dataset(Path("data")), "new", "cache=ram", "pipeline=portable"))
    paths = read("new/metrics.json")["paths"]
    assert (paths["cache"]["name"], paths["pipeline"]["name"]) == ("ram", "portable")
    script("predict", "checkpoint=run", "input=clip.mp4", "output_dir=out", "runtime=torch", "h5=true", "overlay=true")
    np.testing.assert_allclose(pd.read_hdf("out/clip.h5"), values("finished/clip.csv"), atol=0.01)
    assert Path("out/clip_overlay.mp4").exists()


def test_its_overrides_work_with_todays_configs(release):
    train(write_dataset(Path("data")), "new", "cache.kind=ram", "pipeline.name=portable")
    paths = read("new/metrics.json")["paths"]
    assert (paths["cache"]["name"], paths["pipeline"]["name"]) == ("ram", "portable")
    predict("run", "clip.mp4", "h5=true", "overlay=true", "min_confidence=0.5", "pipeline.name=portable")
    record = read("out/clip.json")
    assert record["paths"]["pipeline"]["name"] == "portable"
    assert record["companions"]["clip_overlay.mp4"]["min_confidence"] == 0.5
    assert Path("out/clip.h5").exists()


def test_every_name_still_imports(release):
    lost = []
    for name in Path("names.txt").read_text().split():
        module, _, member = name.rpartition(".")
        if not hasattr(import_module(module), member):
            lost.append(name)
    assert not lost


def test_renamed_keywords_still_work(tmp_path):
    notices = import_module("posefeed.cache.notices").Notices()
    stamper = import_module("posefeed.cache.stamps").Stamper(cache_dir=None, notices=notices)
    (file := tmp_path / "a.png").write_bytes(b"abc")
    assert [size for _, size, _ in stamper.stamps([str(file)], [])] == [3]


def test_every_target_still_resolves(release):
    text = json.dumps([yaml.safe_load(path.read_text()) for path in Path("clone/conf").rglob("*.yaml")])
    targets = {part.split('"')[1] for part in text.split('"_target_":')[1:]}
    assert len(targets) > 25
    assert all(callable(get_object(target)) for target in targets)
