"""Checking stored weights, and starting a new model from them."""

import logging
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from posefeed.errors import InputError, some_of
from posefeed.models.building import build_model
from posefeed.models.card import ModelCard

log = logging.getLogger(__name__)

Weights = Mapping[str, Tensor]


def check_finite(stored: Weights, fresh: Weights, source: object) -> None:
    """Raise `InputError` if a `stored` tensor holds NaN or infinity. A mask that is infinite when `fresh` may be."""
    for name in stored.keys() & fresh.keys():
        if isinstance(stored[name], Tensor) and not stored[name].isfinite().all() and fresh[name].isfinite().all():
            raise InputError(f"{source} is damaged: {name} holds NaN or infinity. Use another copy, or train again.")


def copy_weights(model: nn.Module, theirs: Weights, source: object) -> None:
    """Copy into `model` each tensor of `theirs` that has the same name and shape. `source` names them in messages."""
    ours = model.state_dict()
    fitting = {name: tensor for name, tensor in theirs.items() if name in ours and tensor.shape == ours[name].shape}
    share = sum(tensor.numel() for tensor in fitting.values()) / sum(tensor.numel() for tensor in ours.values())
    if share < 0.5:
        raise InputError(
            f"init_from: {source} has only {share:.0%} of this model's weights. Use the model in its config.yaml."
        )
    check_finite(fitting, ours, source)
    model.load_state_dict(fitting, strict=False)
    new = f" These start afresh: {some_of(sorted(ours.keys() - fitting.keys()), 3)}." if share < 1 else ""
    log.info("Starting from the weights in %s.%s", source, new)


def follow_keypoint_names(theirs: Weights, their_names: list[str], ours: Weights, card: ModelCard) -> Weights:
    """Rearrange another model's weights so that each of our keypoints gets those of the keypoint with its name.

    The axes that run over keypoints are those that grow in a model with one keypoint more. A tensor with several
    entries for each keypoint is left out, because their order is unknown.

    Args:
        theirs: The other model's `state_dict`.
        their_names: Its keypoints.
        ours: A fresh model's `state_dict`, which supplies the weights of the keypoints that the other lacks.
        card: That model's card.
    """
    names = card.keypoint_names
    if their_names == names:
        return theirs
    with torch.random.fork_rng([]):
        larger = build_model(replace(card, keypoint_names=[*names, ""]), download=False).state_dict()
    if new := [name for name in names if name not in their_names]:
        log.info("These keypoints are new to the model: %s.", some_of(new, 20))
        if unused := [name for name in their_names if name not in names]:
            log.info(
                "It has %s instead. If one is the same keypoint, say so with 'dataset.rename={ITS_NAME:YOURS}'.",
                some_of(unused, 20),
            )
    arranged = {}
    for key in theirs.keys() & ours.keys() & larger.keys():
        shape, result = ours[key].shape, ours[key].clone()
        axes = [axis for axis, size in enumerate(shape) if size != larger[key].shape[axis]]
        expected = tuple(len(their_names) if axis in axes else size for axis, size in enumerate(shape))
        if not axes:
            arranged[key] = theirs[key]
        elif theirs[key].shape == expected and all(shape[axis] == len(names) for axis in axes):
            rows = [k for k, name in enumerate(names) if name in their_names]
            to_rows, from_rows = (
                np.ix_(*(chosen if axis in axes else range(size) for axis, size in enumerate(shape)))
                for chosen in (rows, [their_names.index(names[k]) for k in rows])
            )
            result[to_rows] = theirs[key][from_rows]
            arranged[key] = result
    return arranged
