"""Collecting what is wrong with a project, so that the user hears of all of it at once."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from posefeed.errors import InputError, PosefeedError

log = logging.getLogger(__name__)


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

        Args:
            limit: How many problems of each kind are spelled out. None spells out all.
            advice: A last line for the error's message.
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
