"""Settings of the whole process, which a command may make and a library may not."""

import ctypes
import gc
import logging
import os
import platform
import sys
from importlib import import_module
from types import ModuleType

from posefeed.core.console import ConsoleHandler
from posefeed.core.cpus import available_cpus, thread_limits

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def set_up_process() -> None:
    """Set up the log, the allocator and the thread limits. Call it before torch or NumPy is imported."""
    logger = logging.getLogger("posefeed")
    logger.handlers, logger.propagate = [ConsoleHandler()], False
    logger.setLevel(logging.INFO)
    keep_freed_memory()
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
