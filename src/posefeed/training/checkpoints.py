"""Lightning checkpoints that appear by rename, are loaded as plain data, and resume only with the same settings."""

import inspect
import io
import json
import pickle
import zipfile
import zlib
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from posefeed.core import migrations
from posefeed.core.components import find_target, flattened
from posefeed.core.files import atomic_path
from posefeed.errors import InputError

FORMAT_VERSION = 2
_VERSION_KEY = "posefeed_format_version"
DIGESTS_BY_NAME = "digest of each "  # Begins the key of a setting that has a hash for each file of one kind.

_DAMAGE = (EOFError, KeyError, OSError, RuntimeError, ValueError, pickle.PickleError, zipfile.BadZipFile, zlib.error)
_NOT_SET = "not set"


class SafeCheckpointIO(TorchCheckpointIO):
    """Lightning's plugin for reading and writing checkpoints."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        """Write `checkpoint` to `path` by renaming. `storage_options` is not used."""
        buffer = io.BytesIO()  # Writing to the file itself, torch would hide a full disk in an error of its own.
        torch.save(checkpoint | {_VERSION_KEY: FORMAT_VERSION}, buffer)
        with atomic_path(Path(path)) as partial:
            partial.write_bytes(buffer.getbuffer())

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        """Read the checkpoint at `path` onto the CPU as plain data, whatever `map_location` and `weights_only` say."""
        try:
            with zipfile.ZipFile(path) as archive:  # Torch writes a checksum for each tensor, but never checks it.
                if damaged := archive.testzip():
                    raise zipfile.BadZipFile(damaged)
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
            version = checkpoint[_VERSION_KEY]
        except _DAMAGE as error:
            raise InputError(
                f"{path} is damaged or is not a posefeed checkpoint. Train into another run_dir."
            ) from error
        if version > FORMAT_VERSION:
            raise InputError(f"{path} has format version {version}, from a later posefeed. Upgrade to resume it.")
        if history := checkpoint.get("callbacks", {}).get("Recorder"):
            implied = migrations.model_arguments(history["recipe"].get("model._target_"), version)
            history["recipe"] = flattened({"model": implied}) | migrations.recipe(history["recipe"])
        return checkpoint


def check_same_settings(stored: dict[str, Any], now: dict[str, Any], run_dir: Path) -> None:
    """Raise `InputError`, naming the setting, unless the run in `run_dir` can be continued.

    The config's settings have dotted keys. An argument that only one side has is compared with its default, and any
    other setting that the checkpoint lacks passes.
    """
    stored, now = _comparable(stored), _comparable(now)
    for key in {**stored, **now}:
        if key not in stored and "." not in key:
            continue
        before, after = (side[key] if key in side else _default_of(key, now) for side in (stored, now))
        if key.startswith(DIGESTS_BY_NAME):
            _check_same_files(key.removeprefix(DIGESTS_BY_NAME), before, after, run_dir)
        elif before != after:
            is_digest = key.startswith("digest of ")
            change = "has changed" if is_digest else f"was {before}, and is now {after}"
            remedy = "Restore the files, or use" if is_digest else "Use the settings in its config.yaml, or"
            raise InputError(f"{run_dir} cannot be resumed: its {key} {change}. {remedy} another run_dir.")


def _check_same_files(kind: str, before: dict[str, str], after: dict[str, str], run_dir: Path) -> None:
    for name in {**before, **after}:
        if before.get(name) != after.get(name):
            change = "is new" if name not in before else "is gone" if name not in after else "has changed"
            raise InputError(
                f"{run_dir} cannot be resumed: the {kind} {name} {change}. Restore the files, or use another run_dir."
            )


def _comparable(settings: dict[str, Any]) -> dict[str, Any]:
    if videos := settings.get("unlabelled video"):  # Their folder changes when the project is moved.
        settings = settings | {"unlabelled video": [Path(str(each)).name for each in videos]}
    return {key: value for key, value in settings.items() if not key.endswith(("._partial_", "._convert_"))}


def _default_of(key: str, settings: dict[str, Any]) -> Any:
    node, _, name = key.rpartition(".")
    if f"{node}._target_" not in settings:
        return _NOT_SET
    parameter = inspect.signature(find_target(node, settings[f"{node}._target_"])).parameters.get(name)
    if parameter is None or parameter.default is parameter.empty:
        return _NOT_SET
    return json.loads(json.dumps(parameter.default, default=str))
