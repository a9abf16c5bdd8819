"""What long jobs show on standard error while they run, and what happens to output that nobody reads."""

import errno
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from datetime import timedelta
from pathlib import Path
from typing import Any, Self, TextIO

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

log = logging.getLogger(__name__)
console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)

_SECONDS_BETWEEN_LINES = 15


@contextmanager
def unread_output_dropped() -> Iterator[None]:
    """Within the block, a reader that leaves early, as `head` does, neither stops the work nor causes an error."""
    if sys.stdout is None or sys.stderr is None:  # The process was started without them.
        yield
        return
    output = _Output(sys.stdout)
    with redirect_stdout(output), redirect_stderr(_Output(sys.stderr)):
        try:
            yield
        finally:
            output.flush()


class _Output:
    """A standard `stream`, which escapes letters that it cannot encode, and leads nowhere once its pipe is broken."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._unless_broken():
            try:
                self._stream.write(text)
            except UnicodeEncodeError:  # Windows gives a file or a pipe a code page, which lacks most letters.
                encoding = self._stream.encoding
                self._stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        return len(text)

    def flush(self) -> None:
        with self._unless_broken():
            self._stream.flush()

    @contextmanager
    def _unless_broken(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EINVAL):  # The second is a broken pipe on Windows.
                raise
            with Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


class ConsoleHandler(logging.Handler):
    """Prints log records above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        """Print `record`, in yellow if it is a warning."""
        if record.levelno >= logging.WARNING:
            console.print(f"Warning: {record.getMessage()}", style="yellow")
        else:
            console.print(record.getMessage())


class ProgressBar:
    """A bar with the rate and the time left on a terminal, and a line now and then where output goes to a file.

    `unit` is a plural such as "frames". Those that an earlier command had `done` do not count towards the rate.
    """

    def __init__(self, title: str, total: int, unit: str, *, done: int = 0) -> None:
        self.note = ""
        self._title, self._total, self._unit = title, total, unit
        self._done = self._done_at_start = done
        self._started = self._last_line = time.monotonic()
        columns = TextColumn("{task.description}", markup=False), BarColumn(24), TextColumn("{task.fields[status]}")
        self._bar = Progress(*columns, console=console, disable=not console.is_terminal, refresh_per_second=2)
        self._task = self._bar.add_task(title, total=total, completed=done, status="")

    def __enter__(self) -> Self:
        if console.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if console.is_terminal:
            self._bar.stop()

    def advance(self, steps: int = 1) -> None:
        """Count `steps` more units as done."""
        self._done += steps
        now = time.monotonic()
        rate = (self._done - self._done_at_start) / max(now - self._started, 1e-6)
        left = timedelta(seconds=round((self._total - self._done) / rate)) if rate else "?"
        status = f"{self._done:,}/{self._total:,}, {rate:,.1f} {self._unit}/s, {left} left{self.note}"
        self._bar.update(self._task, completed=self._done, status=status)
        if not console.is_terminal and (now - self._last_line > _SECONDS_BETWEEN_LINES or self._done == self._total):
            log.info("%s: %s", self._title, status)
            self._last_line = now
