"""Where the time goes. Each thread books its own, so stages that overlap add up to more than the clock shows."""

import threading
import time
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal, TypeVar

T = TypeVar("T")
Activity = Literal["storage", "decoding", "model", "writing", "waiting"]
STAGES: tuple[Activity, ...] = ("storage", "decoding", "model", "writing")


class _Ledger(Counter[str]):
    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty. That also keeps the times out of the cache keys of transforms that book some."""
        return type(self), ()


_END: Any = object()
_nanoseconds = _Ledger()
_lock, _thread = threading.Lock(), threading.local()


@contextmanager
def spent_on(activity: Activity) -> Iterator[None]:
    """Book the block's time, less that of any such block inside it."""
    outer, _thread.activity = getattr(_thread, "activity", None), activity
    started = time.perf_counter_ns()
    try:
        yield
    finally:
        spent, _thread.activity = time.perf_counter_ns() - started, outer
        with _lock:
            _nanoseconds[activity] += spent
            if outer:
                _nanoseconds[outer] -= spent


def timed(activity: Activity, items: Iterable[T]) -> Generator[T, None, None]:
    """The items, with the time that each takes to come booked."""
    iterator = iter(items)
    while True:
        with spent_on(activity):
            item = next(iterator, _END)
        if item is _END:
            return
        yield item


class Stopwatch:
    def __init__(self) -> None:
        self._started = time.perf_counter()
        with _lock:
            self._before = Counter(_nanoseconds)

    def read(self) -> dict[str, float]:
        """Seconds since it was made: for each activity, and in `"total"` by the clock."""
        with _lock:
            spent = _nanoseconds - self._before
        return {name: spent[name] / 1e9 for name in (*STAGES, "waiting")} | {
            "total": time.perf_counter() - self._started
        }


def where_it_went(seconds: Mapping[str, float], remedies: Mapping[str, str]) -> str:
    """One line from a stopwatch's reading, with the remedy for the slowest stage."""
    slowest = max(STAGES, key=lambda stage: seconds[stage])
    stages = ", ".join(f"{stage} {seconds[stage]:.1f} s" for stage in STAGES)
    return (
        f"Time: {stages}, overlapping in {seconds['total']:.1f} s, of which the model waited for data "
        f"{seconds['waiting'] / seconds['total']:.0%}. The limit is {slowest}: {remedies[slowest]}."
    )
