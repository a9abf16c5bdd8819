"""`--multirun`: a folder for each job, failures that spare the other jobs, and a conclusion."""

import logging
import os
import shutil
import signal
import time
import traceback
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, ClassVar, NoReturn

from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig

from posefeed.api.overrides import swept_keys
from posefeed.builders.schema import ResultsConfig
from posefeed.core.console import console
from posefeed.core.explain import explain, fail, plain_errors, print_error
from posefeed.core.files import read_record, write_json
from posefeed.core.ownership import OutputFolder
from posefeed.core.signals import CAN_SEND_SIGNALS
from posefeed.errors import some_of
from posefeed.runs.folder import LAST_CHECKPOINT, checkpoint_to_resume

log = logging.getLogger(__name__)

_ENDING = (signal.SIGINT, signal.SIGTERM)
_STOP_JOB = signal.SIGTERM if CAN_SEND_SIGNALS else signal.SIGINT  # The parent sends the first, the console the second.


@dataclass(frozen=True)
class Workers:
    """Each worker keeps a file open in `folder`, named after its process, for as long as it has a job."""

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
        signal.signal(_STOP_JOB, _exit)
        mark = self.folder / f"{os.getpid()}.busy"
        try:
            with mark.open("wb"):
                if (self.folder / "stop").exists():
                    _exit(_STOP_JOB)
                yield
        finally:
            signal.signal(_STOP_JOB, signal.SIG_IGN)
            with suppress(OSError):
                mark.unlink()

    def _stop(self, number: int, _: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A second Ctrl-C does not wait.
        with suppress(OSError):
            (self.folder / "stop").touch()
        for mark in self.folder.glob("*.busy") if CAN_SEND_SIGNALS else ():
            with suppress(ProcessLookupError):
                os.kill(int(mark.stem), _STOP_JOB)
        while any(map(_is_alive, self.folder.glob("*.busy"))):
            time.sleep(0.05)
        _exit(number)


def _is_alive(mark: Path) -> bool:
    """Return whether the worker that made `mark` still runs. Windows tells by refusing to remove an open file."""
    try:
        if CAN_SEND_SIGNALS:
            os.kill(int(mark.stem), 0)
            return True
        mark.unlink()
    except OSError as error:
        return isinstance(error, PermissionError) and not CAN_SEND_SIGNALS
    return False


def _exit(number: int, _: object = None) -> NoReturn:
    raise SystemExit(128 + number)


def in_sweep() -> bool:
    """Return whether this is a job of a `--multirun`."""
    return HydraConfig.initialized() and HydraConfig.get().mode == RunMode.MULTIRUN


def sweep_dir() -> Path | None:
    """Return the folder of the sweep that this is a job of, or None."""
    return Path(HydraConfig.get().sweep.dir) if in_sweep() else None


def job_dir(folder: Path, *, unless_swept: str = "") -> Path:
    """The command's output folder; in a sweep, this job's numbered folder inside it.

    Jobs that differ in nothing but the key `unless_swept` share the folder.
    """
    if not in_sweep():
        return folder
    own = Path(HydraConfig.get().runtime.output_dir)
    if os.environ.get(Sweep.KEYS) != unless_swept or not unless_swept:
        return own
    with suppress(OSError):
        own.rmdir()
    return folder


@contextmanager
def on_the_least_busy_gpu(device: str) -> Iterator[None]:
    """Within the block, a `device` that names no particular GPU means another for each job that runs side by side.

    A job takes the first place that is free, and the places are dealt out over the GPUs.
    """
    import torch  # Most commands of a sweep do without it.

    if not Sweep.workers or device not in ("auto", "cuda", "gpu") or (gpus := torch.cuda.device_count()) < 2:
        yield
        return
    for number in count():
        with suppress(FileExistsError):
            (place := Sweep.workers.folder / f"{number}.place").touch(exist_ok=False)
            break
    try:
        torch.cuda.set_device(number % gpus)
        yield
    finally:
        place.unlink(missing_ok=True)


def output_folder(config: ResultsConfig) -> OutputFolder:
    """Return the folder for the results of the command, or of this job of a sweep, as its `config` says."""
    return OutputFolder(job_dir(config.output_dir), config.overwrite)


@dataclass(frozen=True)
class Failure:
    """What a failed job returns. Raising would end some sweeps; Optuna takes what is no number for a failed trial."""

    message: str


def run_sweep_job(work: Callable[[], Any]) -> Any:
    """Return what `work` does, or a `Failure` if it raises, so that the other jobs go on."""
    hydra = HydraConfig.get()
    log.info("Job %d: %s", hydra.job.num, " ".join(text for text in hydra.overrides.task if "+run_id=" not in text))
    try:
        with Sweep.workers.busy() if Sweep.workers else nullcontext():
            return work()
    except Exception as error:
        message = explain(error)
        print_error(f"Job {hydra.job.num}: {message or traceback.format_exc()}")
        return Failure(message or repr(error))


class Sweep(Callback):
    """Hydra makes one for each command, and sends a copy with each job. Jobs report back through files."""

    KEYS = "POSEFEED_SWEPT_KEYS"
    workers: ClassVar[Workers | None] = None  # As this process's job knows them.
    _running: ClassVar["Sweep | None"] = None
    _until_the_end: ClassVar[ExitStack] = ExitStack()

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        with plain_errors():  # Hydra would turn an exception into a warning.
            self._folder = Path(config.hydra.sweep.dir).absolute()
            if "resume" in config:
                for checkpoint in sorted(self._folder.glob(f"*/{LAST_CHECKPOINT}")):
                    checkpoint_to_resume(checkpoint.parents[1], config.run_id, resume=config.resume)
            self._reports = self._folder / f".jobs-{uuid.uuid4().hex[:8]}"
            self._swept = ",".join(swept_keys(config.hydra.overrides.task))
        is_joblib = "joblib" in config.hydra.launcher._target_
        self._workers = Workers(self._reports, os.getpid()) if is_joblib else None
        if self._workers:
            self._until_the_end.enter_context(self._workers.stopped_by_signals())
        Sweep._running = self

    def on_job_start(self, config: DictConfig, **_: Any) -> None:
        if config.hydra.mode == RunMode.MULTIRUN:
            os.environ[self.KEYS], Sweep.workers = self._swept, self._workers
            self._report(config, "It did not finish.")

    def on_job_end(self, config: DictConfig, job_return: JobReturn, **_: Any) -> None:
        if config.hydra.mode == RunMode.MULTIRUN:
            result = job_return.return_value
            self._report(config, result.message if isinstance(result, Failure) else None)

    def _report(self, config: DictConfig, error: str | None) -> None:
        hydra = config.hydra
        report = {"job": hydra.job.num, "folder": hydra.runtime.output_dir, "overrides": list(hydra.overrides.task)}
        write_json(self._reports / f"{hydra.job.num}.json", report | {"error": error})

    @classmethod
    @contextmanager
    def concluded(cls, *, trains: bool) -> Iterator[None]:
        """Wrap a command. After a sweep, fail if any job did, and if the command `trains`, write a summary first."""
        cls._running = None
        try:
            with cls._until_the_end:
                yield
        except Exception as error:
            if not (cls._running and any(job["error"] for job in cls._running._jobs())):
                raise
            # The launcher has lost a job's process, or the sweeper has no result to go by.
            print_error(f"The sweep ended early: {explain(error) or repr(error)[:300]}")
        finally:
            failed: list[int] = cls._running._conclude(trains) if cls._running else []
        if failed:
            fail(f"{len(failed)} job(s) of the sweep failed: {some_of(failed, 20)}.")

    def _jobs(self) -> list[dict[str, Any]]:
        return sorted(filter(None, map(read_record, self._reports.glob("*.json"))), key=lambda job: job["job"])

    def _conclude(self, trains: bool) -> list[int]:
        jobs = self._jobs()
        shutil.rmtree(self._reports, ignore_errors=True)
        if trains and jobs:
            from posefeed.report.sweeps import write_summary  # It loads pandas and matplotlib.

            console.print(write_summary(self._folder, jobs))
        for job in jobs:
            if job["error"]:
                print_error(f"Job {job['job']}: {job['error']}")
        return [job["job"] for job in jobs if job["error"]]
