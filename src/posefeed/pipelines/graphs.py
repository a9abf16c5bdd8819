"""Choosing between the DALI graph and its portable twin."""

import logging
import re
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Literal, Protocol, get_args

import numpy as np
import torch

from posefeed.errors import InputError, UnavailableError, check_choice
from posefeed.pipelines.augment import STD, Augmentation, Draws
from posefeed.pipelines.portable_graph import PortableGraph
from posefeed.trials import run_unless_passed

log = logging.getLogger(__name__)

PipelineName = Literal["auto", "dali", "portable"]
GRAPH_TOLERANCE = 1.0  # The mean difference allowed between the graphs, in levels of 255.


class Graph(Protocol):
    def __call__(self, frames: torch.Tensor, draws: Draws) -> torch.Tensor:
        """(N, H, W, 3) uint8 frames on any device, as augmented, normalised (N, 3, H, W) floats on the graph's."""


@dataclass(frozen=True)
class Choice:
    """Which path is taken, and why."""

    name: str
    reason: str

    def __str__(self) -> str:
        return f"{self.name} ({self.reason})"


def parse_device(device: str | int | torch.device) -> torch.device | None:
    """The device named, or None for `"auto"`. No GPU is touched."""
    name = f"cuda:{device}" if isinstance(device, int) else str(device).replace("gpu", "cuda")
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9]\d?))?", name):
        raise InputError(f"device is {device!r}, but must be 'auto', 'cpu', 'cuda' or 'cuda:N'.")
    return None if name == "auto" else torch.device(name)


def mixed_precision_dtype(device: torch.device) -> torch.dtype:
    """What a model computes in by default, in training and in predicting alike."""
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16


def default_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, mixed_precision_dtype(device), enabled=device.type == "cuda")


def resolve_device(device: str | int | torch.device) -> torch.device:
    """`"auto"` is the current GPU if there is one; a number is that GPU. A GPU always comes back with its index."""
    found = parse_device(device) or torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if found.type == "cpu":
        return found
    if (found.index or 0) >= torch.cuda.device_count():
        raise UnavailableError(f"Device {found} was asked for, but torch finds {torch.cuda.device_count()} GPUs.")
    return torch.device("cuda", torch.cuda.current_device() if found.index is None else found.index)


def choose_graph(pipeline: PipelineName, device: torch.device) -> Choice:
    """`"auto"` falls back to the portable graph and says why; `"dali"` fails instead."""
    check_choice("pipeline", pipeline, get_args(PipelineName))
    if pipeline == "portable":
        return Choice("portable", "asked for")
    obstacle = _obstacle_to_dali(device)
    if obstacle is None:
        return Choice("dali", f"on {device}")
    if pipeline == "dali":
        raise UnavailableError(f"pipeline=dali was asked for, but {obstacle}. Use pipeline=auto or pipeline=portable.")
    return Choice("portable", obstacle)


def build_graph(name: str, device: torch.device, threads: int = 1) -> Graph:
    """The graph that `choose_graph` named. One graph serves one thread at a time."""
    if name == "portable":
        return PortableGraph(device)
    from posefeed.pipelines.dali_graph import DaliGraph

    return DaliGraph(device, threads)


def dali_setup(device: torch.device) -> list[str]:
    """What a trial of DALI holds for: its version, the hardware and the driver."""
    version, driver = import_module("nvidia.dali").__version__, Path("/proc/driver/nvidia/version")
    if device.type == "cpu":
        return [version]
    return [version, torch.cuda.get_device_name(device), driver.read_text() if driver.exists() else ""]


@cache
def _obstacle_to_dali(device: torch.device) -> str | None:
    try:
        import_module("nvidia.dali")
    except ImportError as error:
        return f"DALI cannot be imported: {error}"
    if device.type == "cpu":
        return None
    (failure,) = run_unless_passed(try_dali_graph, [{"device": str(device)}], [dali_setup(device)])
    if failure:
        log.warning("DALI's GPU operators are not used: %s", failure)
    return failure and f"DALI failed on {device}: {failure}"


def try_dali_graph(device: str) -> None:
    """Raise unless every operation of the DALI graph gives on `device` what the portable graph gives on the CPU."""
    random = np.random.default_rng(0)
    frames = torch.from_numpy(random.integers(256, size=(4, 48, 64, 3), dtype=np.uint8))
    everything = Augmentation(rotation=20, shift=0.1, brightness=0.2, contrast=0.2, blur=1, patches=4, noise=8)
    for draws in ({}, everything.draw(random, (48, 64), len(frames))):
        expected = PortableGraph(torch.device("cpu"))(frames, draws)
        actual = build_graph("dali", torch.device(device))(frames, draws).cpu()
        difference = float((actual - expected).abs().mean()) * max(STD)
        if not difference <= GRAPH_TOLERANCE:
            raise UnavailableError(f"its pixels differ from the portable graph's by {difference:.1f} levels")
