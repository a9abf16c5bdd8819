"""A real Slurm with one node, which keeps its config, state and munge key in one folder.

It runs in network and process namespaces of its own. The network has only a loopback device, because srun and torch
listen on every address whatever Slurm's config says. And when the namespace's first process ends, the kernel ends the
daemons and all jobs. That process waits for a pipe from pytest to close, so this holds even if pytest is killed.
"""

import contextlib
import getpass
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from tests.cli.commands import REPOSITORY

PROGRAMS = "munged", "slurmctld", "slurmd", "sbatch", "srun", "scontrol", "unshare", "nsenter", "ip"
PATIENCE = 600  # seconds

# The node claims enough for two jobs of conf/launcher/slurm.yaml. Its GPUs are empty files, which only get counted.
CONFIG = """\
ClusterName=posefeed
SlurmctldHost=localhost
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket,cred_expire=10  # A requeued job waits for this many seconds.
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
MessageTimeout=60
MinJobAge=86400  # The tests ask about jobs that have ended.
GresTypes=gpu
NodeName=localhost CPUs=16 RealMemory=65536 Gres=gpu:2
PartitionName=main Nodes=localhost Default=YES
"""

DAEMONS = """\
set -e
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # With only 127.0.0.1, glibc tells Slurm that the machine has no IPv4.
# Without --force, munged wants every user to be able to reach its socket.
munged --foreground --force --key-file=munge.key --socket="$PWD/munge.socket" --pid-file=munged.pid --seed-file=seed &
until [ -S munge.socket ]; do kill -0 $!; sleep 0.1; done
slurmctld -D &
slurmd -D -N localhost &
touch started
read -r _
"""


class Cluster:
    """The running Slurm, as its user sees it from a login node."""

    def __init__(self, folder, daemons, environment):
        self.folder, self._daemons, self._environment = folder, daemons, environment

    def start(self, *line):
        """Start a command in the working folder. Its output is the process's `stdout`."""
        namespaces = f"/proc/{self._daemons.pid}/ns"
        enter = [f"--net={namespaces}/net", f"--mount={namespaces}/mnt", f"--pid={namespaces}/pid_for_children"]
        if os.geteuid():
            enter += [f"--user={namespaces}/user", "--preserve-credentials"]
        return subprocess.Popen(
            ["nsenter", *enter, "env", f"--chdir={Path.cwd()}", *map(str, line)],
            env=self._environment,
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def run(self, *line, status=0):
        """Run a command, and return its output."""
        process = self.start(*line)
        output = process.communicate(timeout=PATIENCE)[0]
        assert process.returncode == status, output
        return output

    def submit(self, options, *lines):
        """Submit a batch script with these `#SBATCH` options, and return the job's number."""
        header = "#!/bin/bash", f"#SBATCH {options} --open-mode=append"
        Path("job.sh").write_text("\n".join([*header, *lines, ""]), encoding="utf-8")
        return self.run("sbatch", "--parsable", "job.sh").strip()

    def field(self, job, name):
        """Return one of squeue's fields, such as `State`."""
        return self.run("squeue", "--noheader", "--states=all", f"--jobs={job}", f"--Format={name}").strip()

    def wait_for(self, condition, job):
        """Wait until `condition()` holds, and fail if the `job` ends first."""
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert not self._has_ended(job) or condition(), job_logs()
            assert time.monotonic() < deadline, job_logs()
            time.sleep(0.5)

    def finish(self, job):
        """Wait until the `job` has succeeded, and return what it printed."""
        self.wait_for(lambda: self._has_ended(job), job)
        assert self.field(job, "State") == "COMPLETED", job_logs()
        return Path(f"slurm-{job}.out").read_text(encoding="utf-8")

    def cancel_jobs(self):
        self.run("scancel", "--partition=main")

    def wait_until_ready(self):
        deadline = time.monotonic() + 60
        while not ((self.folder / "started").exists() and self._is_idle()):
            if self._daemons.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"Slurm did not start:\n{(self.folder / 'daemons.log').read_text()}", pytrace=False)
            time.sleep(0.2)

    def _is_idle(self):
        return self.start("sinfo", "--noheader", "--format=%T").communicate()[0].strip() == "idle"

    def _has_ended(self, job):
        return self.field(job, "State") in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT")


def job_logs():
    """Return what the jobs in the working folder have printed."""
    paths = sorted([*Path().rglob("*.out"), *Path().rglob("*.err")])
    return "\n".join(f"{path}:\n{path.read_text(encoding='utf-8')}" for path in paths)


@contextlib.contextmanager
def running_cluster(folder):
    """Start a Slurm in the empty `folder`, and stop it after the block."""
    # If the tests themselves run on a cluster, nothing of that one may reach this one's commands.
    foreign = "SLURM", "SBATCH_", "SRUN_", "SQUEUE_", "SCANCEL_", "SINFO_"
    environment = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    environment |= {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
    # Jobs import a callback from the tests.
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(REPOSITORY)]))
    if missing := [name for name in PROGRAMS if not shutil.which(name, path=environment["PATH"])]:
        pytest.fail(
            f"These tests start a Slurm of their own, but this machine lacks {', '.join(missing)}. "
            "On Debian, run: sudo apt-get install slurm-wlm iproute2",
            pytrace=False,
        )
    _write_config(folder)
    unshare = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
    if os.geteuid():
        unshare += ["--map-current-user", "--keep-caps"]
    with (
        (folder / "daemons.log").open("w") as log,
        subprocess.Popen(  # Leaving its block closes the pipe, and waits.
            [*unshare, "bash", "-c", DAEMONS],
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
        ) as daemons,
    ):
        cluster = Cluster(folder, daemons, environment)
        cluster.wait_until_ready()
        yield cluster


def _write_config(folder):
    (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, user=getpass.getuser()))
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-1]\n")
    for name in ("gpu0", "gpu1", "munge.key"):
        (folder / name).touch(mode=0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    for name in ("state", "spool"):
        (folder / name).mkdir()
