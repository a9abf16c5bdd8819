"""Running a job inside somebody else's program, and leaving that program's process as it was."""

import logging
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch
from hydra.errors import HydraException
from omegaconf.errors import OmegaConfBaseException

from posefeed.core.console import ConsoleHandler
from posefeed.core.explain import explain
from posefeed.core.signals import Stopped
from posefeed.errors import InputError, InterruptedJobError


@contextmanager
def as_a_library() -> Iterator[None]:
    """Give the block what a command sets up for itself, undo that afterwards, and raise where a command would exit.

    The log is printed unless the program has set up logging, which then gets the records instead.
    """
    logger, folder = logging.getLogger("posefeed"), str(Path.cwd())
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with ExitStack() as undo, warnings.catch_warnings(), torch.random.fork_rng(gpus):
        undo.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        if folder not in sys.path:  # The user's own components are imported from the working folder.
            sys.path.append(folder)
            undo.callback(sys.path.remove, folder)
        if not logger.hasHandlers():
            logger.addHandler(handler := ConsoleHandler())
            undo.callback(logger.removeHandler, handler)
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logger.level or logging.INFO)
        try:
            yield
        except Stopped as stop:
            if stop.number == signal.SIGINT:
                raise KeyboardInterrupt from None
            name = signal.Signals(stop.number).name
            raise InterruptedJobError(f"{name} stopped the job, which saved first. resume=True continues it.") from None
        except (HydraException, OmegaConfBaseException) as error:
            raise InputError(explain(error) or str(error)) from error
