"""Importing the optional libraries, and those that would otherwise report their use to their makers."""

import os
from importlib import import_module
from typing import Any

from posefeed.core.shell import installer
from posefeed.errors import UnavailableError

NO_TELEMETRY = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "WANDB_ERROR_REPORTING": "false",
}


def install_command(extra: str) -> str:
    """Return a sentence that tells the user how to install the package's `extra`, such as "jax"."""
    return f'In the posefeed folder, run `{installer(extra)}`, or `pip install ".[{extra}]"`.'


def turn_off_telemetry() -> None:
    """Set the variables that stop libraries from reporting their use. One that the user has set is left as it is."""
    for name, value in NO_TELEMETRY.items():
        os.environ.setdefault(name, value)


def import_extra(module: str, extra: str, wanted_by: str) -> Any:
    """Import an optional library, or raise an error that says what wanted it and which `extra` installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise UnavailableError(f"{wanted_by} needs {module} ({error}). {install_command(extra)}") from error
