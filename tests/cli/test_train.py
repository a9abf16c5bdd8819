import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
import yaml

from posefeed.training.schedules import default_steps
from tests import projects
from tests.cli.commands import ACCELERATOR, before_step, command, like, read, train
from tests.figures import is_drawn, saved_figures
from tests.platforms import USUAL_PIPELINE, needs_dali


def test_it_learns_and_reports_its_error_in_source_pixels(trained):
    metrics = read(trained / "metrics.json")
    predicted = pd.read_csv(trained / "predictions_test.csv", header=[0, 1, 2], index_col=0).to_numpy().reshape(8, 3, 3)
    errors = np.linalg.norm(predicted[..., :2] - projects.make_points(40)[-8:], axis=-1)
    assert metrics["test"]["pixel_error_mean"] == pytest.approx(errors.mean(), abs=1e-3)
    assert metrics["test"]["pixel_error_median"] == pytest.approx(np.median(errors), abs=1e-3)
    assert errors.mean() < 1
    assert metrics["train_seconds"] > 0
    on_cpu = ACCELERATOR == "cpu"
    assert metrics["paths"]["device"] == ("cpu" if on_cpu else "cuda:0")
    assert metrics["paths"]["cache"]["name"] == "host" or not on_cpu
    assert yaml.safe_load((trained / "config.yaml").read_text())["optimizer"]["lr"] == 0.02


def test_the_plots_show_the_runs_values(project):
    with saved_figures() as figures:
        train(project, "run", "trainer.val_check_interval=2", steps=4)
    history = torch.load("run/checkpoints/last.ckpt")["callbacks"]["Recorder"]
    curve, predictions, _worst, _suspects, _reliability = figures
    assert is_drawn(history["losses"], curve)
    assert is_drawn([mean for _, mean, _ in history["validations"]], curve)
    table = pd.read_csv("run/predictions_val.csv", header=[0, 1, 2], index_col=0)
    assert all(is_drawn(row[1::3], predictions) for row in table.to_numpy())


def test_test_images_are_kept_out_of_training_and_validation(trained):
    split = read(trained / "split.json")
    assert (len(split["train"]) + len(split["val"]), len(split["test"])) == (32, 8)
    assert len({*split["train"], *split["val"], *split["test"]}) == 40


def test_the_model_kept_is_the_one_with_the_lowest_validation_error(project, trained):
    def spoil(module):
        module.model.head.weight.data.neg_()

    with before_step(6, spoil):
        train(project, "run", *like(trained), "optimizer.lr=1e-5", "trainer.val_check_interval=3", steps=10)
    logged = pd.read_csv("run/logs/version_0/metrics.csv")["val/pixel_error_mean"].dropna().to_numpy()
    metrics = read("run/metrics.json")
    assert metrics["best_step"] == [3, 6, 9, 10][logged.argmin()] <= 6
    assert logged[2:].min() > 5 * logged.min()
    assert metrics["val"]["pixel_error_mean"] == pytest.approx(logged.min(), abs=1e-3)


@pytest.mark.parametrize("kind", projects.FORMATS)
def test_each_format_trains(tmp_path, kind):
    write, dataset = projects.FORMATS[kind]
    write(tmp_path / "data")
    before = sorted((tmp_path / "data").rglob("*"))
    split = re.search(r"Split: (\d) training, (\d) validation", train("data", "run", dataset=dataset, steps=1))
    assert int(split[1]) + int(split[2]) == 8
    assert list(read("run/metrics.json")["val"]["keypoints"]) == projects.NAMES
    assert sorted((tmp_path / "data").rglob("*")) == before


@pytest.mark.parametrize(
    ("options", "paths", "optimizer", "last_rate"),
    [
        (
            "cache=disk pipeline=portable augment=dlc optimizer=adam scheduler=cosine logger=none callbacks=none",
            ("portable", "host", "32-true"),
            {"initial_lr": 1e-3, "decoupled_weight_decay": False},
            0,
        ),
        pytest.param(
            "cache=ram pipeline=dali augment=top_down optimizer=sgd scheduler=multi_step callbacks=early_stopping",
            ("dali", "ram", "32-true"),
            {"momentum": 0.9, "nesterov": True},
            0.05 / 8,
            marks=needs_dali,
        ),
        (
            "cache=none augment=none losses=coordinates scheduler=constant loader.num_workers=1 dataset.fold=4",
            (USUAL_PIPELINE, "uncached", "32-true"),
            {"decoupled_weight_decay": True},
            4e-3,
        ),
        (
            "experiment=gpu image_side=64 trainer.precision=bf16-mixed dataset.val_fraction=0 optimizer.lr=0.01",
            (USUAL_PIPELINE, "host", "bf16-mixed"),
            {"initial_lr": 0.01},
            0,
        ),
    ],
)
def test_every_option_trains(project, options, paths, optimizer, last_rate):
    train(project, "run", *options.split())
    metrics, checkpoint = read("run/metrics.json"), torch.load("run/checkpoints/last.ckpt")
    used, [group] = metrics["paths"], checkpoint["optimizer_states"][0]["param_groups"]
    assert (used["pipeline"]["name"], used["cache"]["name"], used["precision"]) == paths or ACCELERATOR != "cpu"
    assert {key: group[key] for key in optimizer} == optimizer
    assert (metrics["steps"], group["lr"]) == (2, pytest.approx(last_rate))
    assert Path("run/logs").exists() == ("logger=none" not in options)
    assert any("EarlyStopping" in name for name in checkpoint["callbacks"]) == ("early_stopping" in options)
    assert all(weights.isfinite().all() for weights in safetensors.torch.load_file("run/model.safetensors").values())


def test_the_default_number_of_steps_grows_with_the_frames_and_is_logged(project):
    assert "Training for 6 steps of 4 frames, the default for 36 frames" in train(
        project, "run", "trainer.steps_scale=1", "dataset.split_method=shuffle", steps=None
    )
    assert [default_steps(frames, 100) for frames in (5, 64, 10_000)] == [600, 800, 10_000]


def test_divergence_is_an_error_and_no_model(project):
    assert "Lower optimizer.lr" in train(
        project, "run", "optimizer.lr=1e30", "trainer.val_check_interval=4", steps=4, status=1
    )
    assert not Path("run/model.safetensors").exists()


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
        ("augment.scale=12", "augment.scale is 12.0, but must be a fraction"),
        ("image_size=256", "image_size is 256"),
        ("dataset.root=nowhere", "dataset.root nowhere does not exist"),
        ("dataset.labels=gone.csv", "gone.csv does not exist"),
        ("optimizer.lr=true", "optimizer.lr is True, but should be a number"),
        ("+optimizer.foreach=true", "optimizer: `fused` and `foreach`"),
        ("dataset.root=~nobody-here/a", f"{Path('nobody-here/a')} does not exist"),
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


@pytest.mark.cpu_only
@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_gpu_asked_for_by_name_is_not_replaced():
    assert "torch finds 0 GPUs" in command("train", "trainer=gpu", status=1)
