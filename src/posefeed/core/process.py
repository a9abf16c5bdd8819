"""The CPUs that this job was given, and the settings of the whole process that a command may make."""

import atexit
import ctypes
import gc
import logging
import math
import os
import platform
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType

from posefeed.core.console import ConsoleHandler

_CGROUP_QUOTA = Path("/sys/fs/cgroup/cpu.max")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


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


def set_up_process() -> None:
    """Set up the log, the allocator and the thread limits. Call it before torch or NumPy is imported."""
    logger = logging.getLogger("posefeed")
    logger.handlers, logger.propagate = [ConsoleHandler()], False
    logger.setLevel(logging.INFO)
    keep_freed_memory()
    atexit.register(gc.freeze)  # Python would search every object for garbage as it exits.
    # OpenBLAS's idle threads spin for 2**28 cycles by default, on cores that the decoder and the model need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    if (cpus := available_cpus()) < (os.cpu_count() or 1):
        for name, value in thread_limits(cpus).items():
            os.environ.setdefault(name, value)


def import_without_gc(module: str) -> ModuleType:
    """Import `module` with garbage collection paused. Scanning torch's many permanent objects would cost a second."""
    if module in sys.modules:
        return sys.modules[module]
    gc.disable()
    try:
        return import_module(module)
    finally:
        gc.freeze()
        gc.enable()


def keep_freed_memory() -> None:
    """Make glibc keep freed memory for reuse, unless the user has set one of its MALLOC_ variables.

    By default it returns each large tensor to the kernel, which costs a model on a CPU about a tenth of its time.
    """
    if platform.libc_ver()[0] == "glibc" and not any(name.startswith("MALLOC_") for name in os.environ):
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # The most that it allows.
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
