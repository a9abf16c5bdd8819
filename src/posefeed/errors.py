"""Errors that the user can mend. The commands print these without a traceback."""

import errno
from collections.abc import Collection, Iterable


class PosefeedError(Exception):
    """Base of the errors whose message names the file or key, the cause and the remedy."""


class InputError(PosefeedError, ValueError):
    """A file's contents or an argument's value cannot be used."""


class MissingFileError(PosefeedError, FileNotFoundError):
    """A path does not lead to the file or folder that it should."""


class UnavailableError(PosefeedError, RuntimeError):
    """A device, library or fast path that was asked for by name does not work here."""


def describe(error: Exception) -> str:
    """An error's message; for one of the system's, with the file and a remedy."""
    if not (isinstance(error, OSError) and error.strerror):
        return str(error).strip()
    if is_out_of_space(error):
        return (
            f"{error.filename or 'A file'} cannot be written: {error.strerror}. What was saved before is intact. "
            "Make room, and then continue."
        )
    return f"{error.filename or 'A file'} cannot be used: {error.strerror}. Mend that, or choose another path."


def is_out_of_space(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def check_choice(name: str, value: object, allowed: Collection[object]) -> None:
    if value not in list(allowed):
        raise InputError(f"{name} is {value!r}, but must be one of {', '.join(map(repr, allowed))}.")


def some_of(items: Iterable[object], limit: int = 5) -> str:
    """A list for a message: the first few items, and how many more there are."""
    texts = [str(item) for item in items]
    return ", ".join(texts[:limit]) + (f" and {len(texts) - limit} more" if len(texts) > limit else "")
