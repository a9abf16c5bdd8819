"""Errors in the user's terms."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

import hydra
from hydra.errors import ConfigCompositionException, HydraException, MissingConfigException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from posefeed.core.components import unknown_key
from posefeed.core.console import console
from posefeed.core.extras import install_command
from posefeed.core.nested import all_keys
from posefeed.errors import PosefeedError, describe


def explain(error: Exception) -> str | None:
    """None if it is a bug, or if the user has asked for tracebacks."""
    if os.environ.get("POSEFEED_TRACEBACK") == "1":
        return None
    if type(error).__name__ == "OutOfMemoryError":  # Torch's, which this module must not import.
        return "The GPU is out of memory. Lower the batch size (loader.batch_size, or batch_size) or image_side."
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, option = error.missing_cfg_file.rpartition("/")
        if group.startswith("hydra/") and option.startswith(("joblib", "submitit", "optuna")):
            return f"{group}={option} needs a Hydra plugin. {install_command('sweeps')}"
        return f"{group}={option} is not an option. Choose from {', '.join(error.options)}."
    if isinstance(error, HydraException) and error.__cause__:
        return f"{str(error).strip()} {str(error.__cause__).partition(chr(10))[0]}".strip()
    known = isinstance(error, PosefeedError | OSError | HydraException | OmegaConfBaseException)
    return describe(error) if known else None


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if message := explain(error):
            fail(message)
        raise
    except KeyboardInterrupt:
        fail("Interrupted.", status=130)


@contextmanager
def similar_keys(conf: Path, config_name: str, overrides: list[str]) -> Iterator[None]:
    """Hydra's own advice for a misspelt key is to add it."""
    try:
        yield
    except ConfigCompositionException as error:
        if not (match := re.search(r"Could not override '([^']+)'", str(error))):
            raise
        groups = {folder.name for folder in conf.iterdir() if folder.is_dir()}
        choices = [override for override in overrides if override.partition("=")[0] in groups]
        try:
            with hydra.initialize_config_dir(str(conf), version_base="1.3"):
                keys = all_keys(OmegaConf.to_container(hydra.compose(config_name, choices)))
        except HydraException:
            keys = set()
        raise unknown_key(match[1], (keys | groups) - {match[1]}) from error


def print_error(message: str) -> None:
    console.print(f"Error: {message}", style="red")


def fail(message: str, status: int = 1) -> NoReturn:
    print_error(message)
    raise SystemExit(status)
