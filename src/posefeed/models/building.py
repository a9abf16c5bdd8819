"""Building the network that a model card describes."""

import inspect
from typing import Any

import torch
from torch import nn

from posefeed.core.components import Component, find_target, targets_in
from posefeed.errors import InputError
from posefeed.models.card import ModelCard
from posefeed.models.detector import DETECTOR, AnchorDetector
from posefeed.models.forward import encode_window, staged
from posefeed.models.protocols import Prediction


def model_component(architecture: dict[str, Any], where: str = "model") -> Component:
    """Check the `model` config `architecture`, and return what builds it. `where` names its source, for messages."""
    for name in targets_in(architecture):
        target = find_target(where, name)
        if not (isinstance(target, type) and issubclass(target, nn.Module)):
            raise InputError(f"{where}: {name} is not a subclass of torch.nn.Module, as a model must be.")
    return Component(where, architecture, offered=("num_keypoints", "image_size", "num_views"))


def build_model(card: ModelCard, where: str = "model", *, download: bool = True) -> nn.Module:
    """Build a network with fresh weights.

    Args:
        card: Its architecture, keypoints, image size and views. With a `detection`, the network also holds a detector.
        where: The card's source, for messages.
        download: If false, `pretrained` is turned off, for a network whose weights are replaced or not needed.
    """
    make = model_component(card.architecture if download else _without_download(card.architecture), where)
    model = make(num_keypoints=len(card.keypoint_names), image_size=card.image_size, num_views=len(card.views) or 1)
    if found := card.detection:
        model.add_module(DETECTOR, AnchorDetector(1 + len(found.unique_parts), channels=found.channels))
    return model


def check_model(model: nn.Module, card: ModelCard) -> None:
    """Raise before training, rather than after it, if `model` breaks the protocol or its `card` cannot be loaded."""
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


def check_matches_card(model: nn.Module, card: ModelCard) -> None:
    """Raise before training unless the weights of `model` will fit the network that its `card` builds when loaded."""
    with torch.random.fork_rng([]):
        rebuilt = build_model(card, download=False)
    try:
        rebuilt.load_state_dict(model.state_dict())
    except RuntimeError as error:
        raise InputError(
            f"The model is not the one that its config describes, so its file would not load ({str(error)[:300]}). "
            "Make it an option of conf/model, as docs/extending.md shows."
        ) from None


def _without_download(node: Any) -> Any:
    """Return the config `node` with `pretrained` turned off wherever it is given, and in all of posefeed's networks."""
    if isinstance(node, list):
        return [_without_download(item) for item in node]
    if not isinstance(node, dict):
        return node
    is_ours = str(node.get("_target_")).startswith("posefeed.")
    takes_it = is_ours and "pretrained" in inspect.signature(find_target("model", node["_target_"])).parameters
    inner = {name: _without_download(child) for name, child in node.items()}
    return inner | ({"pretrained": False} if "pretrained" in node or takes_it else {})
