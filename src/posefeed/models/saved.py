"""`model.safetensors`: the weights, and in its metadata everything else that predicting needs."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import nn

from posefeed import __version__
from posefeed.components import Component, find_target
from posefeed.errors import InputError, MissingFileError
from posefeed.files import atomic_path
from posefeed.geometry.spaces import Size
from posefeed.models.protocols import Prediction

FILE_NAME = "model.safetensors"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class ModelCard:
    architecture: dict[str, Any]  # The `model` config: `_target_` and its arguments.
    keypoint_names: list[str]
    image_size: Size
    skeleton: list[tuple[str, str]] = field(default_factory=list)
    cropped: bool = False  # Trained on one box per animal, so videos need boxes too.
    individuals: list[str] = field(default_factory=list)


def save_model(path: Path, model: nn.Module, card: ModelCard) -> None:
    weights = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in model.state_dict().items()}
    metadata = {"format_version": str(FORMAT_VERSION), "posefeed": __version__, "card": json.dumps(asdict(card))}
    with atomic_path(path) as partial:
        partial.write_bytes(safetensors.torch.save(weights, metadata))


def find_model(run: Path) -> Path:
    """The model file of a run folder; a file stands for itself."""
    path = run / FILE_NAME if run.is_dir() else run
    if not path.is_file():
        raise MissingFileError(
            f"{path} does not exist. The checkpoint is a run folder of train.py, or its {FILE_NAME}."
        )
    return path


def load_model(path: Path) -> tuple[nn.Module, ModelCard]:
    """The model on the CPU, in evaluation mode. Nothing is downloaded or unpickled."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is not iterable)
        version, facts = int(metadata["format_version"]), json.loads(metadata["card"])
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise InputError(
            f"{path} is damaged or is not a posefeed model ({error}). Give a run folder, or its {FILE_NAME}."
        ) from None
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, from posefeed {metadata.get('posefeed')}. Upgrade posefeed."
        )
    card = ModelCard(
        **facts | {"image_size": tuple(facts["image_size"]), "skeleton": list(map(tuple, facts["skeleton"]))}
    )
    architecture = _without_download(card.architecture)
    model = build_model(replace(card, architecture=architecture), str(path))
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"{path} does not fit {architecture['_target_']} as it is now: {str(error)[:400]}") from None
    return model.eval(), card


def model_component(architecture: dict[str, Any], where: str = "model") -> Component:
    _check_targets(architecture, where)
    return Component("model", architecture, offered=("num_keypoints", "image_size"))


def build_model(card: ModelCard, where: str = "model") -> nn.Module:
    return model_component(card.architecture, where)(num_keypoints=len(card.keypoint_names), image_size=card.image_size)


def check_model(model: nn.Module, card: ModelCard) -> None:
    """Find out before training, and not after it, whether the model keeps the protocol and could be loaded again."""
    model_component(_without_download(card.architecture))
    with torch.no_grad():
        prediction = model.eval()(torch.zeros(2, 3, *card.image_size))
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
