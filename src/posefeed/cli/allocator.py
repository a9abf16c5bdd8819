"""A setting of the whole process, which a command may make and a library may not."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """By default glibc returns each large tensor to the kernel, and the next batch faults its pages in again.

    That costs a model on a CPU about a tenth of its time. The user's own MALLOC_ variables are left to rule.
    """
    if platform.libc_ver()[0] == "glibc" and not any(name.startswith("MALLOC_") for name in os.environ):
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # The most that it allows.
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
