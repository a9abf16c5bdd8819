"""From the config of `posefeed evaluate` to its figures."""

from typing import Any

from posefeed.builders.schema import EvaluateConfig
from posefeed.core.components import Component, checked_against
from posefeed.core.ownership import OutputFolder
from posefeed.errors import InputError
from posefeed.evaluation.scores import Scorer
from posefeed.inference.predictor import Predictor
from posefeed.jobs.evaluating import measure_files, measure_model
from posefeed.jobs.prediction_files import prediction_files
from posefeed.pipelines.graphs import Pipeline
from posefeed.runs.folder import MODEL


def run_evaluation(config: EvaluateConfig) -> dict[str, Any]:
    """Measure the model or the predictions that `config` names, and return what `metrics.json` holds."""
    if config.output_dir and (config.output_dir / MODEL).exists():
        raise InputError(
            f"{config.output_dir} is a run folder, with a metrics.json of its own. Choose another output_dir."
        )
    if config.checkpoint and not config.predictions:
        pipeline = checked_against(Pipeline, "pipeline", Component("pipeline", config.pipeline)())
        predictor = Predictor.load(config.checkpoint, device=config.device, runtime=config.runtime, pipeline=pipeline)
        measured = measure_model(predictor, config.labels, config.blank, config.bbox)
    elif config.predictions and not config.checkpoint:
        measured = measure_files(prediction_files(config.predictions), config.labels, config.blank)
    else:
        raise InputError("Give either checkpoint=RUN or predictions=FILE, to measure against the labels.")
    scorer = Scorer(**config.model_dump(include=set(Scorer.__dataclass_fields__)))
    folder = OutputFolder(config.output_dir, config.overwrite) if config.output_dir else None
    return measured.report(scorer, folder, config.identities)
