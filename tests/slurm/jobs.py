"""What the tests' jobs run."""

import os
import shlex
import signal
import sys
import time
from pathlib import Path

from lightning import Callback

from tests.cli.commands import REPOSITORY, training

STEPS, PAUSE_STEP = 12, 6  # The pause falls between two validations, so only a signal saves that step.
PAUSE = "+callbacks.pause._target_=tests.slurm.jobs.PauseUntilSignalled"
PAUSED = Path("paused")


class PauseUntilSignalled(Callback):
    """Holds a job at `PAUSE_STEP` until a signal arrives, unless it was requeued or has `NO_PAUSE` set."""

    def __init__(self, enabled=True):
        self.enabled = enabled and not {"SLURM_RESTART_COUNT", "NO_PAUSE"} & os.environ.keys()

    def on_train_batch_start(self, trainer, *_):
        if self.enabled and trainer.global_step == PAUSE_STEP:
            time.sleep(600)  # submitit carries on after SIGTERM, and so short a run would finish before Slurm kills it.
        if not self.enabled or trainer.global_step + 1 != PAUSE_STEP:
            return
        arrived, sent = os.pipe()
        os.set_blocking(sent, False)
        signal.set_wakeup_fd(sent)  # This leaves posefeed's handlers in place.
        trainer.strategy.barrier()
        PAUSED.touch()
        while os.read(arrived, 1)[0] == signal.SIGCONT:
            pass


def python(name, *arguments):
    """The words that run `train.py` or `predict.py`."""
    return [sys.executable, str(REPOSITORY / f"{name}.py"), *map(str, arguments)]


def train_words(project, *overrides):
    """The words that train a tiny model, into its default folder unless the overrides name one."""
    arguments = [each for each in training(project, "", steps=STEPS) if each != "run_dir="]
    return python("train", *arguments, "trainer.val_check_interval=4", *overrides)


def train_line(project, *overrides):
    """The same, as a line of a batch script."""
    return shlex.join(train_words(project, *overrides))
