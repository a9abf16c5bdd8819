"""Training from scripts that are given to sbatch."""

from pathlib import Path

import pytest

from tests.cli.commands import assert_same_weights, read
from tests.cli.test_ddp import assert_one_run_of_two_ranks
from tests.slurm.jobs import PAUSE, PAUSE_STEP, PAUSED, train_line

pytestmark = pytest.mark.slurm

DDP = "trainer=ddp", "dataset.test_labels=heldout.csv"


def test_the_tasks_of_srun_are_the_ranks_of_one_run(slurm, project):
    log = slurm.finish(slurm.submit("--ntasks=2", f"srun {train_line(project, *DDP)}"))
    (run_dir,) = Path("outputs").iterdir()
    assert_one_run_of_two_ranks(run_dir)
    assert log.count("on each of 2 ranks") == log.count("Validation error") == 1


def test_steps_that_run_side_by_side_keep_their_ranks_apart(slurm, project):
    steps = [f"srun --exact --ntasks=2 {train_line(project, *DDP, f'seed={n}', f'run_dir={n}')} &" for n in (1, 2)]
    log = slurm.finish(slurm.submit("--ntasks-per-node=4", *steps, "wait"))
    assert log.count("Validation error") == 2, log
    assert [read(f"{n}/metrics.json")["paths"]["ranks"] for n in (1, 2)] == [2, 2]


def test_ranks_that_are_warned_of_the_time_limit_are_requeued_and_end_with_the_same_weights(slurm, project):
    """This is the script of docs/clusters.md."""
    options = "--ntasks-per-node=2 --requeue --signal=USR1@120 --time=60"
    job = slurm.submit(
        options,
        f"srun {train_line(project, *DDP, 'run_dir=run', PAUSE)}",
        'if [ $? = 138 ]; then scontrol requeue "$SLURM_JOB_ID"; fi',
    )
    slurm.wait_for(PAUSED.exists, job)
    slurm.run("scontrol", "update", f"JobId={job}", "EndTime=now+120")
    slurm.wait_for(lambda: slurm.field(job, "RestartCnt") == "1", job)
    slurm.run("scontrol", "update", f"JobId={job}", "TimeLimit=60")
    log = slurm.finish(job)
    assert log.count(f"continues from step {PAUSE_STEP}.") == log.count("Resuming from") == 1, log
    assert "Traceback" not in log

    slurm.finish(slurm.submit(options, f"srun {train_line(project, *DDP, 'run_dir=unbroken')}"))
    assert_same_weights("run", "unbroken")


@pytest.mark.parametrize("prefix", ["", "srun"], ids=["plain", "srun"])
def test_the_same_command_twice_trains_twice_and_a_requeue_resumes_the_second(slurm, project, prefix):
    line = f"{prefix} {train_line(project, PAUSE)}"
    job = slurm.submit("--requeue", "set -e", f"NO_PAUSE=1 {line}", line)
    slurm.wait_for(PAUSED.exists, job)
    first, second = sorted(Path("outputs").iterdir())
    finished = read(first / "metrics.json")
    slurm.run("scontrol", "requeue", job)  # Preemption does the same.

    log = slurm.finish(job)
    assert sorted(Path("outputs").iterdir()) == [first, second]
    assert f"{first} had already finished" in log
    assert read(first / "metrics.json") == finished
    assert f"Resuming from {second}" in log
    assert f"continues from step {PAUSE_STEP}." in log
    assert_same_weights(first, second)
