"""`posefeed preview`."""

import logging
from contextlib import closing
from itertools import islice

import torch

from posefeed.api.training import prepare_only
from posefeed.builders.schema import PreviewConfig
from posefeed.core.ownership import OutputFolder
from posefeed.pipelines.portable_graph import to_images
from posefeed.viz.plots import plot_batches

log = logging.getLogger(__name__)


def preview(config: PreviewConfig) -> None:
    """Draw the first batches that training with the same `config` would get."""
    data = prepare_only(config).data
    with closing(data.loaders["train"].endless()) as stream:
        batches = list(islice(stream, config.batches))
    with OutputFolder(config.output.parent, config.overwrite).writing(config.output.name) as staged:
        plot_batches(
            staged,
            to_images(torch.cat([batch["frames"] for batch in batches])),
            torch.cat([batch["keypoints"] for batch in batches]).numpy(),
            data.splits.train,
            torch.cat([batch["index"] for batch in batches]).tolist(),
        )
    log.info("Wrote %s", config.output)
