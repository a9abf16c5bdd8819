"""One training run: what goes into its folder before, during and after the training."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from posefeed import __version__
from posefeed.core import migrations
from posefeed.core.files import read_record, write_json
from posefeed.core.signals import DeferredSignals
from posefeed.core.timing import Stopwatch, spent_on
from posefeed.data.views import Rig
from posefeed.distillation.rival import Rival, has_given_way, restore_student
from posefeed.errors import InputError
from posefeed.evaluation.baselines import usual_for
from posefeed.evaluation.comparison import Comparison
from posefeed.evaluation.scores import pixel_errors, reliability_curve
from posefeed.evaluation.wrong_labels import check_labels, of_people, spread_of
from posefeed.inference.predictor import Predictor
from posefeed.models.card import ModelCard, frame_hashes
from posefeed.models.confidence import ConfidenceCurve
from posefeed.pipelines.streams import off_the_default_stream
from posefeed.runs.folder import METRICS, MODEL, RunResult, before_validation, save_config
from posefeed.runs.model_file import ModelFile, is_intact, save_model, save_samples
from posefeed.training.callbacks import EARLY_STOPPING, Recorder
from posefeed.training.checkpoints import DIGESTS_BY_NAME, SafeCheckpointIO
from posefeed.training.data import PoseData
from posefeed.training.precision import with_fastest_precision
from posefeed.training.ranks import Ranks
from posefeed.training.settings import TrainerSettings
from posefeed.training.sources import file_digests
from posefeed.viz.plots import plot_learning_curve, plot_predictions, plot_reliability

log = logging.getLogger(__name__)

METRICS_FORMAT_VERSION = 1
_LEAST_TOLERANCE = 2  # Of the calibrated confidence, in the model's pixels.
_POSES_FOR_PRECISION = 100


class TrainingRun:
    """A run in its folder. Making one checks that its checkpoint can be resumed, and writes nothing.

    Use it in a `with` block, whose end closes the loggers.

    Args:
        run_dir: The run folder.
        data: The loaders.
        card: What is saved with the weights.
        settings: Where and for how long to train.
        rig: The project's cameras.
        ranks: The processes that train together.
        resume_settings: The settings that a checkpoint must share, by name. Those of the data are added here.
        callbacks: The user's callbacks. A run that stopped early is finished only while they still stop early.
        checkpoint: The checkpoint to continue from, or None.
        config: The whole config as plain values, for `config.yaml` and the loggers.
        started: When the work began, by `time.perf_counter`.
        calibrates: Whether the saved model's confidence is calibrated on the validation frames.
        compiles: Whether the saved model is measured in the runtime that predicting uses, which compiles it.
        tries_precisions: Whether it is also given the fastest precision that does not harm it.
        rival: The teacher that takes the saved model's place unless that is as good.

    Attributes:
        steps: The length of the run.
        is_finished: Whether an earlier command already did all the work.
    """

    def __init__(
        self,
        run_dir: Path,
        data: PoseData,
        card: ModelCard,
        settings: TrainerSettings,
        *,
        rig: Rig,
        ranks: Ranks,
        resume_settings: dict[str, Any],
        callbacks: Sequence[Callback],
        checkpoint: Path | None,
        config: dict[str, Any],
        started: float,
        calibrates: bool = False,
        compiles: bool = False,
        tries_precisions: bool = False,
        rival: Rival | None = None,
    ) -> None:
        self.dir, self.data, self.settings, self.ranks, self.checkpoint = run_dir, data, settings, ranks, checkpoint
        self.steps, self.signals, self.config = settings.steps_for(len(data.splits.train)), DeferredSignals(), config
        self._rig, self._calibrates, self._stack = rig, calibrates, ExitStack()
        self._compiles, self._tries_precisions, self._rival = compiles, tries_precisions, rival
        self._loggers: list[RunLogger] = []

        digests, video = data.splits.contents(), data.unlabelled
        self._test_digests = {name: digests.pop(name) for name in list(digests) if name.startswith("test ")}
        of_data = {
            "keypoint names": card.keypoint_names,
            "digest of the labels and split": data.splits.digest(),
            "unlabelled video": video and [*video.session_names, video.prepared.frame_count],
            **{f"digest of the {name}": digest for name, digest in digests.items()},
            **{DIGESTS_BY_NAME + kind: files for kind, files in file_digests(data, rig).items()},
        }
        final = replace(card, trained_on=sorted(frame_hashes(data.splits.train_and_val).union(card.trained_on)))
        self.recorder = Recorder(
            run_dir, card, resume_settings | of_data, started=started, keep=settings.keep, final_card=final
        )
        self.recorder.last_validation = settings.last_validation(self.steps) if "all train" in data.loaders else None
        self._metrics = migrations.metrics(read_record(run_dir / METRICS), self._test_digests)
        self._measured_steps = self._metrics.get("steps") if checkpoint and is_intact(run_dir / MODEL) else None
        self.is_finished = checkpoint is not None and self._has_finished(checkpoint, callbacks)
        data.last_validation = self.recorder.last_validation

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    @property
    def result(self) -> RunResult:
        """The folder and the metrics of the finished run."""
        return RunResult(self.dir, self._metrics)

    @property
    def _has_learnt_all(self) -> bool:
        return self.recorder.is_past_validation(self.recorder.best_step)

    @property
    def _validated(self) -> Path:
        """The file or the folder of the last model that has not seen the validation frames."""
        return before_validation(self.dir) if self._has_learnt_all or has_given_way(self.dir) else self.dir

    @contextmanager
    def recording(self, trainer: Trainer) -> Iterator[None]:
        """Wrap the `fit` of `trainer`: write the config and the split first, and make signals wait for a checkpoint."""
        if self.ranks.is_first:
            if has_given_way(self.dir):
                restore_student(self.dir)
                self._measured_steps = None
            save_config(self.dir, self.config)
            write_json(self.dir / "split.json", self.data.splits.record())
            save_samples(self.dir, self.data.loaders["train"].frames)
            self._loggers = self._stack.enter_context(opened(trainer.loggers, self.config))
        if self.checkpoint:
            log.info("Resuming from %s.", self.checkpoint)
        stopwatch = Stopwatch()
        try:
            with self.signals, spent_on("model"), off_the_default_stream(self.data.device):
                yield
        except MisconfigurationException as error:
            raise InputError(f"Lightning refuses the trainer's or the callbacks' settings: {error}") from error
        finally:
            self.data.close()
        if self.signals.caught:
            self.signals.deliver(self.signals.caught)
        verdict = self._metrics.get("distillation") if trainer.global_step == self._measured_steps else None
        self._metrics = self._describe(trainer, stopwatch.read()) | ({"distillation": verdict} if verdict else {})

    def measure_best_model(self) -> None:
        """Calibrate the saved model, measure it on held-out frames, and write `metrics.json` and the plots."""
        if not self.recorder.best_step:
            raise InputError(f"{self.dir} has no model, because no validation error was finite. Lower optimizer.lr.")
        if self.ranks.is_first:
            recorder = self.recorder
            plot_learning_curve(
                self.dir / "learning_curve.png", recorder.losses, recorder.validations, recorder.best_step
            )
            self._metrics |= self._measure_saved_model()
            write_json(self.dir / METRICS, self._metrics)
            for logger in self._loggers:
                logger.log_results(self._metrics, sorted(self.dir.glob("predictions_*.png")))
        self._metrics = self.ranks.gather(read_record(self.dir / METRICS))[0]

    def _has_finished(self, checkpoint: Path, callbacks: Sequence[Callback]) -> bool:
        state, metrics = SafeCheckpointIO().load_checkpoint(checkpoint), self._metrics
        self.recorder.take_over(state, learns_all="all train" in self.data.loaders)
        if (taken := state["global_step"]) > self.steps:
            raise InputError(f"{self.dir} cannot be resumed for {self.steps} steps: it has already taken {taken}.")
        stops_early = any(isinstance(callback, EarlyStopping) for callback in callbacks)
        is_trained = taken == self.steps or (stops_early and metrics.get("stopped_by") == EARLY_STOPPING)
        has_test = "test" in self.data.loaders or metrics.get("test")
        is_measured = not has_test or metrics.get("test_digests") == self._test_digests
        is_measured &= bool(self._rival) or not has_given_way(self.dir)
        return is_trained and is_measured and self._measured_steps == taken

    def _describe(self, trainer: Trainer, seconds: dict[str, float]) -> dict[str, Any]:
        loader = self.data.loaders["train"]
        return {
            "format_version": METRICS_FORMAT_VERSION,
            "posefeed": __version__,
            "train_seconds": self.recorder.seconds,
            "seconds": seconds,
            "steps": trainer.global_step,
            "best_step": self.recorder.best_step,
            "stopped_by": self.recorder.stopped_by,
            "measured_on": self.data.splits.measured_on,
            "val_step": self.recorder.last_validation if self._has_learnt_all else self.recorder.best_step,
            "test_digests": self._test_digests,
            "paths": {
                "device": str(self.data.device),
                "ranks": trainer.world_size,
                "precision": trainer.precision,
                "pipeline": asdict(loader.graph),
                "cache": asdict(loader.frames.read_path),
            },
        }

    def _measure_saved_model(self) -> dict[str, Any]:
        """Measuring the saved file, not the module, shows that the file is enough to predict with."""
        data, comparisons = self.data, {}
        # A model that is only measured on other test labels keeps its bytes, by which predictions know it.
        is_new = self._metrics["steps"] != self._measured_steps
        if is_new and self._calibrates and "val" in data.loaders:
            comparisons["Validation, uncalibrated"] = self._calibrate_confidence()
        if is_new and self._compiles and self._tries_precisions:
            self._choose_precision()
        if is_new and self._rival:
            student = ModelFile.open(self._validated)
            self._metrics["distillation"] = self._rival.judge(student, data.splits.val, self._predictor)
            if self._metrics["distillation"]["kept"] == "teacher":
                if "test" in data.loaders:
                    found = self._compare(self._predictor(ModelFile.open(self.dir)), "test")
                    self._metrics["distillation"]["student's test"] = pixel_errors(found, self._rig)
                self._rival.take_over(self.dir)
                comparisons.clear()
        files = {"val": ModelFile.open(self._validated), "test": ModelFile.open(self.dir)}
        curve = files["test"].card.confidence
        metrics: dict[str, Any] = {"confidence": curve and asdict(curve), "val": None, "test": None}
        for split, title in (("val", "Validation frames"), ("test", "Test frames")):
            if split in data.loaders:
                predictor = self._predictor(files[split])
                comparisons[title] = found = self._compare(predictor, split)
                metrics["runtime"] = asdict(predictor.runtime)
                labels, points = data.loaders[split].frames.labels, found.predicted[..., :2]
                found.write_csv(self.dir / f"predictions_{split}.csv")
                plot_predictions(self.dir / f"predictions_{split}.png", title, labels, points)
                plot_predictions(self.dir / f"worst_{split}.png", title, labels, points, worst=True)
                metrics[split] = pixel_errors(found, self._rig)
        learnt = of_people(data.splits.train_and_val)
        if is_new and not has_given_way(self.dir):
            self._store(**usual_for(learnt, comparisons.get("Validation frames")))
        metrics |= check_labels(self._predictor(files["test"]), learnt, self.dir)
        if curve:
            curves = {title: reliability_curve(each, curve.tolerance) for title, each in comparisons.items()}
            plot_reliability(self.dir / "reliability.png", curves, f"{curve.tolerance:.1f} px")
        return metrics

    def _calibrate_confidence(self) -> Comparison:
        """Store a new confidence curve in the model file, and return the validation frames as they were without one."""
        file = ModelFile.open(self._validated)
        card = replace(file.card, confidence=None)
        # A multi-animal model is given the labelled crops, so that its detector's misses do not bend the curve.
        plain = Predictor(file.network(), card, device=self.data.device, pipeline=self.data.pipeline)
        before = self._compare(plain, "val")
        areas = torch.cat([batch["bbox"][:, 2:].prod(dim=1) for batch in self.data.loaders["val"]]).numpy(force=True)
        least = _LEAST_TOLERANCE * math.sqrt(np.median(areas) / math.prod(card.image_size))
        if curve := ConfidenceCurve.fit(before.predicted[..., 2], before.errors, before.labels.hidden, least):
            log.info("Confidence is now the chance that a point is in sight, and within %.1f px.", curve.tolerance)
        else:
            log.warning("The validation frames have too few labelled points to calibrate the confidence.")
        self._store(confidence=curve)
        return before

    def _choose_precision(self) -> None:
        """Store the fastest harmless precision in the model file. It is measured on frames that are not for testing."""
        spread = spread_of(self.data.splits.train_and_val, _POSES_FOR_PRECISION)
        card = with_fastest_precision(ModelFile.open(self.dir), spread, self.data.pipeline)
        self._store(prefers_int8=card.prefers_int8, prefers_bfloat16=card.prefers_bfloat16)

    def _store(self, **facts: Any) -> None:
        """Change these `facts` in the card of the run's model, and in that of its validated weights."""
        for each in map(ModelFile.open, {self._validated, self.dir}):
            save_model(each.path, each.network(), replace(each.card, **facts))

    def _predictor(self, file: ModelFile) -> Predictor:
        runtime = "auto" if self._compiles or file.card.prefers_int8 or file.card.prefers_bfloat16 else "torch"
        return Predictor.load(file, device=self.data.device, runtime=runtime, pipeline=self.data.pipeline)

    def _compare(self, predictor: Predictor, split: str) -> Comparison:
        frames = self.data.loaders[split].frames
        fitting = None if has_given_way(self.dir) else frames  # A teacher sees other pixels than its student.
        return Comparison.by_points(frames.labels, *predictor.poses_in(frames.labels, fitting))


@runtime_checkable
class RunLogger(Protocol):
    """A Lightning logger with three more methods, which the first rank calls."""

    def open(self, config: dict[str, Any]) -> None:
        """Begin or continue the run that has this `config`, as plain values."""

    def log_results(self, metrics: dict[str, Any], pictures: list[Path]) -> None:
        """Take the `metrics` of `metrics.json`, and the `pictures` of predictions against labels."""

    def close(self, *, failed: bool) -> None:
        """End the run. It has `failed` if it ends in an error or a signal."""


@contextmanager
def opened(loggers: Iterable[object], config: dict[str, Any]) -> Iterator[list[RunLogger]]:
    """Open those of the `loggers` that are a `RunLogger` with the run's `config`, and close them after the block."""
    own, failed = [logger for logger in loggers if isinstance(logger, RunLogger)], True

    def close(logger: RunLogger) -> None:
        logger.close(failed=failed)

    with ExitStack() as stack:
        for logger in own:
            stack.callback(close, logger)
            logger.open(config)
        yield own
        failed = False
