"""`posefeed check`."""

import logging

import torch

from posefeed.cli.assembly import Assembly
from posefeed.cli.schema import TrainConfig

log = logging.getLogger(__name__)


def check(config: TrainConfig) -> None:
    Assembly(config).build(torch.device("cpu"), download=False, thorough=True)
    log.info("No errors: the dataset is ready to train on.")
