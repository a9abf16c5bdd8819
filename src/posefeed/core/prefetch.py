"""Doing work ahead of its consumer, in threads."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")
_END: Any = object()


def prefetch(
    source: Generator[T, None, None], depth: int = 2, set_up: Callable[[], object] | None = None
) -> Generator[T, None, None]:
    """Yield what `source` yields, computed ahead in a thread. An error is raised in place of the item that caused it.

    Closing or dropping the result closes `source` and ends the thread.

    Args:
        source: The generator to run.
        depth: How many items may wait for the consumer. With 0 there is no thread.
        set_up: Runs first in the thread, if there is one. Use it to select a GPU, since a new thread starts on GPU 0.
    """
    if depth == 0:
        yield from source
        return
    # The thread only ever has `depth` items to make, so an iterator that is left open cannot block the exit.
    worker = ThreadPoolExecutor(1, thread_name_prefix="posefeed-prefetch")
    try:
        if set_up:
            worker.submit(set_up).result()
        ahead = deque(worker.submit(next, source, _END) for _ in range(depth))
        while (item := ahead.popleft().result()) is not _END:
            ahead.append(worker.submit(next, source, _END))
            yield item
    finally:
        try:
            worker.shutdown(cancel_futures=True)
        except RuntimeError:  # The garbage collector ran this in the worker itself, which cannot wait for its own end.
            pass
        else:
            source.close()


def run_in_order(tasks: Iterable[Callable[[], T]], threads: int) -> Generator[T, None, None]:
    """Run tasks in a pool, and yield their results in order. An error is raised after the results that precede it.

    Args:
        tasks: Functions without arguments. They are taken in the caller's thread, only as the pool has room.
        threads: How many run at once. With 1 there is no pool.
    """
    if threads == 1:
        yield from (task() for task in tasks)
        return
    pool = ThreadPoolExecutor(threads, thread_name_prefix="posefeed-pool")
    running: deque[Future[T]] = deque()
    try:
        for future in _submitted(tasks, pool):
            running.append(future)
            while running and (len(running) > threads or running[0].done()):
                yield running.popleft().result()
        yield from (future.result() for future in running)
    finally:
        with suppress(RuntimeError):  # The garbage collector ran this in the pool, which cannot wait for its own end.
            pool.shutdown(cancel_futures=True)


def _submitted(tasks: Iterable[Callable[[], T]], pool: ThreadPoolExecutor) -> Generator[Future[T], None, None]:
    """Yield a future for each task. If the next task cannot be made, a future that holds the error takes its place."""
    try:
        yield from map(pool.submit, tasks)
    except Exception as error:
        failed: Future[T] = Future()
        failed.set_exception(error)
        yield failed
