import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
import yaml
from PIL import Image

from posefeed.training.module import PoseModule
from posefeed.training.schedules import default_steps
from tests import projects
from tests.cli.commands import command, train


def read(path):
    return json.loads(Path(path).read_text())


def last_weights(run_dir):
    return torch.load(Path(run_dir, "checkpoints/last.ckpt"), weights_only=True)["state_dict"]


def test_it_learns_and_reports_its_error_in_source_pixels(trained):
    metrics = read(trained / "metrics.json")
    predicted = pd.read_csv(trained / "predictions_test.csv", header=[0, 1, 2], index_col=0).to_numpy().reshape(8, 3, 3)
    errors = np.linalg.norm(predicted[..., :2] - projects.make_points(40)[-8:], axis=-1)
    assert metrics["test"]["pixel_error_mean"] == pytest.approx(errors.mean(), abs=1e-3)
    assert metrics["test"]["pixel_error_median"] == pytest.approx(np.median(errors), abs=1e-3)
    assert errors.mean() < 1
    assert metrics["train_seconds"] > 0
    assert (metrics["paths"]["cache"]["name"], metrics["paths"]["device"]) == ("host", "cpu")
    assert yaml.safe_load((trained / "config.yaml").read_text())["optimizer"]["lr"] == 0.02
    for picture in ("learning_curve", "predictions_val", "predictions_test"):
        assert np.array(Image.open(trained / f"{picture}.png")).std() > 10


def test_test_images_are_kept_out_of_training_and_validation(trained):
    split = read(trained / "split.json")
    assert [len(split[part]) for part in ("train", "val", "test")] == [29, 3, 8]
    assert len({*split["train"], *split["val"], *split["test"]}) == 40


def test_the_model_kept_is_the_one_with_the_lowest_validation_error(project):
    # Training for the opposite of the loss makes later models worse.
    train(project, "run", "+optimizer.maximize=true", "trainer.val_check_interval=3", steps=10)
    logged = pd.read_csv("run/logs/version_0/metrics.csv")["val/pixel_error_mean"].dropna().to_numpy()
    metrics = read("run/metrics.json")
    assert metrics["best_step"] == [3, 6, 9, 10][logged.argmin()] < 10
    assert metrics["val"]["pixel_error_mean"] == pytest.approx(logged.min(), abs=1e-3)


@pytest.mark.parametrize("kind", projects.FORMATS)
def test_each_format_trains(tmp_path, kind):
    write, dataset = projects.FORMATS[kind]
    write(tmp_path / "data")
    before = sorted((tmp_path / "data").rglob("*"))
    assert "Split: 7 training, 1 validation" in train("data", "run", dataset=dataset, steps=1)
    assert list(read("run/metrics.json")["val"]["keypoints"]) == projects.NAMES
    assert sorted((tmp_path / "data").rglob("*")) == before


@pytest.mark.parametrize(
    "options",
    [
        "cache=disk pipeline=portable augment=dlc optimizer=adam scheduler=cosine logger=none callbacks=none",
        "cache=ram pipeline=dali augment=top_down optimizer=sgd scheduler=multi_step callbacks=early_stopping",
        "cache=none augment=none losses=coordinates scheduler=constant trainer=cpu loader.num_workers=1 dataset.fold=4",
        "experiment=gpu image_side=64 trainer.precision=bf16-mixed dataset.val_fraction=0",
    ],
)
def test_every_option_trains(project, options):
    train(project, "run", *options.split())
    assert read("run/metrics.json")["steps"] == 2
    assert all(weights.isfinite().all() for weights in safetensors.torch.load_file("run/model.safetensors").values())


def test_the_default_number_of_steps_grows_with_the_frames_and_is_logged(project):
    assert "Training for 6 steps of 4 frames, the default for 36 frames" in train(
        project, "run", "trainer.steps_scale=1", steps=None
    )
    assert [default_steps(frames, 100) for frames in (5, 64, 10_000)] == [600, 800, 10_000]


def test_an_interrupted_run_resumes_to_the_same_weights(project, monkeypatch):
    def step_until_interrupted(module, batch):
        if module.global_step == 7:
            raise KeyboardInterrupt
        return step(module, batch)

    step, options = PoseModule.training_step, ("trainer.val_check_interval=3", "augment=dlc", "resume=true")
    train(project, "unbroken", *options, steps=12)
    with monkeypatch.context() as patch:
        patch.setattr(PoseModule, "training_step", step_until_interrupted)
        assert "continues from step 6" in train(project, "resumed", *options, steps=12, status=130)
    config = Path("resumed/config.yaml").read_text()
    for change, named in {
        "image_size=[32,32]": "image_size",
        "optimizer.lr=0.1": "optimizer.lr was 0.004",
        "dataset.split_seed=1": "digest of the labels and split",
    }.items():
        assert f"cannot be resumed: its {named}" in train(project, "resumed", *options, change, status=1)
    assert Path("resumed/config.yaml").read_text() == config
    assert "Resuming from" in train(project, "resumed", *options, steps=12)
    torch.testing.assert_close(last_weights("resumed"), last_weights("unbroken"), rtol=0, atol=0)
    assert read("resumed/metrics.json")["val"] == read("unbroken/metrics.json")["val"]

    train(project, "resumed", *options, steps=12)
    assert read("resumed/metrics.json")["steps"] == 12


def test_a_run_is_never_overwritten(project, trained):
    before = (trained / "config.yaml").read_text()
    assert "already holds a run" in train(project, trained, status=1)
    assert (trained / "config.yaml").read_text() == before


def test_a_model_without_its_checkpoint_is_not_resumed_over(project, trained):
    Path("run").mkdir()
    shutil.copy(trained / "model.safetensors", "run")
    assert "holds a model, and no checkpoints/last.ckpt" in train(project, "run", "resume=true", status=1)


def test_a_run_killed_between_its_checkpoint_and_its_model_gets_the_model_back(project):
    train(project, "run", "trainer.val_check_interval=2")
    before = safetensors.torch.load_file("run/model.safetensors")
    Path("run/model.safetensors").unlink()
    train(project, "run", "resume=true")
    torch.testing.assert_close(safetensors.torch.load_file("run/model.safetensors"), before, rtol=0, atol=0)


def test_sigterm_is_not_taken_for_success(project, monkeypatch):
    def step_and_signal(module, batch):
        signal.raise_signal(signal.SIGTERM)
        return step(module, batch)

    step = PoseModule.training_step
    monkeypatch.setattr(PoseModule, "training_step", step_and_signal)
    assert "resume=true" in train(project, "run", steps=50, status=143)


def test_a_sweep_names_every_job_that_fails_and_runs_the_rest(project):
    log = train(project, "sweep", "--multirun", "optimizer.lr=-1,0.01,-2", steps=1, status=1)
    assert "Job 0: optimizer: Invalid learning rate: -1" in log
    assert "Job 2: optimizer: Invalid learning rate: -2" in log
    assert "2 job(s) of the sweep failed: 0, 2." in log
    assert Path("sweep/1/metrics.json").exists()


def test_divergence_is_an_error_and_no_model(project):
    assert "Lower optimizer.lr" in train(
        project, "run", "optimizer.lr=1e30", "trainer.val_check_interval=4", steps=4, status=1
    )
    assert not Path("run/model.safetensors").exists()


def test_a_sweep_gives_each_job_a_folder(project):
    train(project, "a sweep é", "dataset.fold=0,1", "--multirun", steps=1)
    first, second = (set(read(f"a sweep é/{job}/split.json")["val"]) for job in (0, 1))
    assert len(first) == len(second) == 8
    assert not first & second


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trainer.max_step=5", "trainer.max_step is not a config key. Did you mean trainer.max_steps"),
        ("dataset.lables=a.csv", "Did you mean dataset.labels"),
        ("optimiser=sgd", "Did you mean optimizer"),
        ("+sead=1", "sead is not a config key. Did you mean seed"),
        ("+model.chanels=1", "Did you mean model.channels"),
        ("+dataset.colour=1", "dataset.colour is not a config key"),
        ("model=resnet", "model=resnet is not an option. Choose from context, heatmap"),
        ("seed=one", "seed is 'one', but should be a valid integer"),
        ("optimizer.lr=fast", "optimizer.lr is 'fast', but should be a valid number"),
        ("optimizer.lr=-1", "optimizer: Invalid learning rate"),
        ("model.channels=1.5", "model.channels is 1.5, but should be a valid integer"),
        ("trainer.max_steps=0", "trainer.max_steps is 0, but should be greater than 0"),
        ("losses.heatmap.sigma=wide", "losses.heatmap.sigma is 'wide'"),
        ("augment.scale=12", "scale is 12.0, but is a fraction"),
        ("image_size=256", "image_size is 256"),
        ("dataset.root=nowhere", "dataset.root nowhere does not exist"),
        ("dataset.labels=gone.csv", "gone.csv does not exist"),
        ("optimizer.lr=true", "optimizer.lr is True, but should be a number"),
        ("+optimizer.foreach=true", "optimizer: `fused` and `foreach`"),
        ("dataset.root=~nobody-here/a", "~nobody-here/a does not exist"),
        ("seed=0,1", "--multirun"),
    ],
)
def test_a_mistake_is_refused_in_a_few_lines_before_any_work(project, tmp_path, override, message):
    log = train(project, "run", override, status=1)
    assert message in log
    assert len(log.splitlines()) <= 5
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("setting", "message"),
    [("accumulate_grad_batches=2", "cannot be set"), ("gradient_clip_algorithm=soft", "soft is invalid")],
)
def test_lightning_settings_that_cannot_work(project, setting, message):
    assert message in train(project, "run", f"+trainer.lightning.{setting}", status=1)


def test_a_required_key():
    assert "dataset.root is required" in command("train", "dataset=project", status=1)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_gpu_asked_for_by_name_is_not_replaced():
    assert "torch finds 0 GPUs" in command("train", "trainer=gpu", status=1)
