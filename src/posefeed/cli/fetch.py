"""`posefeed fetch`."""

import logging

from huggingface_hub.constants import HF_HUB_CACHE

from posefeed.builders.schema import FetchConfig
from posefeed.models.building import model_component

log = logging.getLogger(__name__)


def fetch(config: FetchConfig) -> None:
    """Build the model in `config` at an arbitrary size, which downloads whatever it needs."""
    model_component(config.model)(num_keypoints=1, image_size=(224, 224), num_views=2)
    if config.model.get("pretrained") is True:
        log.info("The weights are in %s. Training needs no network on a machine that sees that folder.", HF_HUB_CACHE)
    else:
        log.info("This model has nothing to download.")
