"""`posefeed check`."""

import logging

import torch

from posefeed.builders.schema import TrainConfig
from posefeed.cli.assembly import Assembly

log = logging.getLogger(__name__)


def check(config: TrainConfig) -> None:
    Assembly(config).build(torch.device("cpu"), download=False, thorough=True)
    log.info("No errors: the dataset is ready to train on.")
