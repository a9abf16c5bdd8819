"""Lightning checkpoints that appear by rename, carry a version, and are loaded as plain data."""

import io
import pickle
import zipfile
import zlib
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from posefeed.core import migrations
from posefeed.core.files import atomic_path
from posefeed.errors import InputError

FORMAT_VERSION = 1
_VERSION_KEY = "posefeed_format_version"

_DAMAGE = (EOFError, KeyError, OSError, RuntimeError, ValueError, pickle.PickleError, zipfile.BadZipFile, zlib.error)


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
            history["recipe"] = migrations.recipe(history["recipe"])
        return checkpoint
