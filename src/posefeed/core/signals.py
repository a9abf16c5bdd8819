"""Putting off the signals that end a job, until its work has been saved."""

import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import Self

# Schedulers warn with SIGUSR1 or SIGUSR2; submitit requeues its job on the latter. SIGBREAK is Windows's Ctrl-Break.
_NAMES = "SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGBREAK"
_ENDING = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
# On Windows, `os.kill` ends a process on the spot, and the console itself gives Ctrl-C to all of a command's processes.
CAN_SEND_SIGNALS = sys.platform != "win32"


class Stopped(SystemExit):
    """Ends a job because of the signal `number`, with the status that a shell expects."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.number = number


class DeferredSignals:
    """Within the block, a signal that would end the job only sets `caught`. A second Ctrl-C ends it at once.

    `on_signal` is called with the number of each signal that is caught.
    """

    def __init__(self, on_signal: Callable[[int], None] = lambda _: None) -> None:
        self.caught = 0
        self._on_signal = on_signal
        is_main = threading.current_thread() is threading.main_thread()  # Only the main thread may set handlers.
        self._before = {number: signal.getsignal(number) for number in _ENDING if is_main}

    def __enter__(self) -> Self:
        for number in self._before:
            signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def deliver(self, number: int) -> None:
        """Call the previous handler of the signal `number`, and then raise `Stopped`.

        If that handler returns from SIGTERM, as submitit's does, carry on instead.
        """
        self.caught, handler = 0, self._before.get(number)
        if callable(handler) and number != signal.SIGINT:
            handler(number, None)
            if number == signal.SIGTERM:
                return
        raise Stopped(number)

    def _note(self, number: int, _: object) -> None:
        if number == self.caught == signal.SIGINT:
            raise Stopped(number)
        self.caught = number
        self._on_signal(number)


def leave_signals_to_parent(_: int) -> None:
    """Make a DataLoader's worker ignore ending signals, unless its parent sent them.

    Terminals and schedulers signal the workers too, but the parent needs them until it has saved.
    """

    def end_when_told() -> None:
        while signal.sigwaitinfo(_ENDING).si_pid != os.getppid():
            pass
        os._exit(0)

    if hasattr(signal, "sigwaitinfo"):
        signal.pthread_sigmask(signal.SIG_BLOCK, _ENDING)
        threading.Thread(target=end_when_told, daemon=True).start()
    else:  # The sender is unknown here, and a parent ends its workers with SIGTERM.
        for number in set(_ENDING) - {signal.SIGTERM}:
            signal.signal(number, signal.SIG_IGN)
