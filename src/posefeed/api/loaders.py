"""The loaders that a training config describes, for a loop of one's own in PyTorch or JAX."""

from collections.abc import Sequence
from functools import cached_property

import hydra
import torch
from hydra.core.global_hydra import GlobalHydra
from omegaconf import DictConfig

from posefeed.builders.overrides import quote_overrides
from posefeed.builders.schema import TrainConfig
from posefeed.cli.assembly import Assembly
from posefeed.cli.main import default_conf
from posefeed.core.devices import resolve_device
from posefeed.data.loader import LabelledLoader
from posefeed.errors import InputError, check_choice
from posefeed.pipelines.prepare import PrepareDALI
from posefeed.pipelines.wrapper import LitDaliWrapper, Stage


class Loaders:
    """`config` is a list of `train.py`'s overrides, or a config that Hydra has composed from `conf/train.yaml`."""

    def __init__(self, config: Sequence[str] | DictConfig = (), *, device: str | torch.device = "auto") -> None:
        if not isinstance(config, DictConfig):
            if isinstance(config, str) or GlobalHydra.instance().is_initialized():
                raise InputError("Loaders takes a list of overrides; or, inside a Hydra app, its composed config.")
            with hydra.initialize_config_dir(str(default_conf()), version_base="1.3"):
                config = hydra.compose("train", quote_overrides(config))
        with torch.random.fork_rng([]):  # Building the model, which tells what data it takes, seeds torch.
            self._parts = Assembly(TrainConfig.read(config)).build(resolve_device(device), download=False)
        self.keypoint_names, self.image_size = self._parts.card.keypoint_names, self._parts.card.image_size

    def labelled(self, split: str = "train") -> LabelledLoader:
        check_choice("split", split, self._parts.data.loaders)
        return self._parts.data.loaders[split]

    def videos(self, stage: Stage = "train") -> LitDaliWrapper:
        """Windows of the videos that the config's `unlabelled` node names: shuffled and augmented, or in order."""
        return self._videos(stage)

    @property
    def video_files(self) -> list[list[str]]:
        """`[view][video_index]`."""
        return self._videos.filenames

    @cached_property
    def _videos(self) -> PrepareDALI:
        return self._parts.open_unlabelled().prepared
