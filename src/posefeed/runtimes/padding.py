"""Filling up a batch, for runtimes whose shapes are fixed."""

import torch
from torch import Tensor


def padded(tensor: Tensor, multiple: int, axis: int = 0) -> Tensor:
    """Return `tensor` with its last entry along `axis` repeated, up to a length that is a multiple of `multiple`."""
    length = tensor.shape[axis]
    missing = -length % multiple
    if not missing:
        return tensor
    return tensor.index_select(axis, torch.arange(length + missing, device=tensor.device).clamp(max=length - 1))
