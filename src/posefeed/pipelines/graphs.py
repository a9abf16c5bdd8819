"""The `pipeline` config group: the DALI graph, its portable twin, and choosing between them."""

import logging
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
import torch

from posefeed.core.components import settings_of
from posefeed.core.self_checks import Choice, check_once
from posefeed.errors import UnavailableError, check_choice
from posefeed.pipelines.augment import STD, Augmentation, Draws
from posefeed.pipelines.portable_graph import PortableGraph

log = logging.getLogger(__name__)

PipelineName = Literal["auto", "dali", "portable"]
GRAPH_TOLERANCE = 1.0  # The mean difference allowed between the graphs, in levels of 255.


class Graph(Protocol):
    """Augments and normalises batches of frames. One graph serves one thread at a time."""

    def __call__(self, frames: torch.Tensor, draws: Draws) -> torch.Tensor:
        """Return (N, 3, H, W) ImageNet-normalised float32 frames on the graph's device.

        Args:
            frames: (N, H, W, 3) uint8 RGB, on any device.
            draws: The augmentation that was drawn for each frame. It is empty when predicting.
        """


class Pipeline(Protocol):
    """The `pipeline` config group: what turns resized frames into the model's input."""

    def choose(self, device: torch.device) -> Choice:
        """Try the path on `device`, and return its name and the reason for it. Only `"dali"` may use DALI's reader."""

    def graph(self, device: torch.device, threads: int) -> Graph:
        """Build a graph whose output is on `device`, and which may use `threads` CPU threads."""


class PortablePipeline:
    """A `Pipeline` in plain torch, which runs anywhere."""

    def choose(self, device: torch.device) -> Choice:
        """Return this path, which needs no check on any `device`."""
        return Choice("portable", "asked for")

    def graph(self, device: torch.device, threads: int) -> Graph:
        """Build the graph for `device`. Torch has threads of its own, so `threads` is not used."""
        return PortableGraph(device)


class DaliPipeline:
    """A `Pipeline` that runs on DALI or fails. Override `add_operators` to extend its graph."""

    def add_operators(self, frames: Any) -> Any:
        """Apply further DALI operators, after augmentation and before normalising, in training and predicting alike.

        Args:
            frames: A DALI node of (H, W, 3) uint8 RGB frames, on the CPU or the GPU.

        Returns:
            A node of the same shape, with values from 0 to 255. Labels are not moved, so pixels must not be either.
        """
        return frames

    def choose(self, device: torch.device) -> Choice:
        """Return this path, or raise `UnavailableError` if DALI does not work on `device`."""
        if obstacle := _obstacle_to_dali(device):
            if type(self) is DaliPipeline:
                advice = "Use pipeline=auto or pipeline=portable."
                raise UnavailableError(f"pipeline=dali was asked for, but {obstacle}. {advice}")
            raise UnavailableError(f"{type(self).__name__} has no portable twin, and {obstacle}.")
        return Choice("dali", f"on {device}" if type(self) is DaliPipeline else f"{type(self).__name__} on {device}")

    def graph(self, device: torch.device, threads: int) -> Graph:
        """Build the graph for `device`, with `threads` threads for its CPU operators."""
        from posefeed.pipelines.dali_graph import DaliGraph

        return DaliGraph(device, threads, self.add_operators)


class AutoPipeline:
    """A `Pipeline` that is DALI wherever DALI works, and otherwise the portable one.

    On a CPU, frames that are only normalised go through the portable graph, which does that several times faster. So
    DALI is not imported there until frames are augmented.
    """

    def choose(self, device: torch.device) -> Choice:
        """Return the path for `device`, with the reason if it is the portable one."""
        if device.type == "cpu" and find_spec("nvidia") and find_spec("nvidia.dali"):
            return Choice("dali", "on cpu, except for plain normalising")
        if obstacle := _obstacle_to_dali(device):
            return Choice("portable", obstacle)
        return Choice("dali", f"on {device}")

    def graph(self, device: torch.device, threads: int) -> Graph:
        """Build the chosen graph for `device`, with `threads` threads for DALI's CPU operators."""
        portable = PortableGraph(device)
        if self.choose(device).name == "portable":
            return portable

        @cache
        def dali() -> Graph:
            if obstacle := _obstacle_to_dali(device):
                log.warning("The portable pipeline is used after all: %s", obstacle)
                return portable
            return DaliPipeline().graph(device, threads)

        return dali() if device.type != "cpu" else lambda frames, draws: (dali() if draws else portable)(frames, draws)


_BUILT_IN: dict[str, type[Pipeline]] = {"auto": AutoPipeline, "dali": DaliPipeline, "portable": PortablePipeline}


def as_pipeline(pipeline: Pipeline | PipelineName) -> Pipeline:
    """Return `pipeline` itself, or the built-in pipeline that it names."""
    if not isinstance(pipeline, str) and hasattr(pipeline, "graph"):
        return pipeline
    check_choice("pipeline", pipeline, _BUILT_IN)
    return _BUILT_IN[str(pipeline)]()


def describe_own_pipeline(pipeline: Pipeline) -> dict[str, Any] | None:
    """Return the class and settings of a user's own `pipeline`, or None for the built-in ones, which all agree."""
    return None if type(pipeline) in _BUILT_IN.values() else settings_of(pipeline)


def dali_setup(device: torch.device) -> list[str]:
    """Return what the verdict of a self-check of DALI on `device` depends on: its version, the GPU and the driver."""
    try:
        version, driver = import_module("nvidia.dali").__version__, Path("/proc/driver/nvidia/version")
    except ImportError as error:
        raise UnavailableError(f"DALI cannot be imported: {error}") from error
    if device.type == "cpu":
        return [version]
    return [version, torch.cuda.get_device_name(device), driver.read_text() if driver.exists() else ""]


@cache
def _obstacle_to_dali(device: torch.device) -> str | None:
    if device.type not in ("cpu", "cuda"):
        return f"DALI does not run on {device.type}"
    try:
        setup = dali_setup(device)
    except UnavailableError as error:
        return str(error)
    if device.type == "cpu":
        return None
    (failure,) = check_once(try_dali_graph, [{"device": str(device)}], [setup])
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
        actual = DaliPipeline().graph(torch.device(device), 1)(frames, draws).cpu()
        difference = float((actual - expected).abs().mean()) * max(STD)
        if not difference <= GRAPH_TOLERANCE:
            raise UnavailableError(f"its pixels differ from the portable graph's by {difference:.1f} levels")
