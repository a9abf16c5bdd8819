"""Stopping a joblib sweep so that its jobs save first. joblib would kill its workers, or leave them running."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

_ENDING = (signal.SIGINT, signal.SIGTERM)


@dataclass(frozen=True)
class Workers:
    """Each worker keeps a file in `folder`, named after its process, for as long as it has a job."""

    folder: Path
    parent: int

    @contextmanager
    def stopped_by_signals(self) -> Iterator[None]:
        """In the parent."""
        before = {number: signal.signal(number, self._stop) for number in _ENDING}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Around a job. A worker has to outlive a signal, since joblib kills all of them when one dies."""
        if os.getpid() == self.parent:  # With n_jobs=1 there are no workers.
            yield
            return
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, _exit)
        mark = self.folder / f"{os.getpid()}.busy"
        try:
            mark.touch()
            if (self.folder / "stop").exists():
                _exit(signal.SIGTERM)
            yield
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            mark.unlink(missing_ok=True)

    def _stop(self, number: int, _: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A second Ctrl-C does not wait.
        with suppress(OSError):
            (self.folder / "stop").touch()
        self._signal_all(signal.SIGTERM)
        while self._signal_all(0):
            time.sleep(0.05)
        _exit(number)

    def _signal_all(self, number: int) -> int:
        """Returns how many are alive and busy."""
        reached = 0
        for mark in self.folder.glob("*.busy"):
            with suppress(ProcessLookupError):
                os.kill(int(mark.stem), number)
                reached += 1
        return reached


def _exit(number: int, _: object = None) -> NoReturn:
    raise SystemExit(128 + number)
