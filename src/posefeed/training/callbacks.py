"""Keeping the best model and the last checkpoint, stopping at the right moment, and showing progress."""

import logging
import math
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from posefeed.core.console import ProgressBar
from posefeed.core.signals import DeferredSignals
from posefeed.core.timing import spent_on
from posefeed.errors import InputError
from posefeed.runs.folder import LAST_CHECKPOINT, MODEL
from posefeed.runs.model_file import ModelCard, save_model
from posefeed.training.module import VAL_MEAN, VAL_MEDIAN
from posefeed.training.ranks import Ranks
from posefeed.training.settings import TrainerSettings

log = logging.getLogger(__name__)

EARLY_STOPPING, TIME_LIMIT = "early stopping", "time limit"


class Recorder(Callback):
    """The run's history, which is part of each checkpoint, and the files that it decides.

    `recipe` holds, by name, whatever has to stay the same for a checkpoint to be resumed.
    """

    def __init__(self, run_dir: Path, card: ModelCard, recipe: dict[str, Any], *, started: float) -> None:
        self.run_dir = run_dir
        self.losses: list[float] = []
        self.validations: list[tuple[int, float, float]] = []  # step, mean error, median error
        self.best_step = 0
        self.stopped_by: str | None = None
        self.saved_at = time.monotonic()
        self._card, self._recipe, self._started = card, recipe, started
        self._unread: list[torch.Tensor] = []  # Reading each loss at once would make the host wait for a GPU.

    @property
    def seconds(self) -> float:
        """Since the work began, earlier parts of a resumed run included."""
        return time.perf_counter() - self._started

    def state_dict(self) -> dict[str, Any]:
        history = {"losses": self.losses, "validations": self.validations, "best_step": self.best_step}
        return {"recipe": self._recipe, "seconds": self.seconds, "stopped_by": self.stopped_by, **history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.losses, self.validations, self.best_step = (
            state_dict[key] for key in ("losses", "validations", "best_step")
        )
        self.stopped_by = EARLY_STOPPING if state_dict.get("stopped_by") == EARLY_STOPPING else None
        self._started -= state_dict["seconds"]

    def check_resumable(self, checkpoint: dict[str, Any]) -> None:
        """A key that the checkpoint lacks passes, so that one from an earlier release can be resumed."""
        stored = checkpoint["callbacks"][self.state_key]["recipe"]
        for key, value in stored.items():
            if (now := self._recipe.get(key)) != value:
                raise InputError(
                    f"{self.run_dir} cannot be resumed: its {key} was {value}, and is now {now}. "
                    "Use the settings in its config.yaml, or another run_dir."
                )

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.best_step and self.best_step == len(self.losses):  # It may have been killed between its two saves.
            self._save_model(trainer)
        if self.stopped_by and trainer.early_stopping_callback:
            trainer.should_stop = True
        else:
            self.stopped_by = None

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._unread.append(outputs["loss"].detach())

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        mean, median = (float(trainer.callback_metrics[key]) for key in (VAL_MEAN, VAL_MEDIAN))
        is_best = mean <= min((error for _, error, _ in self.validations), default=math.inf)
        self.validations.append((trainer.global_step, mean, median))
        if trainer.should_stop and trainer.global_step < trainer.max_steps:
            self.stopped_by = self.stopped_by or EARLY_STOPPING
        self.save(trainer, is_best=is_best)

    def save(self, trainer: Trainer, *, is_best: bool) -> None:
        """Every rank has to call it."""
        self.losses += [float(loss) for loss in self._unread]
        self._unread.clear()
        if not math.isfinite(self.losses[-1]):
            raise InputError(
                f"Training diverged: the loss is {self.losses[-1]} at step {trainer.global_step}. Lower optimizer.lr."
            )
        self.best_step = trainer.global_step if is_best else self.best_step
        with spent_on("writing"):
            for logger in trainer.loggers:
                logger.save()
            trainer.save_checkpoint(self.run_dir / LAST_CHECKPOINT)
            if is_best:
                self._save_model(trainer)
        self.saved_at = time.monotonic()

    def _save_model(self, trainer: Trainer) -> None:
        if trainer.is_global_zero:
            save_model(self.run_dir / MODEL, trainer.lightning_module.get_submodule("model"), self._card)


class SaveOnTimeOrSignal(Callback):
    """Between steps, has the recorder save when the clock or a signal calls for it. All ranks act at the same step.

    The recorder saves after each validation by itself. Without a validation split it is asked to at those steps, and
    the latest model counts as the best.
    """

    def __init__(
        self, recorder: Recorder, signals: DeferredSignals, ranks: Ranks, settings: TrainerSettings, *, validates: bool
    ) -> None:
        self._recorder, self._signals, self._ranks, self._settings = recorder, signals, ranks, settings
        self._validates, self._signal = validates, 0
        self._deadline = time.monotonic() + 60 * (settings.max_minutes or math.inf)

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        now, recorder = time.monotonic(), self._recorder
        self._signal, out_of_time, overdue = self._ranks.highest(
            self._signals.caught, now > self._deadline, now > recorder.saved_at + 60 * self._settings.checkpoint_minutes
        )
        if trainer.global_step == trainer.max_steps:
            trainer.should_stop = True  # Lightning validates before it stops early, but not at `max_steps`.
        elif out_of_time:
            trainer.should_stop, recorder.stopped_by = True, TIME_LIMIT
        is_due = trainer.should_stop or trainer.global_step % self._settings.interval_for(trainer.max_steps) == 0
        if not (is_due and self._validates) and (is_due or overdue or self._signal):
            recorder.save(trainer, is_best=is_due)
            self._obey_signal(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        (self._signal,) = self._ranks.highest(self._signals.caught)
        self._obey_signal(trainer)

    def _obey_signal(self, trainer: Trainer) -> None:
        if self._signal:
            log.info(
                "Interrupted, and saved. With run_dir=%s resume=true, training continues from step %d.",
                self._recorder.run_dir,
                trainer.global_step,
            )
            self._signals.deliver(self._signal)


class Progress(Callback):
    """A bar with the rate, the time left and the latest validation error."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._stack = ExitStack()
        self._bar = self._stack.enter_context(
            ProgressBar("Training", trainer.max_steps, "steps", done=trainer.global_step)
        )

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        self._bar.advance()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bar.note = f", validation error {trainer.callback_metrics[VAL_MEAN]:.2f} px"

    def on_train_end(self, *_: Any) -> None:
        self._stack.close()

    def on_exception(self, *_: Any) -> None:
        if hasattr(self, "_stack"):
            self._stack.close()
