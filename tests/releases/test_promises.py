"""Programs that follow the latest release's manual keep working, and what any release stored opens whole."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hydra.utils import get_object

from posefeed import PersistentDataset, Predictor, __version__, read_tracks
from tests.cli.commands import command, predict, read, train, training
from tests.darts import write_darts
from tests.platforms import ON_WINDOWS, needs_dali, needs_linux_files
from tests.releases import user_transforms
from tests.releases.record import (
    ANIMAL_STEPS,
    ANIMALS,
    OPTIONS,
    PARTIAL_ROWS,
    STEPS,
    STUDENT,
    VIDEO_TIME_NS,
    losses_of,
    write_dataset,
)

pytestmark = pytest.mark.cpu_only
ONLY_THE_LATEST = pytest.mark.parametrize("release", ["8915c18"], indirect=True)


@pytest.fixture(params=["ddaff43", "8915c18"])
def release(request, tmp_path, monkeypatch):
    """A copy of the release's files is the working folder."""
    shutil.copytree(Path(__file__).parent / request.param, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    for video in tmp_path.glob("*.mp4"):
        os.utime(video, ns=(VIDEO_TIME_NS, VIDEO_TIME_NS))
    return request.param


def values(path):
    return pd.read_csv(path, header=[0, 1, 2], index_col=0).to_numpy()


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*.*") if ".posefeed" not in path.parts}


@pytest.mark.parametrize("runtime", ["torch", "openvino"])
def test_its_model_predicts_the_same_points(release, runtime):
    poses = Predictor.load("run", device="cpu", runtime=runtime).predict_video("clip.mp4")
    np.testing.assert_allclose(poses.table().reshape(40, -1), values("finished/clip.csv"), atol=0.01)


@needs_linux_files
def test_its_interrupted_run_continues_as_it_would_have(release):
    assert "Resuming from" in train(write_dataset(Path("data")), "run", *OPTIONS, "dataset.split=auto", steps=STEPS)
    np.testing.assert_allclose(losses_of("run"), read("losses.json"), rtol=1e-3)


@needs_dali
def test_the_same_seed_gives_the_same_losses(release):
    """Another CPU rounds differently, and training amplifies that, so only the first steps are compared."""
    as_then = ("dataset.split_method=shuffle", "dataset.blank=unknown") if release == "ddaff43" else ()
    train(write_dataset(Path("data")), "new", *OPTIONS, *as_then, steps=STEPS)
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


@ONLY_THE_LATEST
def test_its_scripts_and_configs_train_and_predict(release):
    def script(name, *arguments):
        done = subprocess.run([sys.executable, f"clone/{name}.py", *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    script("train", *training(write_dataset(Path("data")), "new", "cache=ram", "pipeline=portable"))
    paths = read("new/metrics.json")["paths"]
    assert (paths["cache"]["name"], paths["pipeline"]["name"]) == ("ram", "portable")
    options = "runtime=torch", "h5=true", "overlay=true", "postprocess=smooth"
    script("predict", "checkpoint=run", "input=clip.mp4", "output_dir=out", *options)
    np.testing.assert_allclose(pd.read_hdf("out/clip.h5"), values("finished/clip.csv"), atol=0.01)
    assert Path("out/smoothed/clip_overlay.mp4").exists()


@ONLY_THE_LATEST
def test_every_name_in_its_manual_and_its_configs_is_still_there(release):
    def exists(name):
        try:
            get_object(name)
        except ImportError:
            return False
        return True

    names = Path("names.txt").read_text().split()
    assert len(names) > 200
    assert [name for name in names if not exists(name) and not (ON_WINDOWS and "posefeed.jax" in name)] == []


@ONLY_THE_LATEST
def test_its_smoothed_tracks_open_whole_and_are_not_made_again(release):
    before = contents("smoothed")
    assert "skipped" in predict("teacher.safetensors", "clip.mp4", "output_dir=smoothed", "postprocess=smooth")
    assert contents("smoothed") == before
    raw, smoothed = read_tracks("smoothed/clip.csv"), read_tracks("smoothed/smoothed/clip.csv")
    np.testing.assert_allclose(raw.candidates[..., 0, :3], raw.table(), atol=1e-4)
    np.testing.assert_array_equal(smoothed.std.reshape(40, -1), values("smoothed/smoothed/std/clip.csv"))
    np.testing.assert_allclose(smoothed.time, np.arange(40) / 30)
    command("smooth", "input=smoothed/clip.csv", "output_dir=again")
    np.testing.assert_allclose(read_tracks("again/smoothed/clip.csv").table(), smoothed.table(), atol=1e-3)


@ONLY_THE_LATEST
@needs_linux_files
def test_its_model_of_several_animals_gives_the_same_tracks_and_its_own_are_kept(release):
    made = read("tracked/darts.json")["made_from"]["poses"]["modified_ns"]
    os.utime("tracked/detections/darts.csv", ns=(made, made))
    before = contents("tracked")
    assert "skipped" in predict("animals", "darts.mp4", "animals=2", "output_dir=tracked")
    assert contents("tracked") == before
    predict("animals", "darts.mp4", "animals=2")
    np.testing.assert_allclose(*(read_tracks(f"{each}/darts.csv").points() for each in ("out", "tracked")), atol=0.01)
    assert "tracked again" in predict("animals", "darts.mp4", "animals=1", "output_dir=tracked")


@ONLY_THE_LATEST
def test_its_finished_run_of_several_animals_is_left_as_it_is(release):
    before = contents("animals")
    log = train(write_darts(Path("darts")), "animals", *ANIMALS, "report=false", steps=ANIMAL_STEPS)
    assert "had already finished" in log
    assert contents("animals") == before


@ONLY_THE_LATEST
@needs_linux_files
def test_its_student_predicts_the_same_points_and_goes_on_learning_from_the_same_frames(release):
    predict("student", "clip.mp4")
    np.testing.assert_allclose(values("out/clip.csv"), values("by_student/clip.csv"), atol=0.01)
    assert "Resuming from" in train(write_dataset(Path("data")), "student", *STUDENT, steps=STEPS)
    np.testing.assert_allclose(losses_of("student"), read("student_losses.json"), rtol=1e-3)


@ONLY_THE_LATEST
def test_its_report_is_known_for_posefeeds(release):
    command("report", "input=finished", "output=report.html")
    assert f'content="posefeed {__version__}' in Path("report.html").read_text()


def test_its_predictions_make_way_for_another_models_unless_they_were_edited(release):
    train(write_dataset(Path("data")), "new")
    shutil.copytree("finished", "edited")
    with Path("edited/clip.csv").open("a") as table:
        table.write("40,1,1,1,1,1,1,1,1,1\n")
    assert "is not posefeed's" in predict("new", "clip.mp4", "output_dir=edited", status=1)
    before = contents("finished")
    predict("new", "clip.mp4", "output_dir=finished", "overlay=true")
    (earlier,) = Path("finished/earlier").iterdir()
    assert all((earlier / path.relative_to("finished")).read_bytes() == old for path, old in before.items())
    assert all(path.read_bytes() != old for path, old in before.items() if path.exists())
