"""`posefeed predict`."""

import logging

from posefeed.cli.schema import PredictConfig
from posefeed.cli.sweeps import job_dir
from posefeed.formats.problems import Problems
from posefeed.inference.predictor import Predictor
from posefeed.inference.tasks import plan_tasks
from posefeed.inference.videos import VideoSettings, predict_to_files
from posefeed.models.saved import find_model

log = logging.getLogger(__name__)


def predict(config: PredictConfig) -> None:
    """A video that fails does not stop the others; the command fails once they are done."""
    model_file = find_model(config.checkpoint)
    predictor = Predictor.load(model_file, device=config.device, batch_size=config.batch_size)
    settings = VideoSettings(
        output_dir=job_dir(config.output_dir),
        pipeline=config.pipeline.name,
        decoder=config.decoder,
        overlay=config.overlay,
        min_confidence=config.min_confidence,
    )
    problems = Problems()
    for task in plan_tasks(config.input, config.bbox, predictor.card):
        with problems.caught():
            log.info("%s", predict_to_files(predictor, model_file, task, settings))
    problems.settle(limit=None)
