"""Collecting what is wrong with a project, so that the user hears of all of it at once."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from posefeed.errors import InputError, PosefeedError

log = logging.getLogger(__name__)


@dataclass
class Problems:
    """Each entry is a sentence that begins with the file and row."""

    errors: list[str] = field(default_factory=list)
    unpaired: list[str] = field(default_factory=list)  # An image without labels, or labels without their image.
    warnings: list[str] = field(default_factory=list)

    @contextmanager
    def caught(self, where: str | None = None) -> Iterator[None]:
        """Note an error in the block and carry on after it."""
        try:
            yield
        except PosefeedError as error:
            self.errors.append(f"{where}: {error}" if where else str(error))

    def report_and_raise(self, *, limit: int | None = 10, advice: str = "") -> None:
        """Log the warnings, then raise if there are errors. Only the first `limit` of each are spelled out."""
        for line in _first(self.unpaired, limit) + _first(self.warnings, limit):
            log.warning("%s", line)
        if self.errors:
            count = [f"{len(self.errors)} problems:"] if len(self.errors) > 1 else []
            raise InputError("\n".join([*count, *_first(self.errors, limit), advice]).strip())

    settle = report_and_raise  # Its name in 0.1.0.


def _first(lines: list[str], limit: int | None) -> list[str]:
    if limit is None or len(lines) <= limit:
        return lines
    return [*lines[:limit], f"... and {len(lines) - limit} more; `posefeed check` lists them all."]
