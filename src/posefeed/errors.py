"""Errors that the user can mend. The commands print these without a traceback."""

import errno
from collections.abc import Collection, Iterable, Sequence
from typing import Any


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
    return f"{error.filename or 'A file'} cannot be used: {error.strerror}. Mend that, or choose another path."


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
