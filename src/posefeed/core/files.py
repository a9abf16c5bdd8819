"""Writing files so that none is ever seen half written or written by two at once, and where cached ones go."""

import errno
import glob
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs
import xxhash

from posefeed.errors import InputError, MissingFileError

StrPath = str | os.PathLike[str]
PARTIAL_SUFFIX = ".partial"
_SAMPLES, _SAMPLE_BYTES = 16, 1 << 16


@contextmanager
def atomic_path(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and rename it to `path` if the block succeeds.

    `durable` flushes to the disk first, so that the file survives a power cut. What can be rebuilt need not.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name[:48]}.{uuid.uuid4().hex[:12]}{PARTIAL_SUFFIX}")
    try:
        yield partial
        if durable:
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.filename is None or str(error.filename) == str(partial):
            error.filename = str(path)
        raise
    finally:
        with suppress(OSError):
            partial.unlink()


def remove_partials(path: Path) -> None:
    """Remove what `atomic_path(path)` left in processes that were killed. No other may be writing `path`."""
    for partial in path.parent.glob(f".{glob.escape(path.name[:48])}.{'?' * 12}{PARTIAL_SUFFIX}"):
        if len(path.name) < 48:  # A longer name's may be another file's.
            partial.unlink(missing_ok=True)


@contextmanager
def file_lock(lock: Path, what: object) -> Iterator[None]:
    """Refuse if another process is in this block. The kernel drops the claim of one that is killed."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    with lock.open("ab") as file:
        if not _lock(file.fileno(), lock):
            raise InputError(f"Another process is writing {what}. Wait for it to end, or choose another folder.")
        try:
            yield
        finally:
            with suppress(OSError):
                lock.unlink()


def _lock(descriptor: int, path: Path) -> bool:
    """Where the system or the file system has no locks, work goes on without one."""
    try:
        os.lockf(descriptor, os.F_TLOCK, 0)
        return os.path.samestat(os.fstat(descriptor), path.stat())  # Its last holder may just have removed it.
    except AttributeError:
        return True
    except OSError as error:
        return error.errno not in (errno.EACCES, errno.EAGAIN, errno.ENOENT)


def read_record(path: Path) -> dict[str, Any]:
    """A record that `write_json` wrote; empty if it is missing or is something else."""
    try:
        record = json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return {}
    return record if isinstance(record, dict) else {}


def write_json(path: Path, value: object) -> None:
    """A path that is not UTF-8 is written in escapes, which read back as the same path."""
    with atomic_path(path) as partial:
        partial.write_text(
            json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8", errors="backslashreplace"
        )


def existing_file(path: StrPath, what: str) -> Path:
    """`path`, if it is a regular file. `what` says in the error what it was meant to be."""
    path = Path(path)
    if not path.is_file():
        raise MissingFileError(f"The {what} {path} {'is not a file' if path.exists() else 'does not exist'}.")
    return path


def expand_home(path: Path) -> Path:
    """`Path.expanduser`, except that a `~name` that is nobody's home stays as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def fingerprint(path: Path) -> str:
    """Text that changes when the file is edited or replaced."""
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
    return xxhash.xxh3_128_hexdigest(path.read_bytes())


def user_cache_dir() -> Path:
    """`$POSEFEED_CACHE_DIR`, or else posefeed's folder in the platform's cache directory."""
    return Path(os.environ.get("POSEFEED_CACHE_DIR") or platformdirs.user_cache_dir("posefeed"))
