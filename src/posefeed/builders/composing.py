"""Composing a config from conf/ without a command line."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import ConfigCompositionException, HydraException
from omegaconf import DictConfig, OmegaConf

import posefeed
from posefeed.builders.overrides import adding_or_setting
from posefeed.core.components import unknown_key
from posefeed.core.nested import all_keys
from posefeed.errors import MissingFileError


def default_conf() -> Path:
    """Return the configs that the wheel ships, or in a clone its `conf/`."""
    package = Path(posefeed.__file__).parent
    return package / "conf" if (package / "conf").is_dir() else package.parents[1] / "conf"


def compose(conf: Path, config_name: str, overrides: Sequence[str]) -> DictConfig:
    """Compose the config `config_name` in the folder `conf`, with quoted `overrides`. It works in a Hydra app too."""
    if not conf.is_dir():
        raise MissingFileError(f"The folder of configs {conf} does not exist.")
    outer = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(conf.absolute()), version_base="1.3"):
            return hydra.compose(config_name, adding_or_setting(overrides))
    finally:
        GlobalHydra.instance().hydra = outer


@contextmanager
def similar_keys(conf: Path, config_name: str, overrides: Sequence[str]) -> Iterator[None]:
    """Within the block, answer a misspelt key with the nearest ones. Hydra's own advice is to add the key.

    Args:
        conf: The folder of configs.
        config_name: The config that is being composed.
        overrides: Its overrides.
    """
    try:
        yield
    except ConfigCompositionException as error:
        if not (match := re.search(r"Could not override '([^']+)'", str(error))):
            raise
        keys = groups = {folder.name for folder in conf.iterdir() if folder.is_dir()}
        choices = [override for override in overrides if override.partition("=")[0] in groups - {match[1]}]
        with suppress(HydraException):
            keys = groups | all_keys(OmegaConf.to_container(compose(conf, config_name, choices)))
        raise unknown_key(match[1], keys - {match[1]}) from error
