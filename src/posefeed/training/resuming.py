"""Deciding whether a checkpoint was trained with the settings and the data that are given now."""

import inspect
import json
from pathlib import Path
from typing import Any

from posefeed.core.components import find_target
from posefeed.errors import InputError

_NOT_SET = "not set"


def check_same_settings(stored: dict[str, Any], now: dict[str, Any], run_dir: Path) -> None:
    """Raise `InputError`, naming the setting, unless the run in `run_dir` can be continued.

    An argument that only one side has is compared with its default. Any other setting that the checkpoint lacks passes.

    Args:
        stored: The checkpoint's settings. Those of the config have dotted keys.
        now: The same for this command.
        run_dir: The run folder, for the message.
    """
    stored, now = _comparable(stored), _comparable(now)
    for key in {**stored, **now}:
        if key not in stored and "." not in key:
            continue
        before, after = (side[key] if key in side else _default_of(key, now) for side in (stored, now))
        if before != after:
            is_digest = key.startswith("digest of ")
            change = "has changed" if is_digest else f"was {before}, and is now {after}"
            remedy = "Restore the files, or use" if is_digest else "Use the settings in its config.yaml, or"
            raise InputError(f"{run_dir} cannot be resumed: its {key} {change}. {remedy} another run_dir.")


def _comparable(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if not key.endswith(("._partial_", "._convert_"))}


def _default_of(key: str, settings: dict[str, Any]) -> Any:
    node, _, name = key.rpartition(".")
    if f"{node}._target_" not in settings:
        return _NOT_SET
    parameter = inspect.signature(find_target(node, settings[f"{node}._target_"])).parameters.get(name)
    if parameter is None or parameter.default is parameter.empty:
        return _NOT_SET
    return json.loads(json.dumps(parameter.default, default=str))
