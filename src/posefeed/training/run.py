"""One training run, from built parts to a filled run folder."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from posefeed import __version__
from posefeed.core.files import read_record, write_json
from posefeed.core.signals import DeferredSignals
from posefeed.core.timing import Stopwatch, spent_on
from posefeed.errors import InputError
from posefeed.evaluation.pixel_errors import evaluate
from posefeed.inference.predictor import Predictor
from posefeed.runs.folder import MODEL, save_config
from posefeed.runs.model_file import ModelCard
from posefeed.runs.samples import save_samples
from posefeed.training.callbacks import EARLY_STOPPING, Progress, Recorder, SaveOnTimeOrSignal
from posefeed.training.checkpoints import SafeCheckpointIO
from posefeed.training.data import PoseData
from posefeed.training.module import PoseModule
from posefeed.training.ranks import JoinedEnvironment
from posefeed.training.settings import TrainerSettings
from posefeed.viz.plots import plot_learning_curve, plot_predictions

log = logging.getLogger(__name__)

METRICS_FORMAT_VERSION = 1
_FIXED = ("accumulate_grad_batches", "max_epochs", "limit_train_batches")  # A step is one batch of one endless epoch.


@runtime_checkable
class RunLogger(Protocol):
    """A Lightning logger that wants the config, the final results, and to know how the run ended."""

    def open(self, config: dict[str, Any]) -> None: ...

    def log_results(self, metrics: dict[str, Any], pictures: list[Path]) -> None: ...

    def close(self, *, failed: bool) -> None: ...


class Run:
    """Constructing it checks what can be checked and writes nothing."""

    def __init__(
        self,
        run_dir: Path,
        module: PoseModule,
        data: PoseData,
        card: ModelCard,
        settings: TrainerSettings,
        *,
        recipe: dict[str, Any],
        callbacks: Sequence[Callback],
        logger: Logger | None,
        checkpoint: Path | None,
        started: float,
    ) -> None:
        self._run_dir, self._module, self._data, self._checkpoint = run_dir, module, data, checkpoint
        self._tracker, self._signals = logger if isinstance(logger, RunLogger) else None, DeferredSignals()
        steps, device, validates = settings.steps_for(len(data.splits.train)), data.device, "val" in data.loaders
        recipe = recipe | {
            "keypoint names": card.keypoint_names,
            "digest of the labels and split": data.splits.digest(),
            "unlabelled video": data.unlabelled
            and [*data.unlabelled.session_names, data.unlabelled.prepared.frame_count],
        }
        self._recorder, ranks = Recorder(run_dir, card, recipe, started=started), module.ranks
        self._finished = self._results_if_finished(checkpoint, steps, callbacks) if checkpoint else None
        callbacks = [callback for callback in callbacks if ranks.is_first or not isinstance(callback, Progress)]
        timekeeper = SaveOnTimeOrSignal(self._recorder, self._signals, ranks, settings, validates=validates)
        options = {
            "accelerator": device.type,
            "devices": [device.index] if device.type == "cuda" else 1,
            "num_nodes": ranks.count,
            # Some backbones have weights that no feature map depends on.
            "strategy": DDPStrategy(find_unused_parameters=True) if ranks.count > 1 else "auto",
            "use_distributed_sampler": False,
            "precision": settings.precision_on(device),
            "max_steps": steps,
            "val_check_interval": settings.interval_for(steps),
            "check_val_every_n_epoch": None,
            "limit_val_batches": None if validates else 0,
            "num_sanity_val_steps": 0,
            "log_every_n_steps": min(10, steps),
            "callbacks": [*callbacks, self._recorder, timekeeper],
            "logger": logger or False,
            "plugins": [SafeCheckpointIO(), JoinedEnvironment(ranks) if ranks.count > 1 else LightningEnvironment()],
            "default_root_dir": run_dir,
            "enable_checkpointing": False,
            "enable_model_summary": False,
            "enable_progress_bar": False,
        }
        if clash := sorted(settings.lightning.keys() & {*options, *_FIXED} - {"log_every_n_steps"}):
            raise InputError(f"trainer.lightning.{clash[0]} cannot be set: posefeed's own settings decide it.")
        try:
            self._trainer = Trainer(**options | settings.lightning)
        except (TypeError, ValueError, MisconfigurationException) as error:
            raise InputError(f"trainer.lightning: {error}") from error
        # Lightning's own SIGTERM handler exits without saving, and its broadcast can hang the ranks.
        self._trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]

    def fit(self, config: dict[str, Any]) -> dict[str, Any] | None:
        """Train. The first rank also measures the best model, and writes and returns what `metrics.json` holds."""
        if self._finished:
            log.info("%s had already finished.", self._run_dir)
            return self._finished if self._module.ranks.is_first else None
        if not self._module.ranks.is_first:
            self._train()
            return None
        save_config(self._run_dir, config)
        write_json(self._run_dir / "split.json", self._data.splits.record())
        save_samples(self._run_dir, self._data.loaders["train"].frames)
        with self._tracked(config):
            metrics = self._measure(self._train())
            if self._tracker:
                self._tracker.log_results(metrics, sorted(self._run_dir.glob("predictions_*.png")))
        return metrics

    def _results_if_finished(
        self, checkpoint: Path, steps: int, callbacks: Sequence[Callback]
    ) -> dict[str, Any] | None:
        """Raises if the checkpoint cannot be resumed."""
        state, metrics = SafeCheckpointIO().load_checkpoint(checkpoint), read_record(self._run_dir / "metrics.json")
        self._recorder.check_resumable(state)
        if (taken := state["global_step"]) > steps:
            raise InputError(f"{self._run_dir} cannot be resumed for {steps} steps: it has already taken {taken}.")
        stops = metrics.get("stopped_by") == EARLY_STOPPING and any(
            isinstance(each, EarlyStopping) for each in callbacks
        )
        is_whole = metrics.get("steps") == taken and (self._run_dir / MODEL).exists()
        return metrics if is_whole and (taken == steps or stops) else None

    @contextmanager
    def _tracked(self, config: dict[str, Any]) -> Iterator[None]:
        failed = True
        try:
            if self._tracker:
                self._tracker.open(config)
            yield
            failed = False
        finally:
            if self._tracker:
                self._tracker.close(failed=failed)

    def _train(self) -> dict[str, float]:
        """Returns where the time went."""
        if self._checkpoint:
            log.info("Resuming from %s.", self._checkpoint)
        stopwatch = Stopwatch()
        try:
            with self._signals, spent_on("model"):
                self._trainer.fit(self._module, datamodule=self._data, ckpt_path=self._checkpoint)
        except MisconfigurationException as error:
            raise InputError(f"Lightning refuses the trainer's or the callbacks' settings: {error}") from error
        finally:
            self._data.close()
        if self._signals.caught:
            self._signals.deliver(self._signals.caught)
        return stopwatch.read()

    def _measure(self, seconds: dict[str, float]) -> dict[str, Any]:
        recorder, loaders = self._recorder, self._data.loaders
        metrics: dict[str, Any] = {
            "format_version": METRICS_FORMAT_VERSION,
            "posefeed": __version__,
            "train_seconds": recorder.seconds,
            "seconds": seconds,
            "steps": self._trainer.global_step,
            "best_step": recorder.best_step,
            "stopped_by": recorder.stopped_by,
            "paths": {
                "device": str(self._data.device),
                "ranks": self._trainer.world_size,
                "precision": self._trainer.precision,
                "pipeline": asdict(loaders["train"].graph),
                "cache": asdict(loaders["train"].frames.cached.read_path),
            },
            "val": None,
            "test": None,
        }
        plot_learning_curve(self._run_dir / "learning_curve.png", recorder.losses, recorder.validations)
        # Measuring the saved file, not the module, shows that the file is enough to predict with.
        predictor = Predictor.load(self._run_dir, device=self._data.device, runtime="torch")
        for split, title in (("val", "Validation frames"), ("test", "Test frames")):
            if split in loaders:
                evaluation = evaluate(predictor, loaders[split], self._module.rig)
                evaluation.write_csv(self._run_dir / f"predictions_{split}.csv")
                picture = self._run_dir / f"predictions_{split}.png"
                plot_predictions(picture, title, evaluation.labels, evaluation.poses.keypoints)
                metrics[split] = evaluation.metrics()
        write_json(self._run_dir / "metrics.json", metrics)
        return metrics
