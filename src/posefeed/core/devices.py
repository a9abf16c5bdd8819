"""Choosing a device, and the precision that a model has on it."""

import re

import torch

from posefeed.errors import InputError, UnavailableError


def parse_device(device: str | int | torch.device) -> torch.device | None:
    """Check a device's name without touching a GPU, and return the device, or None for `"auto"`.

    Args:
        device: `"auto"`, `"cpu"`, `"cuda"`, `"cuda:N"` or a GPU's number. `"gpu"` means the same as `"cuda"`.
    """
    name = f"cuda:{device}" if isinstance(device, int) else str(device).replace("gpu", "cuda")
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9]\d?))?", name):
        raise InputError(f"device is {device!r}, but must be 'auto', 'cpu', 'cuda' or 'cuda:N'.")
    return None if name == "auto" else torch.device(name)


def mixed_precision_dtype(device: torch.device) -> torch.dtype:
    """Return the type that a model computes in on `device` by default, in training and in predicting alike."""
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16


def default_precision(device: torch.device) -> torch.autocast:
    """Return a context in which a model on `device` computes in `mixed_precision_dtype`."""
    return torch.autocast(device.type, mixed_precision_dtype(device), enabled=device.type == "cuda")


def select_device(device: torch.device) -> None:
    """Make `device` this thread's current GPU, if it is one. Otherwise a new thread would open a context on GPU 0."""
    if device.type == "cuda":
        torch.cuda.set_device(device)


def resolve_device(device: str | int | torch.device) -> torch.device:
    """Return the device to use, with its index if it is a GPU. Raise `UnavailableError` if there is no such device.

    Args:
        device: What `parse_device` accepts. `"auto"` is the current GPU if there is one, and otherwise the CPU.
    """
    found = parse_device(device) or torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if found.type == "cpu":
        return found
    if (found.index or 0) >= torch.cuda.device_count():
        raise UnavailableError(f"Device {found} was asked for, but torch finds {torch.cuda.device_count()} GPUs.")
    return torch.device("cuda", torch.cuda.current_device() if found.index is None else found.index)
