"""Errors that the user can mend, alone or collected. The commands print these without a traceback."""

import errno
import logging
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

log = logging.getLogger(__name__)

_LONG_ON_WINDOWS = 190  # Its limit is 260 characters, and a file's temporary path is up to 70 longer than its own.


class PosefeedError(Exception):
    """Base of the errors whose message names the file or key, the cause and the remedy."""


class InputError(PosefeedError, ValueError):
    """A file's contents or an argument's value cannot be used."""


class MissingFileError(PosefeedError, FileNotFoundError):
    """A path does not lead to the file or folder that it should."""


class UnavailableError(PosefeedError, RuntimeError):
    """A device, library or fast path that was asked for by name does not work here."""


class PartialError(InputError):
    """An input broke midway, and its good rows are kept."""


class UnfinishedError(InputError):
    """Some of the inputs failed, and the others are finished.

    Attributes:
        summary: A sentence that counts them.
        causes: A message for each that failed.
        tracks: The `PoseTracks` of the others.
    """

    def __init__(self, summary: str, causes: Sequence[str] = (), tracks: Sequence[Any] = ()) -> None:
        super().__init__("\n".join([*causes, summary]))
        self.summary, self.causes, self.tracks = summary, list(causes), list(tracks)


class InterruptedJobError(PosefeedError):
    """A signal, such as a scheduler's SIGTERM, stopped a call from Python. Its work so far is saved."""


def describe(error: Exception) -> str:
    """Return the message of `error`. One from the operating system also gets its file and a remedy."""
    if not (isinstance(error, OSError) and error.strerror):
        return str(error).strip()
    if is_out_of_space(error):
        return (
            f"{error.filename or 'A file'} cannot be written: {error.strerror}. What was saved before is intact. "
            "Make room, and then continue."
        )
    return f"{error.filename or 'A file'} cannot be used: {error.strerror.rstrip('.')}. {_remedy(error)}"


def _remedy(error: OSError) -> str:
    """Windows reports a file that is open elsewhere as forbidden, and a path that is too long as missing."""
    if sys.platform == "win32" and error.filename:
        path = Path(str(error.filename))
        if isinstance(error, PermissionError) and os.path.isfile(path):  # noqa: PTH113 (it never raises)
            return "If it is open in another program, such as Excel or a video player, close it there and try again."
        if error.errno in (errno.ENOENT, errno.EINVAL) and len(str(path.absolute())) > _LONG_ON_WINDOWS:
            return "The path may be too long for Windows. Choose a shorter one, or turn on long paths in Windows."
    return "Mend that, or choose another path."


def is_out_of_space(error: Exception) -> bool:
    """Return whether `error` comes from a full disk, a quota or a limit on file size."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def check_choice(name: str, value: object, allowed: Collection[object]) -> None:
    """Raise `InputError` unless `value` is one of those `allowed`. `name` is its key or argument."""
    if value not in list(allowed):
        raise InputError(f"{name} is {value!r}, but must be one of {', '.join(map(repr, allowed))}.")


def some_of(items: Iterable[object], limit: int = 5) -> str:
    """Return the first `limit` of the `items` for a message, and how many more there are."""
    texts = [str(item) for item in items]
    return ", ".join(texts[:limit]) + (f" and {len(texts) - limit} more" if len(texts) > limit else "")


@dataclass
class Problems:
    """What is wrong with the user's files. Each entry is a sentence that begins with the file and row.

    Attributes:
        errors: Problems that stop the work.
        unpaired: Images without labels and labels without their image. The caller decides whether these are errors.
        warnings: Problems that the work can go on with.
    """

    errors: list[str] = field(default_factory=list)
    unpaired: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @contextmanager
    def caught(self, where: str | None = None) -> Iterator[None]:
        """Add an error of the block to `errors`, and carry on after the block. `where` is put before its message."""
        try:
            yield
        except PosefeedError as error:
            self.errors.append(f"{where}: {error}" if where else str(error))
        except (PermissionError, IsADirectoryError) as error:
            self.errors.append(f"{error.filename}: {error.strerror}.")

    def report_and_raise(self, *, limit: int | None = 10, advice: str = "") -> None:
        """Log the warnings, and then raise `InputError` if there are errors.

        Up to `limit` problems of each kind are spelled out, or with None all. `advice` is the error's last line.
        """
        for line in _first(self.unpaired, limit) + _first(self.warnings, limit):
            log.warning("%s", line)
        if self.errors:
            count = [f"{len(self.errors)} problems:"] if len(self.errors) > 1 else []
            raise InputError("\n".join([*count, *_first(self.errors, limit), advice]).strip())


def _first(lines: list[str], limit: int | None) -> list[str]:
    if limit is None or len(lines) <= limit:
        return lines
    return [*lines[:limit], f"... and {len(lines) - limit} more; `posefeed check` lists them all."]
