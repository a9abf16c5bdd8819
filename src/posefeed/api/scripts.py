"""Running train.py and predict.py for the commands and the Python functions, without changing the caller's process."""

import logging
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

import torch
from hydra.errors import HydraException
from omegaconf.errors import OmegaConfBaseException

import posefeed
from posefeed.core.console import ConsoleHandler
from posefeed.core.explain import explain
from posefeed.core.files import existing_file
from posefeed.core.signals import Stopped
from posefeed.errors import InputError, InterruptedJobError


def load_script(name: str, path: Path | None = None) -> ModuleType:
    """Return train.py or predict.py as a module: the file at `path`, or else the wheel's or the clone's own.

    It is read afresh, so that an edit takes effect in a notebook too.
    """
    package = Path(posefeed.__file__).parent
    folder = package / "scripts" if (package / "scripts").is_dir() else package.parents[1]
    file = existing_file(path or folder / f"{name}.py", "script")
    spec = spec_from_file_location(f"posefeed_{name}_script", file)
    assert spec is not None
    script = sys.modules[spec.name] = module_from_spec(spec)  # Dataclasses and pickle look a module up by its name.
    exec(compile(file.read_bytes(), file, "exec"), vars(script))  # An import could use bytecode from before an edit.
    return script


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
