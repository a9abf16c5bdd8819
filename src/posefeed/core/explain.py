"""Telling a user's mistake from a bug, and ending a command with that mistake in the user's terms."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from hydra.errors import HydraException, MissingConfigException
from omegaconf.errors import GrammarParseError, InterpolationResolutionError, OmegaConfBaseException

from posefeed.core.console import console
from posefeed.core.extras import install_command
from posefeed.errors import PosefeedError, describe


def explain(error: Exception) -> str | None:
    """Return a message for `error`, or None if it is a bug or the user has asked for tracebacks."""
    if os.environ.get("POSEFEED_TRACEBACK") == "1":
        return None
    if type(error).__name__ == "OutOfMemoryError":  # It is matched by name, so as not to import torch.
        return "The GPU is out of memory. Lower the batch size (loader.batch_size, or batch_size) or image_side."
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, option = error.missing_cfg_file.rpartition("/")
        if group.startswith("hydra/") and option.startswith(("joblib", "submitit", "optuna")):
            return f"{group}={option} needs a Hydra plugin. {install_command('sweeps')}"
        return f"{group}={option} is not an option. Choose from {', '.join(error.options)}."
    if isinstance(error, InterpolationResolutionError | GrammarParseError):
        key, cause = error.full_key or "A value", str(error).partition("\n")[0]
        return f"{key}: {cause}. Hydra takes ${{...}} for another key's value. For the text itself, write \\${{...}}."
    if isinstance(error, HydraException) and error.__cause__:
        return f"{str(error).strip()} {str(error.__cause__).partition(chr(10))[0]}".strip()
    known = isinstance(error, PosefeedError | OSError | HydraException | OmegaConfBaseException)
    return describe(error) if known else None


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
