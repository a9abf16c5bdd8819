"""`launcher=slurm`, with the resources that its config asks for."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from tests.cli.commands import assert_same_weights, finish, predict, wait_until
from tests.slurm.cluster import job_logs
from tests.slurm.jobs import PAUSE, PAUSE_STEP, PAUSED, python, train_words

pytestmark = pytest.mark.slurm

SWEEP = "--multirun", "launcher=slurm"


def array_tasks(folder):
    """The numbers that Slurm gave to the jobs of the sweep in `folder`."""
    return sorted(path.name for path in Path(folder, ".submitit").glob("*_*") if path.is_dir())


def test_a_sweep_is_an_array_whose_jobs_outlive_a_failure(slurm, project):
    log = slurm.run(*train_words(project, *SWEEP, "run_dir=a sweep é", "optimizer.lr=0.01,-1,0.02"), status=1)
    assert "Job 1: optimizer: Invalid learning rate" in log
    assert pd.read_csv("a sweep é/jobs.csv")["val_mean"].notna().tolist() == [True, False, True]
    assert [slurm.field(task, "ArrayTaskID") for task in array_tasks("a sweep é")] == ["0", "1", "2"]


def test_shards_predict_each_video_once_and_as_one_process_does(slurm, project, trained):
    Path("in").mkdir()
    for name in "abc":
        shutil.copy(project / "videos/clip.MP4", f"in/{name}.mp4")
    options = f"checkpoint={trained}", "input=in", "output_dir=shards", "runtime=torch", "device=cpu"
    slurm.run(*python("predict", *SWEEP, *options, "shard=range(2)", "num_shards=2"))

    logs = [next(Path("shards/.submitit", task).glob("*.err")).read_text() for task in array_tasks("shards")]
    assert [[name for name in "abc" if f"{name}.mp4" in log] for log in logs] == [["a", "c"], ["b"]]
    predict(trained, "in/a.mp4", "device=cpu")
    expected = pd.read_csv("out/a.csv", header=[0, 1, 2])
    for name in "abc":
        pd.testing.assert_frame_equal(pd.read_csv(f"shards/{name}.csv", header=[0, 1, 2]), expected, atol=0.01)


@pytest.mark.parametrize(
    ("interrupt", "ranks"),
    [("scancel --signal=USR2", 1), ("scancel --signal=USR2", 2), ("scontrol requeue", 1)],
    ids=["warned", "warned with two ranks", "preempted"],
)
def test_an_interrupted_job_is_requeued_and_ends_with_the_same_weights(slurm, project, interrupt, ranks):
    """The sweep's two jobs differ only in that the first waits to be interrupted."""
    options = "trainer=ddp", f"trainer.devices={ranks}", PAUSE, "+callbacks.pause.enabled=true,false"
    sweep = slurm.start(*train_words(project, *SWEEP, "run_dir=sweep", *options))
    wait_until(lambda: len(array_tasks("sweep")) == 2, sweep)
    tasks = array_tasks("sweep")
    slurm.wait_for(PAUSED.exists, tasks[0])
    slurm.run(*interrupt.split(), tasks[0])
    slurm.wait_for(Path("sweep/0/metrics.json").exists, tasks[0])
    finish(sweep)
    assert [slurm.field(task, "RestartCnt") for task in tasks] == ["1", "0"]
    log = job_logs()
    assert log.count(f"continues from step {PAUSE_STEP}.") == log.count("Resuming from") == 1, log
    assert_same_weights("sweep/0", "sweep/1")
