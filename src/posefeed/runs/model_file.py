"""`model.safetensors`, with the weights and all else that predicting needs, and the sample frames beside it."""

import json
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors
import safetensors.torch
import torch
import xxhash
from pydantic import TypeAdapter, ValidationError
from torch import Tensor, nn

from posefeed import __version__
from posefeed.core import migrations
from posefeed.core.files import StrPath, atomic_path
from posefeed.data.frames import LabelledFrames
from posefeed.errors import InputError, MissingFileError, PosefeedError
from posefeed.geometry.spaces import Size
from posefeed.models.building import build_model
from posefeed.models.card import ModelCard
from posefeed.models.detector import DETECTOR, AnchorDetector
from posefeed.runs.trust import check_trusted
from posefeed.runs.weights import check_finite

FILE_NAME = "model.safetensors"
FORMAT_VERSION = 2
_LONGEST_SIDE = 16384
SAMPLES = "samples.safetensors"  # Training frames, on which compiled models are checked and int8 ones calibrated.
_SAMPLE_COUNT = 48
_SAMPLES_FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False, repr=False)
class ModelFile:
    """A model file that has been read once, so that its digest, card and weights always belong together.

    Attributes:
        path: Where it was read from.
        digest: A hash of its bytes, by which predictions know their model.
        card: Everything besides the weights.
        weights: The network's `state_dict`, on the CPU.
    """

    path: Path
    digest: str
    card: ModelCard
    weights: dict[str, Tensor]

    @classmethod
    def open(cls, run: StrPath) -> Self:
        """Read the model of the run folder `run`, or the model file of that name. Nothing is built or unpickled."""
        path = find_model(Path(run))
        data = path.read_bytes()
        try:
            weights, metadata = safetensors.torch.load(data), _header(data)[0]["__metadata__"]
            version, facts = int(metadata["format_version"]), json.loads(metadata["card"])
        except (safetensors.SafetensorError, KeyError, ValueError, TypeError, RecursionError) as error:
            raise InputError(
                f"{path} is damaged or is not a posefeed model ({error}). Give a run folder, or its {FILE_NAME}."
            ) from None
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, from posefeed {metadata.get('posefeed')}. Upgrade posefeed."
            )
        if "checksum" in metadata and metadata["checksum"] != _checksum(metadata["card"], weights):
            raise InputError(f"{path} is damaged: its contents do not match its checksum. Copy it again.")
        try:
            card = TypeAdapter(ModelCard).validate_python(facts)
        except ValidationError as error:
            raise InputError(f"{path} is damaged: its card has no valid {error.errors()[0]['loc']}.") from None
        if not (card.keypoint_names and all(1 <= side <= _LONGEST_SIDE for side in card.image_size)):
            raise InputError(f"{path} is damaged: its card has no keypoints, or an impossible image size.")
        card.architecture.update(migrations.model_arguments(card.architecture.get("_target_"), version))
        return cls(path, xxhash.xxh3_128_hexdigest(data), card, weights)

    @property
    def record(self) -> dict[str, str]:
        """The file's path and digest, as predictions record them."""
        return {"path": str(self.path.absolute()), "xxh3": self.digest}

    @property
    def network_digest(self) -> str:
        """A hash of the weights and of what the network is built from. The rest of the card does not change it."""
        card = self.card
        return _checksum(json.dumps([card.architecture, card.image_size, card.views], sort_keys=True), self.weights)

    @property
    def folder(self) -> Path:
        """The folder of its run."""
        return self.path.parents[1] if self.path.parent.name == "checkpoints" else self.path.parent

    @cached_property
    def samples(self) -> Tensor | None:
        """The (N, H, W, 3) uint8 training frames in that folder, or None if there are none of the model's size."""
        try:
            frames = safetensors.torch.load((self.folder / SAMPLES).read_bytes())["frames"]
        except (OSError, KeyError, safetensors.SafetensorError):
            return None
        return frames if frames.shape[1:] == (*self.card.image_size, 3) and len(frames) else None

    def detector(self, size: Size) -> Self:
        """Return a multi-animal model's detector as a model of its own, for frames of this `size` (H, W)."""
        found, prefix = self.card.detection, f"{DETECTOR}."
        assert found is not None
        target = f"{AnchorDetector.__module__}.{AnchorDetector.__name__}"
        names = [found.anchor or "middle", *found.unique_parts]
        card = ModelCard({"_target_": target, "channels": found.channels}, names, size)
        weights = {name.removeprefix(prefix): each for name, each in self.weights.items() if name.startswith(prefix)}
        return type(self)(self.path, f"{self.digest} detector {size}", card, weights)

    def network(self) -> nn.Module:
        """Build the network with these weights, on the CPU and in evaluation mode. Nothing is downloaded."""
        check_trusted(self.card.architecture, self.path)
        try:
            model = build_model(self.card, str(self.path), download=False)
        except Exception as error:  # A card can give a network any arguments, and so cause any error.
            cause = str(error).removeprefix(str(self.path)).lstrip(".: ") or repr(error)
            raise InputError(f"{self.path} describes a model that cannot be built: {cause}") from error
        check_finite(self.weights, model.state_dict(), self.path)
        try:
            model.load_state_dict(self.weights)
        except RuntimeError as error:
            target = self.card.architecture["_target_"]
            raise InputError(f"{self.path} does not fit {target} as it is now: {str(error)[:400]}") from None
        return model.eval()


def save_model(path: Path, model: nn.Module, card: ModelCard) -> None:
    """Write the weights of `model`, with its `card`, to `path`."""
    weights = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in model.state_dict().items()}
    facts = json.dumps(asdict(card.without_folders()))
    metadata = {"format_version": str(FORMAT_VERSION), "posefeed": __version__, "card": facts}
    metadata["checksum"] = _checksum(metadata["card"], weights)
    with atomic_path(path) as partial:
        partial.write_bytes(_with_sorted_header(safetensors.torch.save(weights, metadata)))


def _with_sorted_header(data: bytes) -> bytes:
    """Sort the header, which safetensors orders at random. Predictions know their model by a hash of its bytes."""
    entries, end = _header(data)
    header = json.dumps(entries, sort_keys=True, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    return len(header).to_bytes(8, "little") + header + data[end:]


def find_model(run: Path, key: str = "checkpoint") -> Path:
    """Return the model file in the folder `run`, or `run` itself if that is a file. Errors call it `key`."""
    path = run / FILE_NAME if run.is_dir() else run
    if not path.is_file():
        raise MissingFileError(f"{path} does not exist. The {key} is a run folder of train.py, or its {FILE_NAME}.")
    return path


def _header(data: bytes) -> tuple[dict[str, Any], int]:
    """Return the header of a safetensors file, and where the tensors begin."""
    end = 8 + int.from_bytes(data[:8], "little")
    return json.loads(data[8:end]), end


def is_intact(path: Path) -> bool:
    """Return whether there is an undamaged model file at `path`."""
    try:
        ModelFile.open(path)
    except PosefeedError:
        return False
    return True


def holds_weights(path: Path, model: nn.Module) -> bool:
    """Return whether the file at `path` is an intact model with exactly the weights of `model`."""
    return is_intact(path) and _checksum("", ModelFile.open(path).weights) == _checksum("", model.state_dict())


def _checksum(card: str, weights: dict[str, Tensor]) -> str:
    digest = xxhash.xxh3_128(card.encode())
    for name, tensor in sorted(weights.items()):
        digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def save_samples(run_dir: Path, frames: LabelledFrames) -> None:
    """Save up to 48 of the training `frames` in `run_dir`."""
    rows = np.random.default_rng(0).permutation(len(frames))[:_SAMPLE_COUNT].tolist()
    images = torch.stack([frames[row]["frame"].cpu() for row in rows])
    with atomic_path(run_dir / SAMPLES) as partial:
        partial.write_bytes(
            safetensors.torch.save({"frames": images}, {"format_version": str(_SAMPLES_FORMAT_VERSION)})
        )
