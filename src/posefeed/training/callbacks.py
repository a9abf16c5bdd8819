"""Keeping the best model and the last checkpoint, and showing progress."""

import logging
import math
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.exceptions import SIGTERMException

from posefeed.console import ProgressBar
from posefeed.errors import InputError
from posefeed.models.saved import FILE_NAME, ModelCard, save_model
from posefeed.training.module import VAL_MEAN, VAL_MEDIAN

log = logging.getLogger(__name__)

LAST_CHECKPOINT = Path("checkpoints", "last.ckpt")


class Recorder(Callback):
    """After each validation, saves the last checkpoint, and the model if its error is the lowest yet.

    Without a validation split it does so every `interval` steps, and the latest model counts as the best.
    `recipe` holds, by name, whatever has to stay the same for a checkpoint to be resumed.
    """

    def __init__(
        self, run_dir: Path, card: ModelCard, recipe: dict[str, Any], *, interval: int, validates: bool, started: float
    ) -> None:
        self.losses: list[float] = []
        self.validations: list[tuple[int, float, float]] = []  # step, mean error, median error
        self.best_step = 0
        self._run_dir, self._card, self._interval, self._validates = run_dir, card, interval, validates
        self._recipe, self._started = recipe, started
        self._unread: list[torch.Tensor] = []  # Reading each loss at once would make the host wait for a GPU.

    @property
    def seconds(self) -> float:
        """Since the work began, earlier parts of a resumed run included."""
        return time.perf_counter() - self._started

    def state_dict(self) -> dict[str, Any]:
        history = {"losses": self.losses, "validations": self.validations, "best_step": self.best_step}
        return {"recipe": self._recipe, "seconds": self.seconds, **history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.losses, self.validations, self.best_step = (
            state_dict[key] for key in ("losses", "validations", "best_step")
        )
        self._started -= state_dict["seconds"]

    def check_resumable(self, checkpoint: dict[str, Any]) -> None:
        """A key that the checkpoint lacks passes, so that one from an earlier release can be resumed."""
        stored = checkpoint["callbacks"][self.state_key]["recipe"]
        for key, value in stored.items():
            if (now := self._recipe.get(key)) != value:
                raise InputError(
                    f"{self._run_dir} cannot be resumed: its {key} was {value}, and is now {now}. "
                    "Use the settings in its config.yaml, or another run_dir."
                )

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.best_step and self.best_step == len(self.losses):  # It may have been killed between its two saves.
            save_model(self._run_dir / FILE_NAME, pl_module.get_submodule("model"), self._card)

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
        if isinstance(exception, KeyboardInterrupt | SIGTERMException):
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
        self.best_step = trainer.global_step if is_best else self.best_step
        trainer.save_checkpoint(self._run_dir / LAST_CHECKPOINT)
        if is_best:
            save_model(self._run_dir / FILE_NAME, module.get_submodule("model"), self._card)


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
