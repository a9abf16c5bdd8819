"""Keeping up with a source that is faster than its consumer, by dropping what is already out of date."""

import threading
from collections.abc import Generator, Iterable
from copy import deepcopy
from typing import TypeVar

T = TypeVar("T")

_PATIENCE = 1  # Seconds to wait for the source's last frame, so that its owner can then close the camera.


def newest_only(source: Iterable[T]) -> Generator[tuple[int, T], None, None]:
    """Read `source` in a thread, and yield its newest item with that one's number. Its last item is never dropped."""
    changed, stop = threading.Condition(), threading.Event()
    waiting: list[tuple[int, T]] = []
    errors: list[BaseException] = []

    def read() -> None:
        try:
            for number, item in enumerate(source):
                own = deepcopy(item)  # A camera may fill the same array again.
                with changed:
                    waiting[:] = [(number, own)]
                    changed.notify()
                if stop.is_set():
                    break
        except BaseException as error:
            errors.append(error)
        with changed:
            stop.set()
            changed.notify()

    reader = threading.Thread(target=read, name="posefeed-camera", daemon=True)
    reader.start()
    try:
        while True:
            with changed:
                changed.wait_for(lambda: waiting or stop.is_set())
                if not waiting:
                    break
                newest = waiting.pop()
            yield newest
    finally:
        stop.set()
        reader.join(_PATIENCE)
    if errors:
        raise errors[0]
