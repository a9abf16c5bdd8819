"""Cutting a batch into pieces of one shape, for runtimes whose shapes are fixed."""

from collections.abc import Callable

import torch
from torch import Tensor

from posefeed.models.forward import prediction_of
from posefeed.models.protocols import Prediction, StagedModel


def padded(tensor: Tensor, multiple: int, axis: int = 0) -> Tensor:
    """Return `tensor` with its last entry along `axis` repeated, up to a length that is a multiple of `multiple`."""
    length = tensor.shape[axis]
    missing = -length % multiple
    if not missing:
        return tensor
    return tensor.index_select(axis, torch.arange(length + missing, device=tensor.device).clamp(max=length - 1))


def decode_in_pieces(
    model: StagedModel,
    moments: int,
    features: Tensor,
    to_source: Tensor | None,
    decode_all: Callable[[list[tuple[Tensor, Tensor]]], Tensor],
) -> Prediction:
    """Predict from a `StagedModel`'s `features` and `to_source`, in padded pieces of so many `moments` each.

    `decode_all` takes each piece's (moments + 2 margin, V, ...) features and (moments * V, 2, 3) affines, and returns
    all their candidates in that order.
    """
    views, around = model.num_views, 2 * model.margin
    count, images = len(features) - around, features.shape[1]
    unrelated = torch.full((count * images, 2, 3), torch.nan, device=features.device)
    affines = (unrelated if to_source is None else to_source.float()).unflatten(0, (count, images))
    if not around and views == 1:  # Every image stands alone, so they can fill a piece whichever axis they are on.
        features, affines = features.flatten(0, 1)[:, None], affines.flatten(0, 1)[:, None]
    rows, columns = affines.shape[:2]
    affines = padded(padded(affines, views, 1), moments)
    features = padded(padded(features, views, 1), len(affines) + around)
    pieces = [
        (features[t : t + moments + around, v : v + views], affines[t : t + moments, v : v + views].flatten(0, 1))
        for v in range(0, columns, views)
        for t in range(0, rows, moments)
    ]
    by_time = decode_all(pieces).unflatten(0, (-1, len(affines), views)).transpose(0, 1).flatten(1, 2)
    return prediction_of(by_time[:rows, :columns].flatten(0, 1))
