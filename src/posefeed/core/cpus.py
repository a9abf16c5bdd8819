"""How many CPUs this job was given, which on a cluster is seldom how many the machine has."""

import math
import os
from contextlib import suppress
from pathlib import Path

_CGROUP_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def available_cpus() -> int:
    """Return how many CPUs to use: the least that affinity, a container's quota, SLURM and `OMP_NUM_THREADS` allow.

    Under `torchrun`, which sets `OMP_NUM_THREADS` to 1 on its own, the ranks on this machine share the CPUs equally.
    """
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    limits += _number_in("SLURM_CPUS_PER_TASK")
    with suppress(OSError, ValueError):  # Without a quota, the file says "max".
        quota, period = map(int, _CGROUP_QUOTA.read_text().split())
        limits.append(math.ceil(quota / period))
    threads = _number_in("OMP_NUM_THREADS")
    if "TORCHELASTIC_RUN_ID" in os.environ and threads == [1]:
        threads = [min(limits) // max(ranks, 1) for ranks in _number_in("LOCAL_WORLD_SIZE")]
    return max(1, min(limits + threads))


def _number_in(variable: str) -> list[int]:
    """Return the environment variable's whole number in a list, which is empty if it holds none."""
    with suppress(KeyError, ValueError):
        return [int(os.environ[variable])]
    return []


def thread_limits(cpus: int) -> dict[str, str]:
    """Return environment variables that hold torch, NumPy and OpenCV to `cpus` threads, if set before their import."""
    return dict.fromkeys(("OMP_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), str(cpus))
