"""Runs that stop before their end, and what continues from them."""

import shutil
import signal
from pathlib import Path

import pytest
import safetensors.torch
import torch

from posefeed.core.files import file_lock
from posefeed.runs.folder import LAST_CHECKPOINT
from tests.cli.commands import (
    assert_same_weights,
    before_step,
    command,
    last_weights,
    like,
    read,
    script,
    signalled_at,
    train,
    training,
)
from tests.platforms import ON_WINDOWS

OPTIONS = "trainer.val_check_interval=3", "augment=dlc", "resume=true"


@pytest.fixture(scope="module")
def unbroken(project, tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("unbroken")
    train(project, run_dir, *OPTIONS, steps=12)
    return run_dir


@pytest.mark.parametrize(
    ("number", "step"),
    [(signal.SIGINT, 7), (signal.SIGTERM, 5), (signal.SIGBREAK if ON_WINDOWS else signal.SIGUSR1, 0)],
)
def test_a_signal_saves_first_and_the_run_resumes_to_the_same_weights(project, unbroken, number, step):
    with signalled_at(step, number):
        assert f"continues from step {step + 1}" in train(project, "run", *OPTIONS, steps=12, status=128 + number)
    assert "Resuming from" in train(project, "run", *OPTIONS, steps=12)
    assert_same_weights("run", unbroken)
    assert read("run/metrics.json")["val"] == read(unbroken / "metrics.json")["val"]


def test_the_clock_saves_between_validations(project, unbroken):
    def crash(_):
        raise MemoryError

    with before_step(5, crash), pytest.raises(MemoryError):
        train(project, "run", *OPTIONS, "trainer.checkpoint_minutes=1e-9", steps=12)
    assert torch.load("run/checkpoints/last.ckpt")["global_step"] == 5
    train(project, "run", *OPTIONS, steps=12)
    assert_same_weights("run", unbroken)


@pytest.mark.slow
def test_a_time_limit_ends_with_a_model_and_can_be_continued(project, unbroken):
    assert "Stopped at step 1 by time limit" in train(project, "run", *OPTIONS, "trainer.max_minutes=1e-9", steps=12)
    assert Path("run/model.safetensors").exists()
    train(project, "run", *OPTIONS, steps=12)
    assert_same_weights("run", unbroken)
    assert read("run/metrics.json")["stopped_by"] is None


def test_early_stopping_ends_a_run_for_good(project):
    options = (
        *OPTIONS,
        "callbacks=early_stopping",
        "callbacks.early_stopping.patience=2",
        "+callbacks.early_stopping.min_delta=1e3",
    )
    for _ in range(2):
        assert "Stopped at step 9 by early stopping" in train(project, "run", *options, steps=30)


def test_other_settings_are_refused_and_a_finished_run_stays_as_it_is(project, unbroken):
    shutil.copytree(unbroken, "run")
    config = Path("run/config.yaml").read_text()
    for change, named in {
        "image_size=[32,32]": "image_size",
        "optimizer.lr=0.1": "optimizer.lr was 0.004",
        "dataset.split_seed=1": "digest of the labels and split",
    }.items():
        assert f"cannot be resumed: its {named}" in train(project, "run", *OPTIONS, change, status=1)
    assert Path("run/config.yaml").read_text() == config
    assert "has already taken 12" in train(project, "run", *OPTIONS, steps=11, status=1)
    assert "had already finished" in train(project, "run", *OPTIONS, steps=12)
    assert read("run/metrics.json") == read(unbroken / "metrics.json")
    train(project, "run", *OPTIONS, steps=14)
    assert read("run/metrics.json")["steps"] == 14


def test_a_run_is_never_overwritten(project, trained):
    before = (trained / "config.yaml").read_text()
    assert "already holds a run" in train(project, trained, status=1)
    assert (trained / "config.yaml").read_text() == before


@pytest.mark.slow
def test_two_processes_do_not_share_a_folder(project):
    with file_lock(Path("run/.posefeed/run.lock"), "the run"):
        assert "Another process is writing the run" in script("train", *training(project, "run"), status=1)


def test_a_model_without_its_checkpoint_is_not_resumed_over(project, trained):
    Path("run").mkdir()
    shutil.copy(trained / "model.safetensors", "run")
    assert f"holds a model, and no {LAST_CHECKPOINT}" in train(project, "run", "resume=true", status=1)


def test_a_run_killed_between_its_checkpoint_and_its_model_gets_the_model_back(project):
    train(project, "run", "trainer.val_check_interval=2")
    before = safetensors.torch.load_file("run/model.safetensors")
    Path("run/model.safetensors").unlink()
    train(project, "run", "resume=true")
    torch.testing.assert_close(safetensors.torch.load_file("run/model.safetensors"), before, rtol=0, atol=0)


@pytest.mark.slow
def test_a_requeued_job_finds_its_own_folder_and_other_commands_get_theirs(project, monkeypatch):
    arguments = [each for each in training(project, "", steps=4) if not each.startswith("run_dir")]
    monkeypatch.setenv("SLURM_JOB_ID", "77")
    with signalled_at(1, signal.SIGTERM):
        command("train", *arguments, status=143)
    assert "Resuming from outputs/slurm-77-" in command("train", *arguments)
    assert "Resuming" not in command("train", *arguments, "seed=1")
    monkeypatch.delenv("SLURM_JOB_ID")
    assert all("Resuming" not in command("train", *arguments) for _ in range(2))
    assert len(list(Path("outputs").glob("*/metrics.json"))) == 4


def test_init_from_takes_the_weights_and_nothing_else(project, trained):
    train(project, "run", *like(trained), "optimizer.lr=1e-9", "seed=3")
    assert read("run/metrics.json")["steps"] == 2
    theirs = safetensors.torch.load_file(trained / "model.safetensors")["head.weight"]
    torch.testing.assert_close(last_weights("run")["model.head.weight"], theirs, rtol=0, atol=1e-6)
    assert "nowhere does not exist" in train(project, "other", "init_from=nowhere", status=1)
