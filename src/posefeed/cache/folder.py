"""Measuring, verifying and pruning a cache folder. Only files with an entry's name are ever counted or removed."""

import heapq
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from posefeed.cache.entry import ENTRY_NAME, PARTIAL_NAME, VERSION, DamagedError, Entry
from posefeed.core.files import StrPath
from posefeed.errors import InputError

_NS_PER_DAY = 86_400 * 10**9
_ABANDONED_AFTER_NS = 3600 * 10**9  # A partial file any younger may have a living writer, on this machine or another.
_CHUNK_BYTES = 1 << 22


@dataclass(frozen=True)
class Summary:
    """The size of a cache folder.

    Attributes:
        entries: The number of entries.
        bytes: Their total size.
    """

    entries: int
    bytes: int


@dataclass(frozen=True)
class Verification:
    """The result of `verify`.

    Attributes:
        entries: The number of entries, damaged or not.
        damaged: The files of the damaged ones, sorted by name.
    """

    entries: int
    damaged: list[Path]


@dataclass(frozen=True)
class Pruning:
    """The result of `prune`.

    Attributes:
        removed: The number of files removed.
        freed_bytes: Their total size.
    """

    removed: int
    freed_bytes: int


class File(NamedTuple):
    """One of the cache's files.

    Attributes:
        used_ns: When it was last read or written, in nanoseconds since 1970.
        size: Its size in bytes.
        path: Where it is.
    """

    used_ns: int
    size: int
    path: str


def summarise(cache_dir: StrPath) -> Summary:
    """Count the entries in `cache_dir` and their bytes. A folder that does not exist is an empty cache."""
    entries = size = 0
    for file in list_entries(cache_dir):
        entries, size = entries + 1, size + file.size
    return Summary(entries, size)


def verify(cache_dir: StrPath) -> Verification:
    """Compare every entry in `cache_dir` with its checksums. Nothing is removed, and nothing counts as used."""
    entries, damaged = 0, []
    for file in list_entries(cache_dir):
        entries += 1
        if _is_damaged(file):
            damaged.append(Path(file.path))
    return Verification(entries, sorted(damaged))


def prune(cache_dir: StrPath, *, max_bytes: int | None = None, older_than_days: float | None = None) -> Pruning:
    """Remove damaged entries, abandoned partial files, and entries beyond the limits.

    Args:
        cache_dir: The cache's folder.
        max_bytes: Remove the least recently used entries until the rest fit in this size.
        older_than_days: Remove the entries that have not been used for this long.
    """
    for name, limit in (("max_bytes", max_bytes), ("older_than_days", older_than_days)):
        if limit is not None and not limit >= 0:
            raise InputError(f"{name} is {limit!r}, but must be zero or more.")
    oldest = float("-inf") if older_than_days is None else time.time_ns() - older_than_days * _NS_PER_DAY
    sizes = remove_abandoned(cache_dir)
    sizes += [
        file.size for file in list_entries(cache_dir) if (file.used_ns < oldest or _is_damaged(file)) and _remove(file)
    ]
    if max_bytes is not None:
        sizes += evict(cache_dir, summarise(cache_dir).bytes - max_bytes)
    return Pruning(len(sizes), sum(sizes))


def evict(cache_dir: StrPath, excess: int, spare: int = 0) -> list[int]:
    """Remove the least recently used entries, and return their sizes in bytes.

    Args:
        cache_dir: The cache's folder.
        excess: The number of bytes that must be freed.
        spare: How many more bytes may be freed, so that the next eviction is not needed at once.
    """
    if excess <= 0:
        return []
    oldest: list[tuple[int, File]] = []  # A heap with the newest on top, holding no more than could be removed.
    held = 0
    for file in list_entries(cache_dir):
        heapq.heappush(oldest, (-file.used_ns, file))
        held += file.size
        while held - oldest[0][1].size >= excess + spare:
            held -= heapq.heappop(oldest)[1].size
    if held > excess + spare and held - oldest[0][1].size >= excess:
        heapq.heappop(oldest)
    return [file.size for _, file in oldest if _remove(file)]


def remove_abandoned(cache_dir: StrPath) -> list[int]:
    """Remove the partial files in `cache_dir` that are over an hour old, and return their sizes in bytes."""
    limit = time.time_ns() - _ABANDONED_AFTER_NS
    return [file.size for file in _list(cache_dir, partial=True) if file.used_ns < limit and _remove(file)]


def list_entries(cache_dir: StrPath) -> Iterator[File]:
    """Yield the entries in `cache_dir`, of any format version, in no particular order."""
    return _list(cache_dir, partial=False)


def _list(cache_dir: StrPath, *, partial: bool) -> Iterator[File]:
    try:
        listing = os.scandir(cache_dir)
    except FileNotFoundError:
        return
    except OSError as error:
        if isinstance(error, NotADirectoryError) or Path(cache_dir).is_file():
            raise InputError(f"The cache folder {cache_dir} is a file. Name a folder instead.") from None
        raise
    with listing:
        for found in listing:
            if (PARTIAL_NAME if partial else ENTRY_NAME).fullmatch(found.name) and found.is_file():
                with suppress(FileNotFoundError):  # Another process has just renamed or evicted it.
                    status = found.stat()
                    yield File(max(status.st_atime_ns, status.st_mtime_ns), status.st_size, found.path)


def _is_damaged(file: File) -> bool:
    """Return whether the file is damaged. One of another format version, or that we may not read, counts as sound."""
    name = ENTRY_NAME.fullmatch(Path(file.path).name)
    if name is None or name["version"] != str(VERSION):
        return False
    try:
        with Entry(file.path, name["key"]) as entry:
            end = entry.status.st_size
            starts = range(entry.data_start, end, _CHUNK_BYTES)
            entry.check(entry.read_span(start, min(start + _CHUNK_BYTES, end)) for start in starts)
            entry.set_last_use(file.used_ns)
    except (FileNotFoundError, PermissionError):
        return False
    except (DamagedError, OSError):
        return True
    return False


def _remove(file: File) -> bool:
    try:
        Path(file.path).unlink()
    except OSError:
        return False
    return True
