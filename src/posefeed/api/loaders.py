"""The loaders that a training config describes, for a loop of one's own in PyTorch or JAX."""

from collections.abc import Sequence
from functools import cached_property

import torch
from omegaconf import DictConfig

from posefeed.api.overrides import compose, default_conf, quote_overrides
from posefeed.api.scripts import load_script
from posefeed.builders.schema import TrainConfig
from posefeed.builders.train_components import TrainComponents
from posefeed.builders.training import unlabelled_video
from posefeed.core.devices import resolve_device
from posefeed.data.loader import LabelledLoader
from posefeed.errors import InputError, check_choice
from posefeed.pipelines.prepare import PrepareDALI
from posefeed.pipelines.wrapper import LitDaliWrapper, Stage


class Loaders:
    """The batches that training would get, without the training.

    Args:
        config: A list of `train.py`'s overrides, or a config that Hydra has composed from `conf/train.yaml`.
        device: Where batches are delivered. `"auto"` is a GPU if there is one.

    Attributes:
        keypoint_names: The K keypoints, in the order of the batches.
        image_size: The height and width of the frames in pixels.
    """

    def __init__(self, config: Sequence[str] | DictConfig = (), *, device: str | torch.device = "auto") -> None:
        if isinstance(config, str):
            raise InputError("Loaders takes a list of overrides, or a config that Hydra has composed.")
        if not isinstance(config, DictConfig):
            config = compose(default_conf(), "train", quote_overrides(config))
        self._make = TrainComponents(TrainConfig.read(config), resolve_device(device), trains=False)
        with torch.random.fork_rng([]):  # Building the model, which tells what data it takes, seeds torch.
            self._parts = load_script("train").prepare(self._make.config, self._make)
        self.keypoint_names, self.image_size = self._parts.card.keypoint_names, self._parts.card.image_size

    def labelled(self, split: str = "train") -> LabelledLoader:
        """Return the loader of the labelled frames in `split`: `"train"`, `"val"` or `"test"`."""
        check_choice("split", split, self._parts.data.loaders)
        return self._parts.data.loaders[split]

    def videos(self, stage: Stage = "train") -> LitDaliWrapper:
        """Return windows of the unlabelled videos: shuffled and augmented, or with the `stage` "predict", in order."""
        return self._videos(stage)

    @property
    def video_files(self) -> list[list[str]]:
        """The paths of those videos, as `[view][video_index]`."""
        return self._videos.filenames

    @cached_property
    def _videos(self) -> PrepareDALI:
        parts = self._parts
        return unlabelled_video(parts.dataset, parts.model, parts.losses, self._make, parts.data.pipeline).prepared
