"""Looking at an iterator's next batch without taking it."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from threading import RLock
from typing import Any

import jax

Batch = dict[str, jax.Array]


@dataclass(frozen=True)
class Peeked:
    outcome: Batch | Exception  # An error, or the end of an epoch, is kept for `next` to meet too.
    checkpoints: list[Any] | None  # The position before it.

    @property
    def is_end(self) -> bool:
        return isinstance(self.outcome, StopIteration)

    def open(self) -> Batch:
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return dict(self.outcome)


class Peeking:
    """A mixin for an iterator that has `_fetch`, and `_position` for `checkpoints`."""

    _fetch: Callable[[], Batch]
    _position: Callable[[], list[Any] | None]

    def __init__(self) -> None:
        self._peeked: Peeked | None = None
        self._lock = RLock()
        self._pool: ThreadPoolExecutor | None = None
        self._pending: Future[Batch] | None = None
        self._spec: dict[str, jax.ShapeDtypeStruct] | None = None

    def __next__(self) -> Batch:
        self._settle()
        with self._lock:
            peeked, self._peeked = self._peeked, None
            return self._fetch_noting_spec() if peeked is None else peeked.open()

    def peek(self) -> Batch:
        """What `next` will return or raise."""
        with self._lock:
            if self._peeked is None:
                position = self._position()
                try:
                    self._peeked = Peeked(self._fetch_noting_spec(), position)
                except Exception as error:
                    self._peeked = Peeked(error, position)
            return self._peeked.open()

    def peek_async(self) -> Future[Batch]:
        """`peek` in a thread. A later `next` waits for it, and so returns the same batch."""
        self._pool = self._pool or ThreadPoolExecutor(1, thread_name_prefix="posefeed-peek")
        self._pending = self._pool.submit(self.peek)
        return self._pending

    @property
    def element_spec(self) -> dict[str, jax.ShapeDtypeStruct]:
        """The shape and dtype of each entry of the first batch. Restored at an epoch's end, it begins the next."""
        if self._spec is None:
            iter(self).peek()  # type: ignore[call-overload]
        assert self._spec is not None
        return self._spec

    def _settle(self) -> Peeked | None:
        """What has been peeked, once every `peek_async` so far is done."""
        if self._pending:
            wait([self._pending])
        return self._peeked

    def _fetch_noting_spec(self) -> Batch:
        batch = self._fetch()
        self._spec = self._spec or {name: jax.ShapeDtypeStruct(a.shape, a.dtype) for name, a in batch.items()}
        return batch
