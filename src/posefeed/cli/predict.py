"""`posefeed predict`."""

from pathlib import Path

from posefeed.api.scripts import load_script
from posefeed.builders.predict_components import PredictComponents
from posefeed.builders.schema import PredictConfig
from posefeed.cli.sweeps import job_dir, on_the_least_busy_gpu
from posefeed.errors import InputError, UnfinishedError


def predict(config: PredictConfig, script: Path | None = None) -> None:
    """Run the `script` predict.py with `config`."""
    config = config.model_copy(update={"output_dir": job_dir(config.output_dir, unless_swept="shard")})
    try:
        with on_the_least_busy_gpu(config.device):
            load_script("predict", script).predict(config, PredictComponents(config))
    except UnfinishedError as error:  # The log has just listed the causes.
        raise InputError(error.summary) from error
