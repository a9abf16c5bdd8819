"""Putting off the signals that end a job, until its work has been saved."""

import os
import signal
import threading
from collections.abc import Callable
from typing import Self

# Schedulers warn with SIGUSR1 or SIGUSR2; submitit requeues its job on the latter.
_ENDING = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)]


class DeferredSignals:
    """Within the block, such a signal only sets `caught` and calls `on_signal`. A second Ctrl-C is not put off."""

    def __init__(self, on_signal: Callable[[int], None] = lambda _: None) -> None:
        self.caught = 0
        self._on_signal = on_signal
        is_main = threading.current_thread() is threading.main_thread()  # No other may set a handler.
        self._before = {number: signal.getsignal(number) for number in _ENDING if is_main}

    def __enter__(self) -> Self:
        for number in self._before:
            signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def deliver(self, number: int) -> None:
        """Call the earlier handler, and exit. Only if that one passes over SIGTERM, as submitit's does, return."""
        self.caught, handler = 0, self._before.get(number)
        if callable(handler) and number != signal.SIGINT:
            handler(number, None)
            if number == signal.SIGTERM:
                return
        raise SystemExit(128 + number)

    def _note(self, number: int, _: object) -> None:
        if number == self.caught == signal.SIGINT:
            raise SystemExit(128 + number)
        self.caught = number
        self._on_signal(number)


def leave_signals_to_parent(_: int) -> None:
    """For a DataLoader's worker. Terminals and schedulers signal it too, but its parent needs it until it has saved."""

    def end_when_told() -> None:
        while signal.sigwaitinfo(_ENDING).si_pid != os.getppid():
            pass
        os._exit(0)

    if hasattr(signal, "sigwaitinfo"):
        signal.pthread_sigmask(signal.SIG_BLOCK, _ENDING)
        threading.Thread(target=end_when_told, daemon=True).start()
