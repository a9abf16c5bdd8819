"""Running a generator ahead of its consumer, in a thread."""

from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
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
