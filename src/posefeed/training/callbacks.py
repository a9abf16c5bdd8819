"""Keeping the best model and the last checkpoint, and showing progress."""

import logging
import math
import time
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from posefeed.console import ProgressBar
from posefeed.errors import InputError
from posefeed.models.saved import FILE_NAME, ModelCard, save_model
from posefeed.training.module import VAL_MEAN, VAL_MEDIAN

log = logging.getLogger(__name__)

LAST_CHECKPOINT = Path("checkpoints", "last.ckpt")


class Recorder(Callback):
    """After each validation, saves the last checkpoint, and the model if its error is the lowest yet.

    Without a validation split it does so every `interval` steps, and the latest model counts as the best.
    """

    def __init__(self, run_dir: Path, card: ModelCard, *, interval: int, validates: bool, started: float) -> None:
        self.losses: list[float] = []
        self.validations: list[tuple[int, float, float]] = []  # step, mean error, median error
        self.best_step = 0
        self._run_dir, self._card, self._interval, self._validates = run_dir, card, interval, validates
        self._started = started
        self._unread: list[torch.Tensor] = []  # Reading each loss at once would make the host wait for a GPU.

    @property
    def seconds(self) -> float:
        """Since the work began, earlier parts of a resumed run included."""
        return time.perf_counter() - self._started

    def state_dict(self) -> dict[str, Any]:
        history = {"losses": self.losses, "validations": self.validations, "best_step": self.best_step}
        return {"card": asdict(self._card), "seconds": self.seconds, **history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.losses, self.validations, self.best_step = (
            state_dict[key] for key in ("losses", "validations", "best_step")
        )
        self._started -= state_dict["seconds"]

    def check_resumable(self, checkpoint: dict[str, Any]) -> None:
        stored = checkpoint["callbacks"][self.state_key]["card"]
        for key, value in asdict(self._card).items():
            if stored[key] != value:
                raise InputError(f"{self._run_dir} cannot be resumed: its {key} was {stored[key]}, and is now {value}.")

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._unread.append(outputs["loss"].detach())
        if trainer.global_step == trainer.max_steps:
            trainer.should_stop = True  # Lightning validates before it stops early, but not at `max_steps`.
        if not self._validates and (trainer.should_stop or trainer.global_step % self._interval == 0):
            self._save(trainer, pl_module, is_best=True)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        mean, median = (float(trainer.callback_metrics[key]) for key in (VAL_MEAN, VAL_MEDIAN))
        is_best = mean <= min((error for _, error, _ in self.validations), default=math.inf)
        self.validations.append((trainer.global_step, mean, median))
        self._save(trainer, pl_module, is_best=is_best)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if isinstance(exception, KeyboardInterrupt):
            log.info(
                "Interrupted. With run_dir=%s resume=true, training continues from step %d.",
                self._run_dir,
                len(self.losses),
            )

    def _save(self, trainer: Trainer, module: LightningModule, *, is_best: bool) -> None:
        self.losses += [float(loss) for loss in self._unread]
        self._unread.clear()
        if not math.isfinite(self.losses[-1]):
            raise InputError(
                f"Training diverged: the loss is {self.losses[-1]} at step {trainer.global_step}. Lower optimizer.lr."
            )
        if is_best:
            self.best_step = trainer.global_step
            save_model(self._run_dir / FILE_NAME, module.get_submodule("model"), self._card)
        trainer.save_checkpoint(self._run_dir / LAST_CHECKPOINT)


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
