"""Writing files so that none is seen half written or is written by two processes, and telling files apart."""

import errno
import glob
import json
import os
import re
import sys
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs
import xxhash
from filelock import FileLock, Timeout

from posefeed.errors import InputError, MissingFileError

StrPath = str | os.PathLike[str]
PARTIAL_SUFFIX = ".partial"
HIDDEN_FOLDER = ".posefeed"  # In a folder of results, it holds the lock files and other bookkeeping.
_SAMPLES, _SAMPLE_BYTES = 16, 1 << 16
# Jupyter's `.ipynb_checkpoints` and macOS's `._` files, the folder that macOS adds to a ZIP, and Synology's thumbnails.
_HIDDEN = (".", "__MACOSX", "@eaDir")
_NOT_A_NAME_ON_WINDOWS = re.compile(r'[<>:"|?*\x00-\x1f]|[. ]$|^(con|prn|aux|nul|com[1-9]|lpt[1-9]) *(\.|$)', re.I)
_SECONDS_FOR_OTHERS_TO_CLOSE = 5


def move(source: Path, target: Path) -> None:
    """Rename the file `source` to `target`, and replace what is there.

    Windows refuses while either is open, as it is for a moment in a virus scanner or in another job, so this waits.
    """
    deadline = time.monotonic() + _SECONDS_FOR_OTHERS_TO_CLOSE
    while True:
        try:
            source.replace(target)
            return
        except PermissionError as error:
            if sys.platform != "win32" or target.is_dir() or time.monotonic() > deadline:
                error.filename = str(target if target.exists() else source)
                raise
        time.sleep(0.05)


def check_can_be_moved(paths: Iterable[Path]) -> None:
    """Raise as `move` would if one of these files is open elsewhere. Files that belong together then all stay."""
    for path in filter(Path.is_file, paths) if sys.platform == "win32" else ():
        move(path, path)


@contextmanager
def atomic_path(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and rename it to `path` if the block succeeds.

    Args:
        path: The final name. Close the temporary file before the block ends, because Windows renames no open file.
        durable: Flush to the disk first, so that the file survives a power cut. A cache need not.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name[:48]}.{uuid.uuid4().hex[:12]}{PARTIAL_SUFFIX}")
    try:
        yield partial
        if durable:
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        move(partial, path)
    except OSError as error:
        if error.filename is None or str(error.filename) == str(partial):
            error.filename = str(path)
        raise
    finally:
        with suppress(OSError):
            partial.unlink()


def remove_partials(path: Path) -> None:
    """Remove the temporary files that killed processes left for `path`. Nobody else may be writing it."""
    for partial in path.parent.glob(f".{glob.escape(path.name[:48])}.{'?' * 12}{PARTIAL_SUFFIX}"):
        if len(path.name) < 48:  # A longer name's may be another file's.
            partial.unlink(missing_ok=True)


@contextmanager
def file_lock(lock: Path, what: object) -> Iterator[None]:
    """Hold the file `lock` for the block, or refuse if another process does. `what` is what it guards, for the message.

    A process that is killed loses its locks. Where the file system has none, work goes on without one.
    """
    held = FileLock(lock, timeout=0)
    try:
        held.acquire()
    except Timeout:
        raise InputError(f"Another process is writing {what}. Wait for it to end, or choose another folder.") from None
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
            raise
    try:
        yield
    finally:
        held.release()


def read_record(path: Path) -> dict[str, Any]:
    """Return the JSON object in the file at `path`, or an empty one if the file is missing or holds something else."""
    try:
        record = json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return {}
    return record if isinstance(record, dict) else {}


def write_json(path: Path, value: object, *, durable: bool = True) -> None:
    """Write `value` to `path`. `durable` is as in `atomic_path`. A file name that is not UTF-8 reads back the same."""
    with atomic_path(path, durable=durable) as partial:
        partial.write_text(
            json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8", errors="backslashreplace"
        )


def existing_file(path: StrPath, what: str) -> Path:
    """Return `path` if it is a regular file, or raise an error that calls it `what`, such as "video"."""
    path = Path(path)
    if not path.is_file():
        raise MissingFileError(f"The {what} {path} {'is not a file' if path.exists() else 'does not exist'}.")
    return path


def expand_home(path: Path) -> Path:
    """Expand a leading `~` in `path`. A `~name` that is nobody's home stays as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def check_can_be_made(path: Path, key: str) -> None:
    """Raise `InputError` on Windows if it does not allow a name in `path`, which the user gave as `key`.

    It would take `nul.csv` for a device, and `a:b` for a hidden part of the file `a`.
    """
    for name in path.parts[1 if path.anchor else 0 :] if sys.platform == "win32" else ():
        if name != ".." and _NOT_A_NAME_ON_WINDOWS.search(name):
            raise InputError(
                f"{key} is {path}, but Windows does not allow the name {name!r}. A name cannot hold any of "
                '< > : " | ? *, end in a dot or a space, or be that of a device, such as CON, AUX, NUL or COM1.'
            )


def fingerprint(path: Path) -> str:
    """Return text that changes when the file at `path` is edited, replaced or moved."""
    status = path.stat()
    return f"{path.resolve()}:{status.st_size}:{status.st_mtime_ns}"


def describe_file(path: Path) -> dict[str, Any]:
    """Return the size of the file at `path`, its time, and a hash of samples of it. Moving the file keeps all three."""
    status, digest = path.stat(), xxhash.xxh3_128()
    last = max(0, status.st_size - _SAMPLE_BYTES)
    with path.open("rb") as file:
        for offset in [*(int(number * (last / (_SAMPLES - 1))) for number in range(_SAMPLES - 1)), last]:
            file.seek(offset)
            digest.update(file.read(_SAMPLE_BYTES))
    return {"bytes": status.st_size, "modified_ns": status.st_mtime_ns, "sampled_xxh3": digest.hexdigest()}


def digest_of(path: Path) -> str:
    """Return a hash of the whole file at `path`."""
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        while data := file.read(1 << 20):
            digest.update(data)
    return digest.hexdigest()


def user_cache_dir() -> Path:
    """Return `$POSEFEED_CACHE_DIR`, or else posefeed's folder in the platform's cache directory."""
    return Path(os.environ.get("POSEFEED_CACHE_DIR") or platformdirs.user_cache_dir("posefeed"))


def visible(folder: Path, pattern: str) -> list[Path]:
    """Return the sorted paths that match a glob `pattern` in `folder`, apart from hidden ones and their contents."""
    depth = len(folder.parts)
    return sorted(path for path in folder.glob(pattern) if not any(p.startswith(_HIDDEN) for p in path.parts[depth:]))


def prefixes_for(path: Path) -> list[str]:
    """Return what may go before a name to tell the absolute `path` from others: nothing, then more and more folders."""
    folders = path.parent.parts[1:]
    return ["".join(f"{name}_" for name in folders[start:]) for start in range(len(folders), -1, -1)]


def std_table(table: Path) -> Path:
    """Return where the standard deviations of the smoothed tracks in `table` are kept."""
    return table.parent / "std" / table.name
