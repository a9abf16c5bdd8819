"""Finding the files that an item names, with the size and modification time of each."""

# pathlib takes several times as long as the system calls, and this runs on every read.
# ruff: noqa: PTH111, PTH116, PTH118

import os
import stat
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from posefeed.cache.warn_once import WarnOnce

Stamp = tuple[str, int, int]  # What tells the file from others beyond its name in the item; size; time in ns.

MAX_FOLDER_FILES = 20_000
_MAX_PATH_LENGTH = 4096
# Formats that keep their voxels beside the file that is named.
_COMPANIONS = {".hdr": (".img",), ".img": (".hdr",), ".mhd": (".raw", ".zraw"), ".nhdr": (".raw", ".raw.gz")}
_HAS_COMPANION = tuple(_COMPANIONS)


class FileStats:
    def __init__(self, cache_dir: Path | None, notices: WarnOnce) -> None:
        self._cache_dir, self._notices = cache_dir, notices
        self._too_large: set[str] = set()

    def stamps(self, texts: Iterable[str], roots: Sequence[str]) -> list[Stamp]:
        """Stamps for the texts that lead to a file or folder, from the working directory or from one of `roots`."""
        found: list[Stamp] = []
        for text in filter(may_be_path, texts):
            if text.startswith("/"):
                self._stamp(text, False, found)
                continue
            self._stamp(os.path.expanduser(text), True, found)
            for root in roots:
                self._stamp(os.path.join(root, text), True, found)
        return found

    def _stamp(self, path: str, is_ambiguous: bool, found: list[Stamp]) -> None:
        try:
            status = os.lstat(path)
            if stat.S_ISLNK(status.st_mode):
                status, is_ambiguous = os.stat(path), True
        except (OSError, ValueError):
            return
        label = os.path.realpath(path) if is_ambiguous else ""
        if stat.S_ISDIR(status.st_mode):
            found += [(label, 0, 0), *self._folder_stamps(path)]
            return
        found.append((label, status.st_size, status.st_mtime_ns))
        if path.endswith(_HAS_COMPANION):
            for suffix in _COMPANIONS[Path(path).suffix or Path(path).name]:
                with suppress(OSError):
                    status = Path(path).with_suffix(suffix).stat()
                    found.append((suffix, status.st_size, status.st_mtime_ns))

    def _folder_stamps(self, folder: str) -> list[Stamp]:
        if folder in self._too_large:
            return []
        found: list[Stamp] = []
        for parent, folders, names in os.walk(folder, followlinks=True):
            if self._cache_dir and os.path.realpath(parent) == str(self._cache_dir):
                folders.clear()
                continue
            if len(found) + len(names) > MAX_FOLDER_FILES:
                self._too_large.add(folder)
                self._notices.warn(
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
    """A lone "." or "/" is far more often a separator or a missing value than a folder that a transform reads."""
    return len(text) < _MAX_PATH_LENGTH and bool(text.strip("./~"))


def outwait_clock_tick(stamps: Iterable[Stamp]) -> None:
    """File times move in ticks. Wait out the tick of a file just written, so that a later edit changes its stamp."""
    for _, _, modified in stamps:
        tick = 2.0 if modified % 10**9 == 0 else 0.02
        if 0 <= (age := (time.time_ns() - modified) / 1e9) < tick:
            time.sleep(tick - age)
