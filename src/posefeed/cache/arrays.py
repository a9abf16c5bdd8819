"""Tensors to and from raw bytes, in any dtype, and moving a sample's tensors to a device."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

Raw = np.ndarray | bytearray | torch.Tensor  # Flat uint8 on the host, or a slice of a buffer that KvikIO filled.

# Tensors are copied as the dtype here of the same width, because torch cannot copy every dtype.
_DTYPE_OF_WIDTH = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}
_IN_NUMPY = {
    getattr(torch, name): np.dtype(name)
    for name in ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")
}


def is_dense(tensor: torch.Tensor) -> bool:
    """Return whether `tensor` holds ordinary elements, unlike a sparse, quantised, nested or meta tensor."""
    return tensor.layout is torch.strided and not (tensor.is_quantized or tensor.is_nested or tensor.is_meta)


def tensor_bytes(tensor: torch.Tensor) -> np.ndarray:
    """Return a copy of a dense `tensor`'s elements as flat uint8 on the host, in row-major order."""
    plain = tensor.as_subclass(torch.Tensor).detach().resolve_conj().resolve_neg()
    dtype = _DTYPE_OF_WIDTH[plain.element_size()]
    raw = np.empty(plain.numel() * plain.element_size(), np.uint8)
    as_tensor(raw, dtype, plain.shape).copy_(plain.view(dtype))
    return raw


def as_tensor(raw: Raw, dtype: torch.dtype, shape: Sequence[int]) -> torch.Tensor:
    """Return a tensor of this `dtype` and `shape` that shares its memory with the flat uint8 buffer `raw`."""
    if not isinstance(raw, (np.ndarray, bytearray)):
        # A view would share its version counter, so editing one tensor would upset autograd about the others.
        tensor = torch.empty(0, dtype=dtype, device=raw.device)
        return tensor.set_(raw.untyped_storage(), raw.storage_offset() // dtype.itemsize, tuple(shape))  # type: ignore[call-overload]
    if len(raw) == 0:
        return torch.empty(tuple(shape), dtype=dtype, device="cpu")
    if dtype in _IN_NUMPY:  # The quickest way, since it avoids torch's dispatcher.
        return torch.from_numpy(np.ndarray(shape, _IN_NUMPY[dtype], raw))
    return torch.frombuffer(raw, dtype=dtype).view(tuple(shape))


def to_device(value: Any, device: torch.device) -> Any:
    """Return `value` with the tensors in its nested dicts, lists and tuples on `device`.

    `value` is not modified. A MetaTensor's metadata stays where MONAI keeps it.
    """
    if isinstance(value, torch.Tensor):
        return value if value.device == device else value.to(device)
    if not isinstance(value, dict | list | tuple):
        return value
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    moved = {key: new for key, old in parts if (new := to_device(old, device)) is not old}
    if not moved:
        return value
    if isinstance(value, tuple):
        return getattr(value, "_make", type(value))([moved.get(index, old) for index, old in enumerate(value)])
    value = copy.copy(value)
    for key, new in moved.items():
        value[key] = new
    return value
