"""Two ranks on the CPU."""

import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from posefeed.core.process import available_cpus
from posefeed.training.ranks import Ranks
from tests.cli.commands import (
    REPOSITORY,
    assert_same_weights,
    finish,
    read,
    script,
    start,
    train,
    training,
    wait_until,
)

TWO = "trainer=ddp", "trainer.devices=2"


def assert_one_run_of_two_ranks(run_dir):
    """The final measurement is one process's. Training's agrees only if each of the three frames counted once."""
    metrics = read(f"{run_dir}/metrics.json")
    (log,) = Path(run_dir).glob("logs/*/metrics.csv")
    assert (metrics["paths"]["ranks"], len(read(f"{run_dir}/split.json")["val"]) % 2) == (2, 1)
    logged = pd.read_csv(log, index_col="step")["val/pixel_error_mean"].dropna()
    assert metrics["val"]["pixel_error_mean"] == pytest.approx(logged[metrics["best_step"] - 1], abs=1e-3)


@pytest.mark.slow
def test_a_semi_supervised_run_saves_on_sigterm_and_resumes_to_the_same_weights(project):
    options = (
        *TWO,
        "dataset.test_labels=heldout.csv",
        "losses=semi_supervised",
        "resume=true",
        "trainer.val_check_interval=8",
    )
    log = script("train", *training(project, "unbroken", *options, steps=40))
    assert log.count("on each of 2 ranks") == log.count("Validation error") == 1
    assert_one_run_of_two_ranks("unbroken")
    assert pd.read_csv("unbroken/logs/version_0/metrics.csv")["train/pose_pca"].max() > 0

    process = start("train", *training(project, "run", *options, steps=40))
    wait_until(Path("run/checkpoints/last.ckpt").exists, process)
    process.send_signal(signal.SIGTERM)
    assert "Interrupted, and saved" in finish(process, 143)
    script("train", *training(project, "run", *options, steps=40))
    assert_same_weights("run", "unbroken")


@pytest.mark.slow
def test_inside_a_sweep_each_job_has_its_ranks_and_one_logger_run(project):
    options = (
        *TWO,
        "dataset.test_labels=heldout.csv",
        "--multirun",
        "optimizer.lr=0.01,-1,0.02",
        "logger=wandb",
        "logger.mode=offline",
    )
    assert "Job 1: optimizer: Invalid learning rate" in script("train", *training(project, "sweep", *options), status=1)
    for job in (0, 2):
        assert read(f"sweep/{job}/metrics.json")["paths"]["ranks"] == 2
        assert len(list(Path(f"sweep/{job}/wandb").glob("offline-run-*"))) == 1
    assert pd.read_csv("sweep/jobs.csv")["val_mean"].count() == 2


@pytest.mark.slow
def test_ranks_that_torchrun_starts_share_one_folder(project):
    arguments = training(project, "", "trainer=ddp", "dataset.test_labels=heldout.csv", steps=4)
    torchrun = (
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    )
    subprocess.run(
        [*torchrun, REPOSITORY / "train.py", *(a for a in arguments if "run_dir" not in a)], check=True, timeout=400
    )
    (run_dir,) = Path("outputs").iterdir()
    assert_one_run_of_two_ranks(run_dir)


def test_several_nodes_need_a_process_each(project):
    assert "with srun or torchrun" in train(project, "run", "trainer=ddp", "trainer.num_nodes=2", status=1)


def test_slurm_tells_a_process_its_rank_and_its_cpus(monkeypatch):
    for name, value in {"PROCID": 5, "LOCALID": 1, "NTASKS": 8, "CPUS_PER_TASK": 1}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert (Ranks.announced(), available_cpus()) == (Ranks(), 1)  # The batch script itself.
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "8")
    assert Ranks.announced() == Ranks(5, 8, 1)
