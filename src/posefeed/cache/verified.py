"""Remembering, in fixed memory, which entries this process has compared with their checksums."""

import os
from typing import Any

import numpy as np

from posefeed.cache.entry import Entry, Header

_SLOTS = 1 << 19


class VerifiedEntries:
    """A set of entries. One whose file has changed, or that others have crowded out, is no longer in it."""

    def __init__(self) -> None:
        self._tokens = np.zeros(_SLOTS, np.int64).data
        self._latest: Header | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return VerifiedEntries, ()

    def __contains__(self, entry: Entry) -> bool:
        return self._holds(_token(entry, entry.header))

    def add(self, entry: Entry) -> None:
        """Remember that the open `entry` has passed its checks."""
        token = _token(entry, entry.header)
        slot = token % _SLOTS
        self._tokens[slot ^ 1], self._tokens[slot] = self._tokens[slot], token
        self._latest = entry.header

    def recall_header(self, entry: Entry) -> Header | None:
        """Return the header that was added last, if `entry` was verified with an equal one.

        Samples of one shape often have equal headers, and reading one takes a fifth as long as reading a frame.
        """
        header = self._latest
        return header if header and self._holds(_token(entry, header)) else None

    def _holds(self, token: int) -> bool:
        slot = token % _SLOTS
        return token == self._tokens[slot] or token == self._tokens[slot ^ 1]


def _token(entry: Entry, header: Header) -> int:
    status = entry.status
    return hash((os.getpid(), entry.key, status.st_ino, status.st_size, status.st_mtime_ns, header.digest))
