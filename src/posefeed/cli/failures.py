"""Ending a command with a short message and an exit status."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from posefeed.core.console import console
from posefeed.core.explain import explain


@contextmanager
def plain_errors() -> Iterator[None]:
    """Within the block, a user's mistake or Ctrl-C ends the process with a message and no traceback."""
    try:
        yield
    except Exception as error:
        if message := explain(error):
            fail(message)
        raise
    except KeyboardInterrupt:
        fail("Interrupted.", status=130)


def print_error(message: str) -> None:
    """Print `message` as an error, on standard error."""
    console.print(f"Error: {message}", style="red")


def fail(message: str, status: int = 1) -> NoReturn:
    """Print `message` and exit with `status`."""
    print_error(message)
    raise SystemExit(status)
