"""How many CPUs this job was given, which on a cluster is seldom how many the machine has."""

import math
import os
from contextlib import suppress
from pathlib import Path

_CGROUP_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def available_cpus() -> int:
    """Return how many CPUs to use: the least that affinity, a container's quota, SLURM and `OMP_NUM_THREADS` allow."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for name in ("SLURM_CPUS_PER_TASK", "OMP_NUM_THREADS"):
        with suppress(KeyError, ValueError):
            limits.append(int(os.environ[name]))
    with suppress(OSError, ValueError):  # Without a quota, the file says "max".
        quota, period = map(int, _CGROUP_QUOTA.read_text().split())
        limits.append(math.ceil(quota / period))
    return max(1, min(limits))


def thread_limits(cpus: int) -> dict[str, str]:
    """Return environment variables that hold torch, NumPy and OpenCV to `cpus` threads, if set before their import."""
    return dict.fromkeys(("OMP_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), str(cpus))
