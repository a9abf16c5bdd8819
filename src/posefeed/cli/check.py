"""`posefeed check`."""

import logging

from posefeed.api.training import prepare_only
from posefeed.builders.schema import CheckConfig, TrainConfig

log = logging.getLogger(__name__)


def check(config: TrainConfig) -> None:
    """List every problem of the dataset in `config`, and raise if one would stop training."""
    prepare_only(CheckConfig.model_construct(**dict(config)))
    log.info("No errors: the dataset is ready to train on.")
