"""Building the `_target_` nodes of a config for predicting."""

from pathlib import Path

import torch

from posefeed.builders.postprocessing import build_postprocess, build_triangulator
from posefeed.builders.schema import PredictConfig
from posefeed.core.components import Component, checked_against, with_arguments
from posefeed.errors import InputError
from posefeed.inference.predictor import Predictor
from posefeed.jobs.tables import PARTIAL_TABLE
from posefeed.pipelines.graphs import Pipeline
from posefeed.postprocess.protocols import Postprocess, Postprocess3D
from posefeed.runs.ensembles import Models
from posefeed.writers.diagnostics import DiagnosticsWriter
from posefeed.writers.h5 import H5Writer
from posefeed.writers.overlay import OverlayWriter
from posefeed.writers.protocols import SessionWriter, Writer, takes_3d
from posefeed.writers.three_d import ThreeDWriter


class PredictComponents:
    """The `make` of predict.py. Making it checks every node of `config`, and each method then builds one."""

    def __init__(self, config: PredictConfig) -> None:
        self.config = config
        self._pipeline = Component("pipeline", config.pipeline)
        if config.postprocess:
            Component("postprocess", config.postprocess)
        self._writers = {name: Component(f"writers.{name}", node) for name, node in config.writers.items() if node}

    def pipeline(self) -> Pipeline:
        """Build what normalises the frames."""
        return checked_against(Pipeline, "pipeline", self._pipeline())

    def postprocess(self) -> Postprocess | None:
        """Build what makes better tracks from the raw ones, if anything does."""
        return build_postprocess(self.config.postprocess) if self.config.postprocess else None

    def writers(self) -> list[Writer | SessionWriter]:
        """Build the chosen writers, after those of diagnostics and of 3D points, which run wherever they apply."""
        config = self.config
        chosen = {name: with_arguments(make(), config.writers[name] or {}) for name, make in self._writers.items()}
        if config.h5:
            chosen.setdefault("h5", H5Writer())
        if config.overlay:
            chosen.setdefault("overlay", OverlayWriter(config.min_confidence))
        taken = {".csv", ".json", PARTIAL_TABLE}
        for name, writer in chosen.items():
            if not isinstance(writer, SessionWriter):
                suffix = checked_against(Writer, f"writers.{name}", writer).suffix
                if suffix.lower() in taken or Path(suffix).name != suffix or not suffix:
                    raise InputError(
                        f"writers.{name}: its suffix {suffix!r} is taken, or is no ending of a file's name."
                    )
                taken.add(suffix.lower())
        further = [writer for writer in chosen.values() if takes_3d(writer)]
        in_3d = made if isinstance(made := self.postprocess(), Postprocess3D) else None
        three_d = ThreeDWriter(build_triangulator(config), "overlay" in chosen, further, in_3d)
        return [DiagnosticsWriter(config.frames_to_label), three_d, *chosen.values()]

    def predictor(self, file: Models, pipeline: Pipeline) -> Predictor:
        """Load the model in `file`, to see its frames through `pipeline`. Shards spread themselves over the GPUs."""
        config, device = self.config, self.config.device
        if device in ("auto", "cuda", "gpu") and config.num_shards > 1 and torch.cuda.is_available():
            device = f"cuda:{config.shard % torch.cuda.device_count()}"
        options = config.model_dump(include={"batch_size", "runtime", "min_detection", "animals"})
        return Predictor.load(file, device=device, pipeline=pipeline, **options)
