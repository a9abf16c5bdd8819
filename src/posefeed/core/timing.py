"""Measuring where the time goes. Threads overlap, so the stages add up to more than the clock shows."""

import threading
import time
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal, TypeVar

T = TypeVar("T")
Activity = Literal["storage", "decoding", "model", "writing", "waiting"]
STAGES: tuple[Activity, ...] = ("storage", "decoding", "model", "writing")


class _Totals(Counter[str]):
    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty. This keeps the times out of the cache keys of transforms that are timed."""
        return type(self), ()


_END: Any = object()
_nanoseconds = _Totals()
_lock, _thread = threading.Lock(), threading.local()


@contextmanager
def spent_on(activity: Activity) -> Iterator[None]:
    """Count the block's time towards `activity`, except for the time of timed blocks inside it."""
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
    """Yield the `items`, and count the wait for each towards `activity`."""
    iterator = iter(items)
    while True:
        with spent_on(activity):
            item = next(iterator, _END)
        if item is _END:
            return
        yield item


class Stopwatch:
    """Reports the time spent on each activity since it was made."""

    def __init__(self) -> None:
        self._started = time.perf_counter()
        with _lock:
            self._before = Counter(_nanoseconds)

    def read(self) -> dict[str, float]:
        """Return the seconds spent on each activity, and under `"total"` the seconds by the clock."""
        with _lock:
            spent = _nanoseconds - self._before
        return {name: spent[name] / 1e9 for name in (*STAGES, "waiting")} | {
            "total": time.perf_counter() - self._started
        }


def where_it_went(seconds: Mapping[str, float], remedies: Mapping[str, str]) -> str:
    """Return a line on a stopwatch's `seconds`, ending with the slowest stage's entry in `remedies`."""
    slowest = max(STAGES, key=lambda stage: seconds[stage])
    stages = ", ".join(f"{stage} {seconds[stage]:.1f} s" for stage in STAGES)
    return (
        f"Time: {stages}, overlapping in {seconds['total']:.1f} s, of which the model waited for data "
        f"{seconds['waiting'] / seconds['total']:.0%}. The limit is {slowest}: {remedies[slowest]}."
    )
