"""Choosing a device, and the precision that a model has on it."""

import logging
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch.nn import functional

from posefeed.core.self_checks import check_once
from posefeed.errors import InputError, UnavailableError

log = logging.getLogger(__name__)

_TOLERANCE = 0.01  # The difference allowed between a device and the CPU, as a fraction of the result's norm.


def parse_device(device: str | int | torch.device) -> torch.device | None:
    """Check a device's name without touching a GPU, and return the device, or None for `"auto"`.

    Args:
        device: `"auto"`, `"cpu"`, `"cuda"`, `"cuda:N"`, a GPU's number, or `"mps"` for Apple silicon. `"gpu"` means the
            same as `"cuda"`.
    """
    name = f"cuda:{device}" if isinstance(device, int) else str(device).replace("gpu", "cuda")
    if not re.fullmatch(r"auto|cpu|mps(:0)?|cuda(:(0|[1-9]\d?))?", name):
        raise InputError(f"device is {device!r}, but must be 'auto', 'cpu', 'cuda', 'cuda:N' or 'mps'.")
    return None if name == "auto" else torch.device(name)


def mixed_precision_dtype(device: torch.device) -> torch.dtype:
    """Return the type that a model computes in on `device` by default, in training and in predicting alike."""
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16


def cpu_has_bfloat16() -> bool:
    """Return whether this CPU has instructions for bfloat16."""
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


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
        device: What `parse_device` accepts. `"auto"` is the current CUDA GPU if there is one, and otherwise the CPU.
            `"mps"` gives the CPU, with a warning, if it fails its self-check.
    """
    found = parse_device(device) or torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if found.type == "cpu":
        return found
    if found.type == "mps":
        return _checked_mps()
    if (found.index or 0) >= torch.cuda.device_count():
        raise UnavailableError(f"Device {found} was asked for, but torch finds {torch.cuda.device_count()} GPUs.")
    return torch.device("cuda", torch.cuda.current_device() if found.index is None else found.index)


@cache
def _checked_mps() -> torch.device:
    if not torch.backends.mps.is_available():
        raise UnavailableError("Device mps was asked for, but torch finds no Apple GPU. Use device=cpu.")
    (failure,) = check_once(try_torch, [{"device": "mps"}], [["mps", torch.__version__, platform.platform()]])
    if failure:
        log.warning("The CPU is used, because mps failed its self-check: %s", failure)
    return torch.device("cpu") if failure else torch.device("mps", 0)


def try_torch(device: str) -> None:
    """Raise unless the operations of a heatmap model, and their gradients, give on `device` what they do on the CPU."""
    for actual, expected in zip(_sample_results(device), _sample_results("cpu"), strict=True):
        if not (error := float((actual.cpu() - expected).norm() / expected.norm())) <= _TOLERANCE:
            raise UnavailableError(f"its results differ from the CPU's by {error:.0%}")


def _sample_results(device: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the heatmaps of a tiny random network on `device`, and a gradient of its weights."""
    random = torch.Generator().manual_seed(0)
    frames = torch.randint(256, (2, 32, 32, 3), generator=random, dtype=torch.uint8).to(device)
    grid = (2 * torch.rand(2, 32, 32, 2, generator=random) - 1).to(device)
    weights = torch.randn(16, 3, 3, 3, generator=random).to(device).requires_grad_()
    images = functional.grid_sample(frames.permute(0, 3, 1, 2).float() / 255, grid, align_corners=False)
    features = functional.conv2d(images.contiguous(memory_format=torch.channels_last), weights, padding=1)
    features = functional.max_pool2d(functional.batch_norm(features, None, None, training=True).relu(), 2)
    heatmaps = functional.pixel_shuffle(features, 2).flatten(2).softmax(-1)
    return heatmaps.detach(), torch.autograd.grad(heatmaps.square().sum(), weights)[0]


def prefetch_depth(device: torch.device, depth: int = 2) -> int:
    """Return `depth`, or 0 if work on `device` must stay in one thread. Torch's MPS backend can crash with two."""
    return 0 if device.type == "mps" else depth


@contextmanager
def tuned_convolutions(device: torch.device) -> Iterator[None]:
    """Within the block, let cuDNN time its algorithms for each new shape on `device`, and keep the fastest."""
    before = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = before or device.type == "cuda"
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before
