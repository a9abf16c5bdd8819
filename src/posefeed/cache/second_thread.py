"""Sharing a read with a second thread, since one core cannot copy as fast as the memory allows."""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import TypeVar

WORTHWHILE_BYTES = 1 << 22  # From this size on, the second thread saves more time than waking it takes.

Result = TypeVar("Result")


def run_ahead(calls: Sequence[Callable[[], Result]]) -> Iterator[Result]:
    """Yield the result of each of the `calls` in order, while a second thread works through all but the first.

    This thread makes any call that the second has not begun when its turn comes, so a busy one delays nothing. After an
    error, too, no call is left running, so the caller may close the file that they read.
    """
    futures: list[Future[Result] | None] = [None] * len(calls)
    try:
        with suppress(RuntimeError):  # While the interpreter exits, its pools take no more work.
            for number in range(1, len(calls)):
                futures[number] = _thread(os.getpid()).submit(calls[number])
        for call, future in zip(calls, futures, strict=True):
            yield call() if future is None or future.cancel() else future.result()
    finally:
        wait([future for future in futures if future and not future.cancel()])


@functools.cache
def _thread(process_id: int) -> ThreadPoolExecutor:
    """Return the second thread of the process with this id, because a forked process needs its own."""
    return ThreadPoolExecutor(1, "posefeed-read")
