"""Sharing a read with a second thread, since one core cannot copy as fast as the memory allows."""

import functools
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager

WORTHWHILE_BYTES = 1 << 22  # From this size on, the second thread saves more time than waking it takes.


@contextmanager
def meanwhile(work: Callable[[], object]) -> Iterator[None]:
    """Call `work` in the second thread while the block runs, or in this one afterwards if that thread is busy.

    However the block ends, `work` is not running after it, so the caller may close the files that it reads.
    """
    try:
        started = _thread(os.getpid()).submit(work)
    except RuntimeError:  # The interpreter is exiting, and its pools take no more work.
        started = Future()
    try:
        yield
    finally:
        if not started.cancel():
            wait([started])
    if started.cancelled():
        work()
    else:
        started.result()


@functools.cache
def _thread(process_id: int) -> ThreadPoolExecutor:
    """Return the second thread of the process with this id, because a forked process needs its own."""
    return ThreadPoolExecutor(1, "posefeed-read")
