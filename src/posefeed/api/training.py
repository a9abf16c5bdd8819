"""Running train.py on a checked config, in one process or in several ranks on this machine.

Lightning would run the command line again for each rank, which in a sweep is the whole sweep. These ranks get the job's
own config instead. The job's process only watches them, so it stays fit to run the next job.
"""

import logging
import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import torch
from lightning.fabric.plugins.environments.lightning import find_free_network_port
from torch.multiprocessing.spawn import ProcessContext, ProcessExitedException, start_processes

from posefeed.api.scripts import load_script
from posefeed.builders.runs import as_begun
from posefeed.builders.schema import TrainConfig
from posefeed.builders.train_components import TrainComponents, trainer_settings
from posefeed.builders.training import Parts
from posefeed.core.devices import resolve_device
from posefeed.core.explain import explain
from posefeed.core.process import available_cpus, set_up_process, thread_limits
from posefeed.core.signals import CAN_SEND_SIGNALS, DeferredSignals
from posefeed.errors import PosefeedError
from posefeed.runs.folder import RunResult
from posefeed.training.trainer import quiet_lightning

T = TypeVar("T")


def run_training(config: TrainConfig, script: Path | None = None, sweep: Path | None = None) -> RunResult:
    """Call the script's `train`, in as many processes as the config asks for.

    Args:
        config: The checked config.
        script: A train.py, or None for posefeed's own.
        sweep: The folder of the sweep that the run is a job of, if it is one.
    """
    settings = trainer_settings(config.trainer)
    if settings.ranks().count == 1 and (processes := settings.local_processes()) > 1:
        return run_ranks(processes, train_as_rank, config, script, sweep)
    return train_as_rank(config, script, sweep)


def train_as_rank(config: TrainConfig, script: Path | None, sweep: Path | None) -> RunResult:
    """Do this process's part of the training."""
    settings = trainer_settings(config.trainer)
    ranks = settings.ranks()
    device = ranks.own(resolve_device(settings.accelerator))
    with quiet_lightning(), ranks.joined(device), ExitStack() as stack:
        if not ranks.is_first:
            logger = logging.getLogger("posefeed")
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        config = as_begun(ranks.gather(config)[0])  # Ranks that torchrun started have each made up a run_id.
        make = TrainComponents(config, device, ranks, sweep=sweep)
        return load_script("train", script).train(make.config, make)


def prepare_only(config: TrainConfig, script: Path | None = None) -> Parts:
    """Call only the `prepare` of `script` with `config`, on the CPU and without pretrained weights."""
    make = TrainComponents(config, torch.device("cpu"), trains=False)
    return load_script("train", script).prepare(make.config, make)


def run_ranks(count: int, function: Callable[..., T], *arguments: Any) -> T:
    """Call the module-level `function` with these `arguments` in `count` processes, and return the first's result.

    Signals are passed on to them. If one fails, the others are ended and its error is raised here.
    """
    ranks: list[Any] = []

    def pass_on(number: int) -> None:
        for rank in ranks if CAN_SEND_SIGNALS else ():
            with suppress(ProcessLookupError):
                os.kill(rank.pid, number)

    with DeferredSignals(pass_on) as signals, tempfile.TemporaryDirectory(prefix="posefeed-") as name:
        folder = Path(name)
        while True:
            context = _start(count, pickle.dumps((function, arguments)), folder)
            ranks[:] = context.processes
            try:
                # After a signal, the first rank gets time to close its logger.
                while not context.join(timeout=0.1, grace_period=120 if signals.caught else 2):
                    pass
                return pickle.loads((folder / "result").read_bytes())
            except ProcessExitedException as ended:
                if not signals.caught:
                    raise _failure(folder, ended) from None
            finally:
                while ranks:
                    ranks.pop().kill()
            signals.deliver(signals.caught)  # If this returns, the job is to go on, and new ranks resume it.


def _start(count: int, work: bytes, folder: Path) -> ProcessContext:
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(find_free_network_port()), "WORLD_SIZE": str(count)}
    arguments = work, meeting | thread_limits(max(1, available_cpus() // count)), folder
    # A new process would run the caller's main script again, and would not know the start method of a joblib worker.
    main, method = sys.modules["__main__"], multiprocessing.get_start_method(allow_none=True)
    sys.modules["__main__"] = ModuleType("__main__")
    multiprocessing.set_start_method("spawn", force=True)
    try:
        return start_processes(_run_rank, arguments, count, join=False, start_method="spawn")
    finally:
        sys.modules["__main__"] = main
        multiprocessing.set_start_method(method, force=True)


def _run_rank(rank: int, work: bytes, environment: dict[str, str], folder: Path) -> None:
    if hasattr(os, "setsid"):
        os.setsid()  # Otherwise a Ctrl-C would arrive twice: from the terminal, and from the parent.
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Before training begins there is nothing to save.
    os.environ.update(environment, RANK=str(rank), LOCAL_RANK=str(rank))
    torch.set_num_threads(available_cpus())
    set_up_process()
    try:
        function, arguments = pickle.loads(work)
        result = function(*arguments)
    except Exception as error:
        message = explain(error)
        failure = PosefeedError(message) if message else RuntimeError(f"Rank {rank} failed:\n{traceback.format_exc()}")
        with suppress(FileExistsError), (folder / "failure").open("xb") as file:  # The first one causes the others.
            pickle.dump(failure, file)
        raise SystemExit(1) from None
    if rank == 0:
        (folder / "result").write_bytes(pickle.dumps(result))


def _failure(folder: Path, ended: ProcessExitedException) -> Exception:
    if (folder / "failure").exists() and not ended.signal_name:
        return pickle.loads((folder / "failure").read_bytes())
    return PosefeedError(
        f"A rank ended with status {ended.exit_code}. If it ran out of memory, lower loader.batch_size."
    )
