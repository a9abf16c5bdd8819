"""`model.safetensors`: the weights, and in its metadata everything else that predicting needs."""

import json
import logging
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from pydantic import TypeAdapter, ValidationError
from torch import nn

from posefeed import __version__
from posefeed.core.components import Component, find_target
from posefeed.core.files import atomic_path
from posefeed.errors import InputError, MissingFileError, some_of
from posefeed.geometry.boxes import BoxRule
from posefeed.geometry.spaces import Size
from posefeed.models.forward import encode_window, staged
from posefeed.models.priors import Priors
from posefeed.models.protocols import Prediction
from posefeed.video.index import VideoIndex

log = logging.getLogger(__name__)

FILE_NAME = "model.safetensors"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class ModelCard:
    architecture: dict[str, Any]  # The `model` config: `_target_` and its arguments.
    keypoint_names: list[str]
    image_size: Size
    skeleton: list[tuple[str, str]] = field(default_factory=list)
    box_rule: BoxRule | None = None  # If it was trained on crops: how to make such boxes for a video.
    individuals: list[str] = field(default_factory=list)
    views: list[str] = field(default_factory=list)
    priors: Priors | None = None
    source_sizes: list[Size] = field(default_factory=list)  # The commonest among the labelled images.

    def warn_if_resized(self, video: VideoIndex) -> None:
        """Priors, view votes and box rules are all in the labelled images' pixels."""
        if self.source_sizes and (video.height, video.width) not in self.source_sizes:
            log.warning(
                "%s is %dx%d, as no labelled image was. What was fitted in pixels (diagnostics, losses on video, "
                "votes between views) may be wrong for it.",
                *(video.path, video.width, video.height),
            )


def save_model(path: Path, model: nn.Module, card: ModelCard) -> None:
    weights = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in model.state_dict().items()}
    metadata = {"format_version": str(FORMAT_VERSION), "posefeed": __version__, "card": json.dumps(asdict(card))}
    with atomic_path(path) as partial:
        partial.write_bytes(_with_sorted_header(safetensors.torch.save(weights, metadata)))


def _with_sorted_header(data: bytes) -> bytes:
    """safetensors orders metadata at random. Predictions know their model by its bytes, so those must not vary."""
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.dumps(json.loads(data[8:end]), sort_keys=True, separators=(",", ":")).encode()
    header += b" " * (-len(header) % 8)
    return len(header).to_bytes(8, "little") + header + data[end:]


def find_model(run: Path) -> Path:
    """The model file of a run folder; a file stands for itself."""
    path = run / FILE_NAME if run.is_dir() else run
    if not path.is_file():
        raise MissingFileError(
            f"{path} does not exist. The checkpoint is a run folder of train.py, or its {FILE_NAME}."
        )
    return path


def load_card(path: Path) -> ModelCard:
    """What a model file says of itself, without building the model."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        version, facts = int(metadata["format_version"]), json.loads(metadata["card"])
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise InputError(
            f"{path} is damaged or is not a posefeed model ({error}). Give a run folder, or its {FILE_NAME}."
        ) from None
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, from posefeed {metadata.get('posefeed')}. Upgrade posefeed."
        )
    try:
        return TypeAdapter(ModelCard).validate_python(facts)
    except ValidationError as error:
        raise InputError(f"{path} is damaged: its card has no valid {error.errors()[0]['loc']}.") from None


def load_model(path: Path) -> tuple[nn.Module, ModelCard]:
    """The model on the CPU, in evaluation mode. Nothing is downloaded or unpickled."""
    card, weights = load_card(path), safetensors.torch.load_file(path)
    model = build_model(card, str(path), download=False)
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(
            f"{path} does not fit {card.architecture['_target_']} as it is now: {str(error)[:400]}"
        ) from None
    return model.eval(), card


def start_from(model: nn.Module, path: Path) -> None:
    """Give the model each tensor of a saved one that has its name and shape. A head for other keypoints stays new."""
    load_card(path)
    theirs, ours = safetensors.torch.load_file(path), model.state_dict()
    fitting = {name: tensor for name, tensor in theirs.items() if name in ours and tensor.shape == ours[name].shape}
    share = sum(tensor.numel() for tensor in fitting.values()) / sum(tensor.numel() for tensor in ours.values())
    if share < 0.5:
        raise InputError(
            f"init_from: {path} has only {share:.0%} of this model's weights. Use the model in its config.yaml."
        )
    model.load_state_dict(fitting, strict=False)
    new = f" These start afresh: {some_of(sorted(ours.keys() - fitting.keys()), 3)}." if share < 1 else ""
    log.info("Starting from the weights in %s.%s", path, new)


def model_component(architecture: dict[str, Any], where: str = "model") -> Component:
    _check_targets(architecture, where)
    return Component("model", architecture, offered=("num_keypoints", "image_size", "num_views"))


def build_model(card: ModelCard, where: str = "model", *, download: bool = True) -> nn.Module:
    make = model_component(card.architecture if download else _without_download(card.architecture), where)
    return make(num_keypoints=len(card.keypoint_names), image_size=card.image_size, num_views=len(card.views) or 1)


def check_model(model: nn.Module, card: ModelCard) -> None:
    """Find out before training, and not after it, whether the model keeps the protocol and could be loaded again."""
    model_component(_without_download(card.architecture))
    with torch.no_grad():
        stages = staged(model.eval())
        frames = torch.zeros(2 * stages.margin + 1, 2, 3, *card.image_size)
        prediction = stages.decode(encode_window(stages, frames), None)
    model.train()
    shape = (2, len(card.keypoint_names))
    if not isinstance(prediction, Prediction) or (prediction.keypoints.shape, prediction.confidence.shape) != (
        (*shape, 2),
        shape,
    ):
        raise InputError(
            f"{card.architecture['_target_']} must return a posefeed.models.protocols.Prediction, with keypoints "
            "(B, K, 2) and confidence (B, K)."
        )


def _without_download(architecture: dict[str, Any]) -> dict[str, Any]:
    return architecture | ({"pretrained": False} if "pretrained" in architecture else {})


def _check_targets(node: Any, where: str) -> None:
    """A model file may build networks, and may not call just any function that it names."""
    if isinstance(node, dict) and "_target_" in node:
        target = find_target(where, node["_target_"])
        if not (isinstance(target, type) and issubclass(target, nn.Module)):
            raise InputError(f"{where}: {node['_target_']} is not a subclass of torch.nn.Module, as a model must be.")
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        _check_targets(child, where)
