"""A file for libraries in C that cannot cope with a write that fails. HDF5, for one, crashes the process."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from posefeed.core.files import atomic_path


class GuardedFile(io.FileIO):
    """A file that hides the first error of its writes from the library, and drops every write after it."""

    _error: OSError | None = None

    def write(self, data: Any) -> int:
        """Write all the `data`, or seem to."""
        rest = whole = memoryview(data).cast("B")
        with self._hiding_errors():
            while rest and not self._error:
                rest = rest[super().write(rest) :]
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        """Give the file this `size`, or seem to."""
        with self._hiding_errors():
            super().truncate(size)
        return self.tell() if size is None else size

    def check(self) -> None:
        """Raise the error that was hidden, if there is one."""
        if self._error:
            raise self._error

    @contextmanager
    def _hiding_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._error = self._error or OSError(error.errno, error.strerror)


@contextmanager
def guarded_file(path: Path) -> Iterator[GuardedFile]:
    """Yield an open file, which becomes `path` if the block succeeds. A full disk raises `OSError` when it ends."""
    with atomic_path(path) as partial, GuardedFile(partial, "w+") as file:
        try:
            yield file
        finally:
            file.check()  # It is also the cause of whatever the library has raised since.
