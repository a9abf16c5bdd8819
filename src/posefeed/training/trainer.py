"""Lightning's `Trainer`, set up for one endless epoch that is counted in steps."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from posefeed.errors import InputError
from posefeed.runs.folder import LAST_CHECKPOINT
from posefeed.training.callbacks import Progress, SaveOnTimeOrSignal
from posefeed.training.checkpoints import SafeCheckpointIO
from posefeed.training.ranks import JoinedEnvironment
from posefeed.training.run import TrainingRun

_ABOUT_EPOCHS = ("max_epochs", "limit_train_batches")
_EXPECTED_WARNINGS = (
    "Found .* in eval mode",
    ".*resuming from a checkpoint that ended",
    "Experiment logs directory",
    "Checkpoint directory .* exists",
    ".*LeafSpec",
    "Grad strides do not match",
    ".*sync_dist=True",
    ".*have no logger configured",
    "The `srun` command is available",
)


def build_trainer(run: TrainingRun, callbacks: Sequence[Callback], loggers: Sequence[Logger]) -> Trainer:
    """Build the trainer for `run`, with the user's `callbacks` and `loggers` beside what saves the run."""
    settings, ranks, device, validates = run.settings, run.ranks, run.data.device, "val" in run.data.loaders
    callbacks = [callback for callback in callbacks if ranks.is_first or not isinstance(callback, Progress)]
    checkpointers = [callback for callback in callbacks if isinstance(callback, ModelCheckpoint)]
    for checkpointer in checkpointers:
        checkpointer.dirpath = checkpointer.dirpath or str((run.dir / LAST_CHECKPOINT).parent.resolve())
        checkpointer.CHECKPOINT_NAME_LAST = "latest"  # The run is resumed from last.ckpt, which must stay its own.
    saver = SaveOnTimeOrSignal(run.recorder, run.signals, ranks, settings)

    changeable: dict[str, Any] = {"log_every_n_steps": min(10, run.steps), "benchmark": device.type == "cuda" or None}
    if settings.lightning.get("deterministic"):
        del changeable["benchmark"]
    fixed = {
        "accelerator": device.type,
        "devices": [device.index] if device.type == "cuda" else 1,
        "num_nodes": ranks.count,
        # Some backbones have weights that no feature map depends on.
        "strategy": DDPStrategy(find_unused_parameters=True) if ranks.count > 1 else "auto",
        "use_distributed_sampler": False,
        "precision": settings.precision_on(device),
        "max_steps": run.steps,
        "accumulate_grad_batches": settings.accumulate_grad_batches,
        "val_check_interval": settings.interval_for(run.steps) * settings.accumulate_grad_batches,  # In batches.
        "check_val_every_n_epoch": None,
        "limit_val_batches": None if validates else 0,
        "num_sanity_val_steps": 0,
        "callbacks": [*callbacks, run.recorder, saver],
        "logger": list(loggers) or False,
        "plugins": [SafeCheckpointIO(), JoinedEnvironment(ranks) if ranks.count > 1 else LightningEnvironment()],
        "default_root_dir": run.dir,
        "enable_checkpointing": bool(checkpointers),  # If it is on and there is none, Lightning adds its own.
        "enable_model_summary": False,
        "enable_progress_bar": False,
    }
    if clash := sorted(settings.lightning.keys() & {*fixed, *_ABOUT_EPOCHS}):
        raise InputError(
            f"trainer.lightning.{clash[0]} cannot be set: posefeed's own settings decide it. "
            "See the keys of `trainer`, and the `debug` presets."
        )
    try:
        trainer = Trainer(**changeable | fixed | settings.lightning)
    except (TypeError, ValueError, MisconfigurationException) as error:
        raise InputError(f"trainer.lightning: {error}") from error
    trainer.profiler.dirpath = trainer.profiler.dirpath or run.dir  # type: ignore[attr-defined]
    # Lightning's own SIGTERM handler exits without saving, and its broadcast can hang the ranks.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    return trainer


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Within the block, hide Lightning's tips, and its warnings of what is meant: frozen layers, one endless epoch."""
    with ExitStack() as stack, warnings.catch_warnings():
        for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        for message in _EXPECTED_WARNINGS:
            warnings.filterwarnings("ignore", message)
        yield
