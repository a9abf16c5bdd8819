"""Starting the ranks of one job on this machine.

Lightning would run the command line again for each, which in a sweep is the whole sweep. These get the job's own
config instead, and the job's process only watches them, so it is left fit to run the next job.
"""

import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from posefeed.cli.failures import explain
from posefeed.core.cpus import available_cpus, thread_limits
from posefeed.core.files import read_record, write_json
from posefeed.core.process import set_up_process
from posefeed.core.signals import DeferredSignals
from posefeed.errors import PosefeedError

T = TypeVar("T")


def run_ranks(count: int, function: Callable[..., T], *arguments: Any) -> T:
    """Call a module-level function in `count` processes, and return the first's result, which must be JSON.

    Signals are passed on to them. If one fails, the others are ended and its error is raised here.
    """
    ranks: list[subprocess.Popen[bytes]] = []

    def pass_on(number: int) -> None:
        for rank in ranks:
            rank.send_signal(number)

    with DeferredSignals(pass_on) as signals:
        while True:
            with tempfile.TemporaryDirectory(prefix="posefeed-") as folder:
                try:
                    _start(ranks, count, pickle.dumps(sys.path) + pickle.dumps((function, arguments, Path(folder))))
                    status = _wait(ranks, signals)
                finally:
                    _end(ranks)
                result, failure = (read_record(Path(folder, name)) for name in ("result", "failure"))
            if status == 0:
                return result["value"]
            if signals.caught:
                signals.deliver(signals.caught)  # If that returns the job is to go on, and the ranks resume.
            elif "traceback" in failure:
                raise RuntimeError(f"Rank {failure['rank']} failed:\n{failure['traceback']}")
            else:
                death = f"A rank ended with status {status}. If it ran out of memory, lower loader.batch_size."
                raise PosefeedError(failure.get("message", death))


def _start(ranks: list[subprocess.Popen[bytes]], count: int, work: bytes) -> None:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1]), "WORLD_SIZE": str(count)}
    shared = {
        "TORCH_CPP_LOG_LEVEL": "ERROR",
        **os.environ,
        **meeting,
        **thread_limits(max(1, available_cpus() // count)),
    }
    for number in map(str, range(count)):
        rank = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            env=shared | {"RANK": number, "LOCAL_RANK": number},
            start_new_session=True,  # Or a Ctrl-C would reach it twice.
        )
        ranks.append(rank)
        assert rank.stdin is not None
        rank.stdin.write(work)
        rank.stdin.flush()


def _wait(ranks: list[subprocess.Popen[bytes]], signals: DeferredSignals) -> int:
    """The status of the first to fail, or 0. After a signal the first rank is given time to close its logger."""
    while True:
        statuses = [rank.poll() for rank in ranks]
        failed = next(filter(None, statuses), 0)
        if None not in statuses or (failed and (statuses[0] is not None or not signals.caught)):
            return failed
        time.sleep(0.05)


def _end(ranks: list[subprocess.Popen[bytes]]) -> None:
    while ranks:
        with ranks.pop() as rank:
            with suppress(subprocess.TimeoutExpired):
                rank.wait(timeout=2)  # One that has lost its peer fails by itself, and closes its logger.
            rank.kill()


def _serve() -> None:
    def end_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(1)

    set_up_process()
    sys.path[:] = pickle.load(sys.stdin.buffer)
    function, arguments, folder = pickle.load(sys.stdin.buffer)
    threading.Thread(target=end_with_parent, daemon=True).start()
    try:
        value = function(*arguments)
    except Exception as error:
        message = explain(error)
        failure = {"message": message} if message else {"rank": os.environ["RANK"], "traceback": traceback.format_exc()}
        with suppress(FileExistsError):  # The first failure is the cause of the rest.
            (folder / "failed").touch(exist_ok=False)
            write_json(folder / "failure", failure)
        raise SystemExit(1) from None
    if os.environ["RANK"] == "0":
        write_json(folder / "result", {"value": value})


if __name__ == "__main__":
    signal.signal(
        signal.SIGINT, signal.SIG_DFL
    )  # Before training there is nothing to save, and no need of a traceback.
    _serve()
