"""`--multirun`, with each launcher and the sweeper."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from omegaconf import OmegaConf

from tests.cli.commands import command, finish, read, script, signalled_at, start, train, training, wait_until
from tests.figures import is_drawn, saved_figures
from tests.platforms import needs_posix_signals


@pytest.mark.slow
def test_each_job_has_a_folder_and_the_summary_averages_over_folds(project):
    with saved_figures() as figures:
        log = train(project, "a sweep é", "optimizer.lr=0.01,0.001", "dataset.fold=0,1", "--multirun", steps=1)
    first, second = (set(read(f"a sweep é/{job}/split.json")["val"]) for job in (0, 1))
    assert first
    assert second
    assert not first & second

    errors = [read(f"a sweep é/{job}/metrics.json")["val"]["pixel_error_mean"] for job in range(4)]
    np.testing.assert_allclose(pd.read_csv("a sweep é/jobs.csv")["val_mean"], errors, atol=1e-3)
    summary = pd.read_csv("a sweep é/summary.csv", index_col="optimizer.lr")
    np.testing.assert_allclose(summary["val_mean"][[0.01, 0.001]], np.reshape(errors, (2, 2)).mean(axis=1), atol=1e-3)
    assert summary["val_mean"].is_monotonic_increasing
    assert f"{np.mean(errors[:2]):.2f}" in log.rpartition("averaged over")[2]
    assert is_drawn(errors, figures[-1]) or is_drawn(errors, figures[-1], axis=0)


def test_every_job_that_fails_is_named_and_the_rest_run(project):
    log = train(project, "sweep", "--multirun", "optimizer.lr=-1,0.01,-2", steps=1, status=1)
    assert "Job 0: optimizer: Invalid learning rate: -1" in log
    assert "2 job(s) of the sweep failed: 0, 2." in log
    assert pd.read_csv("sweep/jobs.csv")["val_mean"].notna().tolist() == [False, True, False]


@pytest.mark.slow
def test_a_sweep_is_not_overwritten_and_can_be_resumed(project):
    options = "--multirun", "seed=0,1"
    with signalled_at(1, signal.SIGTERM):
        train(project, "sweep", *options, steps=3, status=143)
    assert "already holds a run" in train(project, "sweep", *options, steps=3, status=1)
    assert train(project, "sweep", *options, "resume=true", steps=3).count("Resuming from") == 1
    assert pd.read_csv("sweep/summary.csv")["finished"].tolist() == [2]


@pytest.mark.slow
def test_optuna_is_given_the_validation_error(project):
    search = "sweeper=optuna", "hydra.sweeper.n_trials=3", "model.channels=choice(8,12)"
    train(project, "search", "--multirun", *search, steps=1)
    jobs = pd.read_csv("search/jobs.csv")
    assert jobs["optimizer.lr"].between(3e-4, 1e-2).sum() == jobs["optimizer.lr"].nunique() == 3
    best = OmegaConf.load("search/optimization_results.yaml")
    assert best.best_value == pytest.approx(jobs["val_mean"].min(), abs=1e-3)


@pytest.mark.slow
def test_a_failed_trial_does_not_end_the_search(project):
    search = "sweeper=optuna", "hydra.sweeper.n_trials=4", "optimizer.lr=interval(-0.01,0.005)"
    train(project, "search", "--multirun", *search, steps=1, status=1)
    jobs = pd.read_csv("search/jobs.csv")
    assert (jobs["val_mean"].notna() == (jobs["optimizer.lr"] > 0)).all()
    assert 0 < jobs["val_mean"].count() < len(jobs) == 4


def test_the_slurm_config_composes(project, capsys):
    command("train", "launcher=slurm", "hydra.launcher.partition=gpu", "--cfg", "hydra", "--package", "hydra.launcher")
    launcher = OmegaConf.create(capsys.readouterr().out)
    assert (launcher._target_.rpartition(".")[2], launcher.partition) == ("SlurmLauncher", "gpu")


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["joblib", "slurm_local"])
def test_jobs_in_other_processes_share_a_cache_and_outlive_a_failure(project, launcher):
    options = "--multirun", f"launcher={launcher}", "optimizer.lr=0.01,-1,0.02", "cache.dir=cache"
    log = script("train", *training(project, "sweep é", *options), status=1)
    assert "Job 1: optimizer: Invalid learning rate" in log
    assert pd.read_csv("sweep é/jobs.csv")["val_mean"].notna().tolist() == [True, False, True]
    assert len(list(Path("cache").rglob("*.safetensors"))) == 40


@pytest.mark.slow
def test_a_launcher_spreads_a_folder_of_videos_into_one_output_folder(project, trained):
    Path("in").mkdir()
    for name in "abc":
        shutil.copy(project / "videos/clip.MP4", f"in/{name}.mp4")
    options = "--multirun", "launcher=slurm_local", "shard=0,1", "num_shards=2"
    script("predict", f"checkpoint={trained}", "input=in", "output_dir=out", *options)
    assert sorted(path.name for path in Path("out").glob("*.csv")) == ["a.csv", "b.csv", "c.csv"]


@pytest.mark.slow
@needs_posix_signals
@pytest.mark.parametrize(("number", "send"), [(signal.SIGINT, "killpg"), (signal.SIGTERM, "kill")])
def test_stopping_a_joblib_sweep_saves_the_jobs_that_run_and_starts_no_more(project, number, send):
    options = "--multirun", "launcher=joblib", "seed=0,1,2", "trainer.val_check_interval=9999"
    process = start("train", *training(project, "sweep", *options, steps=9999))
    wait_until(lambda: len(list(Path("sweep").glob("*/logs/*/metrics.csv"))) == 2, process)
    getattr(os, send)(process.pid, number)
    log = finish(process, 128 + number)
    assert (log.count("Interrupted, and saved"), "Traceback" in log) == (2, False)
    assert sorted(path.parts[1] for path in Path("sweep").glob("*/checkpoints/last.ckpt")) == ["0", "1"]
