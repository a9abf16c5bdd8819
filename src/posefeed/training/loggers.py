"""Loggers that want more than Lightning tells them: the config, the final results, and how the run ended."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Protocol, runtime_checkable


@runtime_checkable
class RunLogger(Protocol):
    """A Lightning logger with three more methods, which the first rank calls."""

    def open(self, config: dict[str, Any]) -> None:
        """Begin or continue the run that has this `config`, as plain values."""

    def log_results(self, metrics: dict[str, Any], pictures: list[Path]) -> None:
        """Take the `metrics` of `metrics.json`, and the `pictures` of predictions against labels."""

    def close(self, *, failed: bool) -> None:
        """End the run. It has `failed` if it ends in an error or a signal."""


@contextmanager
def opened(loggers: Iterable[object], config: dict[str, Any]) -> Iterator[list[RunLogger]]:
    """Open those of the `loggers` that are a `RunLogger` with the run's `config`, and close them after the block."""
    own, failed = [logger for logger in loggers if isinstance(logger, RunLogger)], True

    def close(logger: RunLogger) -> None:
        logger.close(failed=failed)

    with ExitStack() as stack:
        for logger in own:
            stack.callback(close, logger)
            logger.open(config)
        yield own
        failed = False
