"""`posefeed check`."""

import logging

from posefeed.cli.datasets import loading_options, prepare_dataset
from posefeed.cli.schema import TrainConfig
from posefeed.data.flips import flip_pairs_for

log = logging.getLogger(__name__)


def check(config: TrainConfig) -> None:
    augmentation = loading_options(config)["augmentation"]
    labels = prepare_dataset(config, thorough=True).splits.train
    flip_pairs_for(labels, config.dataset.flip_pairs, flips=augmentation.flip > 0)
    log.info("No errors: the dataset is ready to train on.")
