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
    """What a peek found, which is kept for the next call of `next`.

    Attributes:
        outcome: The batch, or the exception that fetching it raised.
        checkpoints: The iterator's position before the peek, if it keeps one.
    """

    outcome: Batch | Exception
    checkpoints: list[Any] | None

    @property
    def is_end(self) -> bool:
        """Whether the peek met the end of an epoch."""
        return isinstance(self.outcome, StopIteration)

    def open(self) -> Batch:
        """Return the batch in a new dict, or raise the exception."""
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return dict(self.outcome)


class Peeking:
    """Adds peeking to an iterator whose `_fetch` returns the next batch, and whose `_position` says where it is."""

    _fetch: Callable[[], Batch]
    _position: Callable[[], list[Any] | None]

    def __init__(self) -> None:
        self._peeked: Peeked | None = None
        self._lock = RLock()
        self._pool: ThreadPoolExecutor | None = None
        self._pending: Future[Batch] | None = None
        self._spec: dict[str, jax.ShapeDtypeStruct] | None = None

    def __next__(self) -> Batch:
        self._wait_for_peek()
        with self._lock:
            peeked, self._peeked = self._peeked, None
            return self._fetch_noting_spec() if peeked is None else peeked.open()

    def peek(self) -> Batch:
        """Return the batch that `next` will return, or raise what it will raise."""
        with self._lock:
            if self._peeked is None:
                position = self._position()
                try:
                    self._peeked = Peeked(self._fetch_noting_spec(), position)
                except Exception as error:
                    self._peeked = Peeked(error, position)
            return self._peeked.open()

    def peek_async(self) -> Future[Batch]:
        """Run `peek` in a thread. A later `next` waits for it, and so returns the same batch."""
        self._pool = self._pool or ThreadPoolExecutor(1, thread_name_prefix="posefeed-peek")
        self._pending = self._pool.submit(self.peek)
        return self._pending

    @property
    def element_spec(self) -> dict[str, jax.ShapeDtypeStruct]:
        """The shape and dtype of each array in the first batch. Asking at the end of an epoch may begin the next."""
        if self._spec is None:
            iter(self).peek()  # type: ignore[call-overload]
        assert self._spec is not None
        return self._spec

    def _wait_for_peek(self) -> Peeked | None:
        """Wait for any `peek_async`, and return what has been peeked."""
        if self._pending:
            wait([self._pending])
        return self._peeked

    def _fetch_noting_spec(self) -> Batch:
        batch = self._fetch()
        self._spec = self._spec or {name: jax.ShapeDtypeStruct(a.shape, a.dtype) for name, a in batch.items()}
        return batch
