"""`posefeed check`."""

import logging

from posefeed.cli.datasets import prepare_dataset
from posefeed.cli.schema import TrainConfig

log = logging.getLogger(__name__)


def check(config: TrainConfig) -> None:
    prepare_dataset(config, thorough=True)
    log.info("No errors: the dataset is ready to train on.")
