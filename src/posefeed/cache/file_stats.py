"""Finding the files that an item names, with the size and modification time of each."""

# This module avoids pathlib, which takes several times as long as the system calls, because it runs on every read.
# ruff: noqa: PTH111, PTH116, PTH118

import os
import stat
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from posefeed.cache.warn_once import WarnOnce

# A file's label, size in bytes and modification time in nanoseconds. The label is empty if the item's own text says
# which file is meant. Otherwise it is the real path, or the part of the name that the item does not give.
FileStat = tuple[str, int, int]

MAX_FOLDER_FILES = 20_000
_MAX_PATH_LENGTH = 4096
# These formats keep a volume in two files, so naming one brings the other into the key.
_DATA_SUFFIXES = {".hdr": (".img",), ".img": (".hdr",), ".mhd": (".raw", ".zraw"), ".nhdr": (".raw", ".raw.gz")}
_SPLIT_FORMATS = tuple(_DATA_SUFFIXES)
_NO_NAME = "./~\\ " if os.name == "nt" else "./~"  # Windows drops the spaces at the end of a name.


class FileStats:
    """Collects the sizes and modification times of the files that items name.

    Args:
        cache_dir: A folder to leave out, in case an item names one that holds the cache.
        warn_once: Gives the warning about a folder with too many files.
    """

    def __init__(self, cache_dir: Path | None, warn_once: WarnOnce) -> None:
        self._cache_dir, self._warn_once = cache_dir, warn_once
        self._too_large: set[str] = set()

    def collect(self, texts: Iterable[str], roots: Sequence[str]) -> list[FileStat]:
        """Return a `FileStat` for each file that the texts name, and for each file under a folder that they name.

        Args:
            texts: The strings in an item. Those that lead to no file are ignored.
            roots: Folders in which a relative name is looked for, besides the working directory.
        """
        found: list[FileStat] = []
        for text in filter(may_be_path, texts):
            if text.startswith("/"):
                self._add(text, False, found)
                continue
            self._add(os.path.expanduser(text), True, found)
            for root in roots:
                self._add(os.path.join(root, text), True, found)
        return found

    def _add(self, path: str, is_ambiguous: bool, found: list[FileStat]) -> None:
        try:
            status = os.lstat(path)
            if stat.S_ISLNK(status.st_mode):
                status, is_ambiguous = os.stat(path), True
        except (OSError, ValueError):
            return
        label = os.path.realpath(path) if is_ambiguous else ""
        if stat.S_ISDIR(status.st_mode):
            found += [(label, 0, 0), *self._files_under(path)]
            return
        found.append((label, status.st_size, status.st_mtime_ns))
        if path.endswith(_SPLIT_FORMATS):
            for suffix in _DATA_SUFFIXES[Path(path).suffix or Path(path).name]:
                with suppress(OSError):
                    status = Path(path).with_suffix(suffix).stat()
                    found.append((suffix, status.st_size, status.st_mtime_ns))

    def _files_under(self, folder: str) -> list[FileStat]:
        if folder in self._too_large:
            return []
        found: list[FileStat] = []
        for parent, folders, names in os.walk(folder, followlinks=True):
            if self._cache_dir and os.path.realpath(parent) == str(self._cache_dir):
                folders.clear()
                continue
            if len(found) + len(names) > MAX_FOLDER_FILES:
                self._too_large.add(folder)
                self._warn_once.warn(
                    "large folder",
                    f"An item names the folder {folder}, which holds over {MAX_FOLDER_FILES:,} files: too many to "
                    "check on every read. Edits are noticed only in the files that the items name one by one.",
                )
                return []
            for name in names:
                with suppress(OSError):
                    status = os.stat(path := os.path.join(parent, name))
                    found.append((path.removeprefix(folder), status.st_size, status.st_mtime_ns))
        return sorted(found)


def may_be_path(text: str) -> bool:
    """Return whether `text` is worth looking up as a path. A lone "." or "/" is usually only a separator."""
    return len(text) < _MAX_PATH_LENGTH and bool(text.strip(_NO_NAME))


def outwait_clock_tick(file_stats: Iterable[FileStat]) -> None:
    """Wait until no file in `file_stats` was written in the current tick of the file system's clock.

    An edit within that same tick would leave the modification time as it is, and so would go unseen.
    """
    for _, _, modified in file_stats:
        tick = 2.0 if modified % 10**9 == 0 else 0.02
        if 0 <= (age := (time.time_ns() - modified) / 1e9) < tick:
            time.sleep(tick - age)
