"""Keeping packed samples in a folder or in memory. Any trouble in a store causes only a miss and a warning."""

import copy
import functools
import os
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from posefeed.cache import folder
from posefeed.cache.entry import DamagedError, Entry, file_name, serialise, write
from posefeed.cache.keys import Key
from posefeed.cache.packing import Packed
from posefeed.cache.readers import Finish, HostReader, KvikioReader, Reader
from posefeed.cache.verified import VerifiedEntries
from posefeed.cache.warn_once import WarnOnce
from posefeed.core.files import StrPath
from posefeed.core.self_checks import Choice
from posefeed.errors import InputError

_MAX_OPEN_ENTRIES = 64
_UNCAPPED_USE_PRECISION_NS = 60 * 10**9
_LARGE_BLOCK_BYTES = 31 << 20  # glibc adapts its thresholds only to blocks of under 32 MiB.
_READ_ERRORS = (DamagedError, OSError, RuntimeError)  # KvikIO raises the last.


class DiskStore:
    """Keeps each sample in a file of its own.

    It needs no locks, because writers rename equal files into place, and a reader keeps the file that it opened.

    Args:
        cache_dir: The folder, which is created if it is missing.
        max_bytes: The size beyond which the least recently used entries are removed. None has no limit.
        warn_once: Gives the warnings about entries that cannot be read or written.

    Attributes:
        folder: `cache_dir` as an absolute path.
        reader: How entries are read. `GDSDataset` replaces it.
    """

    def __init__(self, cache_dir: StrPath, max_bytes: int | None, warn_once: WarnOnce) -> None:
        if max_bytes is not None and not max_bytes > 0:
            raise InputError(f"max_bytes is {max_bytes!r}, but must be a positive number, or None for no limit.")
        self.folder = Path(cache_dir).expanduser().resolve()
        self.reader: Reader = HostReader(Choice("host", "PersistentDataset reads into host memory"))
        self._prefix = f"{self.folder}{os.sep}"
        self._max_bytes, self._warn_once = max_bytes, warn_once
        self._verified = VerifiedEntries()
        self._allowance = 0  # How much may be written before the folder is measured again.
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError):
            raise InputError(f"cache_dir must be a directory, but a file is in the way of {cache_dir}.") from None
        except OSError as error:
            self._warn_unwritable(error)

    @property
    def read_path(self) -> Choice:
        """The name of the way in which this process reads entries, and the reason for it."""
        return self.reader.here().path

    def holds(self, key: str) -> bool:
        """Return whether there is an entry for `key` whose header is sound. Its data is not read."""
        try:
            with Entry(self._prefix + file_name(key), key):
                return True
        except _READ_ERRORS as error:
            self.report_damage(key, error)
            return False

    def load(self, keys: Sequence[Key | None]) -> list[Packed | None]:
        """Return the sample for each of the `keys`, or None where the key is None or its entry is missing or damaged.

        Entries are opened in groups, and then read. That lets KvikIO's reads run together, and is quicker on the host
        too, where each read pushes the code that opens an entry out of the processor's cache.
        """
        reader = self.reader.here()
        _keep_freed_batches()
        found: list[Packed | None] = []
        for first in range(0, len(keys), _MAX_OPEN_ENTRIES):
            entries: list[Entry | None] = []
            try:
                entries.extend(map(self._open, keys[first : first + _MAX_OPEN_ENTRIES]))
                found += self._read(entries, reader)
            finally:
                for entry in filter(None, entries):
                    entry.close()
        return found

    def save(self, key: str, packed: Packed) -> None:
        """Store the `packed` sample under `key`, or warn if that is not possible."""
        if packed.leftovers:
            kind = type(packed.leftovers[0])
            self._warn_once.warn(
                "unstorable",
                f"A sample holds a {kind.__module__}.{kind.__qualname__} that cannot be stored without pickle, so it "
                "is computed on every access. Have the cached transforms return plain tensors, arrays and containers.",
            )
            return
        try:
            contents = serialise(key, packed)
            size = sum(map(len, contents))
            if self._max_bytes is not None and size > self._max_bytes:
                raise OSError(f"an entry of {size:,} bytes is larger than max_bytes, {self._max_bytes:,}")
            write(self.folder / file_name(key), contents)
            self._allowance -= size
            if self._allowance < 0:
                self.trim()
        except OSError as error:
            self._warn_unwritable(error)

    def discard(self, key: str) -> None:
        """Remove the entry for `key`, if there is one."""
        with suppress(OSError):
            (self.folder / file_name(key)).unlink()

    def trim(self) -> None:
        """Enforce `max_bytes`. This frees up to a tenth more than it must, because listing the folder is slow."""
        if self._max_bytes is not None:
            margin = int(self._max_bytes // 10)
            folder.remove_abandoned(self.folder)
            size = folder.summarise(self.folder).bytes
            size -= sum(folder.evict(self.folder, size - self._max_bytes, spare=margin))
            self._allowance = min(self._max_bytes - size, margin)

    def report_damage(self, key: str, error: Exception) -> None:
        """Warn that the entry for `key` will be rebuilt because of `error`."""
        path = self.folder / file_name(key)
        # Say nothing about a file that is missing or was just evicted. A folder in its place is reported by the write.
        if not isinstance(error, FileNotFoundError) and os.path.lexists(path) and not os.path.isdir(path):  # noqa: PTH112
            self._warn_once.warn(
                "damaged",
                f"The cache entry {path} is being rebuilt, because it cannot be used: {error}. Any others will be "
                "rebuilt without a warning.",
            )

    def _open(self, key: Key | None) -> Entry | None:
        if key is None:
            return None
        try:
            return Entry(self._prefix + file_name(key.name), key.name, self._verified.recall_header)
        except _READ_ERRORS as error:
            self.report_damage(key.name, error)
            return None

    def _read(self, entries: list[Entry | None], reader: Reader) -> list[Packed | None]:
        if isinstance(reader, HostReader):
            return [self._finish(entry, entry.read_blocks) if entry else None for entry in entries]
        with ExitStack() as cleanup:
            reads = [self._start(entry, reader, cleanup) if entry else None for entry in entries]
            return [self._finish(*read) if read else None for read in reads]

    def _start(self, entry: Entry, reader: KvikioReader, cleanup: ExitStack) -> tuple[Entry, Finish] | None:
        try:
            return entry, reader.start(entry, cleanup)
        except _READ_ERRORS as error:
            self.report_damage(entry.key, error)
            return None

    def _finish(self, entry: Entry, finish: Finish) -> Packed | None:
        is_new = not (entry.is_recalled or entry in self._verified)
        try:
            blocks = finish(is_new)
        except _READ_ERRORS as error:
            self.report_damage(entry.key, error)
            return None
        if is_new:
            self._verified.add(entry)
        now = time.time_ns()
        if self._max_bytes is not None or now - entry.status.st_atime_ns > _UNCAPPED_USE_PRECISION_NS:
            entry.set_last_use(now)
        return Packed(entry.tree, blocks)

    def _warn_unwritable(self, error: OSError) -> None:
        self._warn_once.warn(
            "unwritable",
            f"Samples cannot be stored in {self.folder}: {error.strerror or error}. Those that are not there already "
            "are computed on every access.",
        )


@functools.cache
def _keep_freed_batches() -> None:
    """Allocate and free one large block, which is never touched and so uses no memory.

    From then on, glibc keeps up to twice that much freed memory. Otherwise it returns each batch's memory to the
    kernel, and faulting the pages in again takes longer than reading the next batch.
    """
    np.empty(_LARGE_BLOCK_BYTES, np.uint8)


class RamStore:
    """Keeps samples in memory. They are copied on the way in and out, so that editing one cannot change what is kept.

    Args:
        warn_once: Gives the warning about a sample that cannot be copied.
    """

    folder = None
    read_path = Choice("ram", "RamDataset keeps its samples in memory")

    def __init__(self, warn_once: WarnOnce) -> None:
        self._warn_once = warn_once
        self._entries: dict[str, Packed] = {}

    def holds(self, key: str) -> bool:
        """Return whether a sample is kept under `key`."""
        return key in self._entries

    def load(self, keys: Sequence[Key | None]) -> list[Packed | None]:
        """Return a copy of the sample for each of the `keys`, or None where there is none."""
        return [_copy(self._entries[key.name]) if key and key.name in self._entries else None for key in keys]

    def save(self, key: str, packed: Packed) -> None:
        """Keep a copy of the `packed` sample under `key`, or warn if it cannot be copied."""
        try:
            self._entries[key] = _copy(packed)
        except (TypeError, RuntimeError) as error:
            self._warn_once.warn("unstorable", f"A sample cannot be copied, so it is computed on every access: {error}")

    def discard(self, key: str) -> None:
        """Forget the sample under `key`, if there is one."""
        self._entries.pop(key, None)

    def trim(self) -> None:
        """Do nothing, since this store has no limit on its size."""

    def report_damage(self, key: str, error: Exception) -> None:
        """Warn that the sample under `key` will be computed again because of `error`."""
        self._warn_once.warn("damaged", f"The sample {key} is being computed again, because {error}.")


def _copy(packed: Packed) -> Packed:
    blocks = {name: copy.copy(block) for name, block in packed.blocks.items()}
    return Packed(packed.tree, blocks, leftovers=copy.deepcopy(packed.leftovers))


Store = DiskStore | RamStore
