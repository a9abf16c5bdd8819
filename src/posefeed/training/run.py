"""One training run, from built parts to a filled run folder."""

import logging
import signal
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
from lightning import Callback, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException
from pydantic import PositiveFloat, PositiveInt

from posefeed import __version__
from posefeed.errors import InputError
from posefeed.files import write_json
from posefeed.formats.keypoint_csv import keypoint_csv
from posefeed.inference.evaluation import Evaluation, evaluate
from posefeed.inference.predictor import Predictor
from posefeed.models.saved import FILE_NAME, ModelCard
from posefeed.pipelines.graphs import mixed_precision_dtype
from posefeed.training.callbacks import LAST_CHECKPOINT, Recorder
from posefeed.training.checkpoints import SafeCheckpointIO
from posefeed.training.data import PoseData
from posefeed.training.module import PoseModule
from posefeed.training.schedules import default_steps
from posefeed.viz.plots import plot_learning_curve, plot_predictions

log = logging.getLogger(__name__)

METRICS_FORMAT_VERSION = 1
_VALIDATIONS = 10
_FIXED = ("accumulate_grad_batches", "max_epochs", "limit_train_batches")  # A step is one batch of one endless epoch.


@dataclass(frozen=True, kw_only=True)
class TrainerSettings:
    """The `trainer` config group. `lightning` holds any further arguments of Lightning's `Trainer`."""

    accelerator: Literal["auto", "cpu", "gpu"] = "auto"
    precision: Literal["auto", "32-true", "16-mixed", "bf16-mixed"] = "auto"
    max_steps: PositiveInt | None = None
    steps_scale: PositiveFloat = 80
    val_check_interval: PositiveInt | None = None
    lightning: dict[str, Any] = field(default_factory=dict)

    def steps_for(self, labelled_frames: int) -> int:
        return self.max_steps or default_steps(labelled_frames, self.steps_scale)

    def precision_on(self, device: torch.device) -> Any:
        names = {torch.float32: "32-true", torch.bfloat16: "bf16-mixed", torch.float16: "16-mixed"}
        return names[mixed_precision_dtype(device)] if self.precision == "auto" else self.precision


def check_run_dir(run_dir: Path, *, resume: bool) -> None:
    if run_dir.is_file():
        raise InputError(f"run_dir {run_dir} is a file, but must be a folder.")
    has_model, has_checkpoint = ((run_dir / name).exists() for name in (FILE_NAME, LAST_CHECKPOINT))
    if has_model and not has_checkpoint:
        raise InputError(f"run_dir {run_dir} holds a model, and no {LAST_CHECKPOINT} to resume from. Choose another.")
    if has_checkpoint and not resume:
        raise InputError(f"run_dir {run_dir} already holds a run. Choose another, or continue it with resume=true.")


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
        resume: bool,
        started: float,
    ) -> None:
        self._run_dir, self._module, self._data = run_dir, module, data
        steps, device, validates = settings.steps_for(len(data.splits.train)), data.device, "val" in data.loaders
        interval = settings.val_check_interval or -(-steps // _VALIDATIONS)
        recipe = recipe | {
            "keypoint names": card.keypoint_names,
            "digest of the labels and split": data.splits.digest(),
        }
        self._recorder = Recorder(run_dir, card, recipe, interval=interval, validates=validates, started=started)
        self._checkpoint = run_dir / LAST_CHECKPOINT if resume and (run_dir / LAST_CHECKPOINT).exists() else None
        if self._checkpoint:
            self._recorder.check_resumable(SafeCheckpointIO().load_checkpoint(self._checkpoint))
        options = {
            "accelerator": device.type,
            "devices": [device.index] if device.type == "cuda" else 1,
            "precision": settings.precision_on(device),
            "max_steps": steps,
            "val_check_interval": interval,
            "check_val_every_n_epoch": None,
            "limit_val_batches": None if validates else 0,
            "num_sanity_val_steps": 0,
            "log_every_n_steps": min(10, steps),
            "callbacks": [*callbacks, self._recorder],
            "logger": logger or False,
            "plugins": [SafeCheckpointIO(), LightningEnvironment()],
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

    def fit(self) -> dict[str, Any]:
        """Train, measure the best model, and write and return what `metrics.json` holds."""
        write_json(self._run_dir / "split.json", self._data.splits.record())
        if self._checkpoint:
            log.info("Resuming from %s.", self._checkpoint)
        try:
            self._trainer.fit(self._module, datamodule=self._data, ckpt_path=self._checkpoint)
        except MisconfigurationException as error:
            raise InputError(f"Lightning refuses the trainer's or the callbacks' settings: {error}") from error
        except SystemExit as stop:  # Lightning's own statuses are 0 after SIGTERM and 1 after Ctrl-C.
            raise SystemExit(128 + (signal.SIGTERM if isinstance(stop, SIGTERMException) else signal.SIGINT)) from None
        finally:
            self._data.close()
        recorder, train_loader = self._recorder, self._data.loaders["train"]
        metrics: dict[str, Any] = {
            "format_version": METRICS_FORMAT_VERSION,
            "posefeed": __version__,
            "train_seconds": recorder.seconds,
            "steps": self._trainer.global_step,
            "best_step": recorder.best_step,
            "paths": {
                "device": str(self._data.device),
                "precision": self._trainer.precision,
                "pipeline": asdict(train_loader.graph),
                "cache": asdict(train_loader.frames.cached.read_path),
            },
            "val": None,
            "test": None,
        }
        # Measuring the saved file, not the module, shows that the file is enough to predict with.
        predictor = Predictor.load(self._run_dir, device=self._data.device)
        loaders = self._data.loaders
        evaluations = {
            name: evaluate(predictor, loaders[name], self._module.rig) for name in ("val", "test") if name in loaders
        }
        metrics |= {name: evaluation.metrics() for name, evaluation in evaluations.items()}
        write_json(self._run_dir / "metrics.json", metrics)
        plot_learning_curve(self._run_dir / "learning_curve.png", recorder.losses, recorder.validations)
        for name, evaluation in evaluations.items():
            self._write_predictions(name, evaluation)
        return metrics

    def _write_predictions(self, split: str, evaluation: Evaluation) -> None:
        labels, poses = evaluation.labels, evaluation.poses
        with keypoint_csv(self._run_dir / f"predictions_{split}.csv", labels.keypoint_names) as write:
            write((str(instance.image) for instance in labels.instances), poses.table())
        title = {"val": "Validation frames", "test": "Test frames"}[split]
        plot_predictions(self._run_dir / f"predictions_{split}.png", title, labels, poses.keypoints)
