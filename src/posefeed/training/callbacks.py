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
from posefeed.models.card import ModelCard
from posefeed.runs.folder import LAST_CHECKPOINT, MODEL, VALIDATED
from posefeed.runs.model_file import holds_weights, save_model
from posefeed.training.checkpoints import check_same_settings
from posefeed.training.module import VAL_MEAN, VAL_MEDIAN, batch_in_step, ends_step
from posefeed.training.ranks import Ranks
from posefeed.training.settings import TrainerSettings

log = logging.getLogger(__name__)

EARLY_STOPPING, TIME_LIMIT = "early stopping", "time limit"
_LAST_STEP_ALLOWANCE = 2  # An error above this many times the lowest is not the noise of a small validation split.


class Recorder(Callback):
    """Keeps the run's history, which is part of each checkpoint, and saves the checkpoint and the best model.

    Args:
        run_dir: The run folder.
        card: What is saved with the weights.
        recipe: Whatever has to stay the same for a checkpoint to be resumed, by name.
        started: When the work began, by `time.perf_counter`.
        keep: As in `TrainerSettings`.
        final_card: What is saved with weights that have also learnt from the validation frames.

    Attributes:
        losses: The total loss of each step.
        validations: The step of each validation, and its mean and median error in source pixels.
        best_step: The step whose weights are in the model file, or 0 if there are none yet.
        stopped_by: Why the run ended before its last step, if it did.
        last_validation: The step after which the validation frames are trained on, or None if they never are.
    """

    def __init__(
        self,
        run_dir: Path,
        card: ModelCard,
        recipe: dict[str, Any],
        *,
        started: float,
        keep: str,
        final_card: ModelCard,
    ) -> None:
        self.run_dir, self._keep = run_dir, keep
        self.losses: list[float] = []
        self.validations: list[tuple[int, float, float]] = []
        self.best_step = 0
        self.stopped_by: str | None = None
        self.last_validation: int | None = None
        self.saved_at, self._final_card = time.monotonic(), final_card
        self._card, self._recipe, self._started = card, recipe, started
        self._unread: list[torch.Tensor] = []  # Reading each loss at once would make the host wait for a GPU.

    @property
    def state_key(self) -> str:
        """The name of the history in checkpoints, which must not follow the name of the class."""
        return "Recorder"

    @property
    def seconds(self) -> float:
        """The time since the work began, with the earlier parts of a resumed run."""
        return time.perf_counter() - self._started

    def is_past_validation(self, step: int) -> bool:
        """Return whether the weights at this `step` have learnt from the validation frames."""
        return self.last_validation is not None and step > self.last_validation

    def state_dict(self) -> dict[str, Any]:
        self._read_losses()
        history: dict[str, Any] = {"losses": self.losses, "validations": self.validations, "best_step": self.best_step}
        history["last_validation"] = self.last_validation
        return {"recipe": self._recipe, "seconds": self.seconds, "stopped_by": self.stopped_by, **history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.losses, self.validations, self.best_step = (
            state_dict[key] for key in ("losses", "validations", "best_step")
        )
        self.stopped_by = EARLY_STOPPING if state_dict.get("stopped_by") == EARLY_STOPPING else None
        self._started -= state_dict["seconds"]

    def take_over(self, checkpoint: dict[str, Any], *, learns_all: bool) -> None:
        """Raise `InputError` unless the loaded `checkpoint` was trained with this run's settings and data.

        Validation frames that have been trained on cannot be held out again, so the run must be one that `learns_all`.
        """
        if self.state_key not in checkpoint.get("callbacks", {}):
            raise InputError(f"{self.run_dir / LAST_CHECKPOINT} holds only weights, so it cannot be resumed.")
        history, taken = checkpoint["callbacks"][self.state_key], checkpoint["global_step"]
        check_same_settings(history["recipe"], self._recipe, self.run_dir)
        if taken > (history.get("last_validation") or math.inf):
            if not learns_all:
                raise InputError(f"{self.run_dir} has learnt from its validation frames. Leave out trainer.learn_all.")
            self.last_validation = history["last_validation"]
        elif self.is_past_validation(taken + 1) and not (
            taken == history.get("last_validation") == self.last_validation
        ):
            self.last_validation = None  # The step at which its weights were to be kept has passed.

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        is_best = self.best_step and self.best_step == len(self.losses)
        if is_best and not holds_weights(self.run_dir / MODEL, pl_module.get_submodule("model")):
            self._save_model(trainer)  # The run was killed between its two saves.
        if self.is_past_validation(len(self.losses) + 1):
            trainer.limit_val_batches = 0
        if self.stopped_by and trainer.early_stopping_callback:
            trainer.should_stop = True
        else:
            self.stopped_by = None

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        loss = outputs["loss"].detach()  # Lightning has divided it by the number of batches in a step.
        self._unread.append(self._unread.pop() + loss if batch_in_step(trainer) else loss)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        mean, median = (float(trainer.callback_metrics[key]) for key in (VAL_MEAN, VAL_MEDIAN))
        allowance = _LAST_STEP_ALLOWANCE if self._keep == "last" and trainer.global_step == trainer.max_steps else 1
        is_best = math.isfinite(mean) and not any(allowance * error < mean for _, error, _ in self.validations)
        self.validations.append((trainer.global_step, mean, median))
        if trainer.should_stop and trainer.global_step < trainer.max_steps:
            self.stopped_by = self.stopped_by or EARLY_STOPPING
        if trainer.global_step == self.last_validation:
            trainer.limit_val_batches = 0
            self._save_model(trainer, VALIDATED)
        self.save(trainer, is_best=is_best)

    def save(self, trainer: Trainer, *, is_best: bool) -> None:
        """Save the checkpoint of `trainer`, and its model too if that `is_best`. Every rank has to call it."""
        self._read_losses()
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

    def _read_losses(self) -> None:
        self.losses += [float(loss) for loss in self._unread]
        self._unread.clear()

    def _save_model(self, trainer: Trainer, name: Path = MODEL) -> None:
        if trainer.is_global_zero:
            card = self._final_card if self.is_past_validation(len(self.losses)) else self._card
            save_model(self.run_dir / name, trainer.lightning_module.get_submodule("model"), card)


class SaveOnTimeOrSignal(Callback):
    """Between steps, saves when the clock or a signal calls for it. All ranks act at the same step.

    The recorder saves by itself after each validation. While the run does not validate, this saves at those steps.
    """

    def __init__(self, recorder: Recorder, signals: DeferredSignals, ranks: Ranks, settings: TrainerSettings) -> None:
        self._recorder, self._signals, self._ranks, self._settings = recorder, signals, ranks, settings
        self._signal = 0
        self._deadline = time.monotonic() + 60 * (settings.max_minutes or math.inf)

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if not ends_step(trainer):
            return
        now, recorder = time.monotonic(), self._recorder
        self._signal, out_of_time, overdue = self._ranks.highest(
            self._signals.caught, now > self._deadline, now > recorder.saved_at + 60 * self._settings.checkpoint_minutes
        )
        if trainer.global_step == trainer.max_steps:
            trainer.should_stop = True  # Lightning validates before it stops early, but not at `max_steps`.
        elif out_of_time:
            trainer.should_stop, recorder.stopped_by = True, TIME_LIMIT
        is_due = trainer.should_stop or trainer.global_step % self._settings.interval_for(trainer.max_steps) == 0
        if not (is_due and trainer.enable_validation) and (is_due or overdue or self._signal):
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

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if ends_step(trainer):
            self._bar.advance()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bar.note = f", validation error {trainer.callback_metrics[VAL_MEAN]:.2f} px"

    def on_train_end(self, *_: Any) -> None:
        self._stack.close()

    def on_exception(self, *_: Any) -> None:
        if hasattr(self, "_stack"):
            self._stack.close()
