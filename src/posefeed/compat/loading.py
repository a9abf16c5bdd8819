"""Release 0.1.0's ways to load models, graphs and caches, in terms of today's."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from posefeed.core.choice import Choice
from posefeed.data.caches import DiskCache, GdsCache, Item, NoCache, RamCache, Transform
from posefeed.models.card import ModelCard
from posefeed.models.trust import check_trusted
from posefeed.pipelines.graphs import Graph, PipelineName, as_pipeline
from posefeed.runs.model_file import ModelFile
from posefeed.runs.weights import copy_weights
from posefeed.runtimes import compiled, loading


@dataclass(frozen=True, kw_only=True)
class FrameCache(GdsCache):
    """The class in `posefeed.data.caches` that `kind` names."""

    kind: Literal["gds", "disk", "ram", "none"] = "gds"

    def dataset(self, items: Sequence[Item], transform: Transform, device: torch.device) -> Any:
        """See `Cache.dataset`."""
        classes: dict[str, Any] = {"gds": GdsCache, "disk": DiskCache, "ram": RamCache, "none": NoCache}
        return classes[self.kind].dataset(self, items, transform, device)


def choose_graph(pipeline: PipelineName, device: torch.device) -> Choice:
    """See `Pipeline.choose`."""
    return as_pipeline(pipeline).choose(device)


def build_graph(name: str, device: torch.device, threads: int = 1) -> Graph:
    """See `Pipeline.graph`."""
    return as_pipeline("dali" if name == "dali" else "portable").graph(device, threads)


def load_card(path: Path) -> ModelCard:
    """See `ModelFile.card`."""
    card = ModelFile.open(path).card
    check_trusted(card.architecture, path)  # The caller may go on to build from it.
    return card


def load_model(path: Path) -> tuple[nn.Module, ModelCard]:
    """See `ModelFile.network`."""
    file = ModelFile.open(path)
    return file.network(), file.card


def start_from(model: nn.Module, path: Path) -> None:
    """See `posefeed.runs.weights.copy_weights`."""
    copy_weights(model, ModelFile.open(path).weights, path)


def load_runtime(name: loading.RuntimeName, file: Path, card: ModelCard, device: torch.device) -> loading.Runtime:
    """See `posefeed.runtimes.loading.load_runtime`."""
    return loading.load_runtime(name, ModelFile.open(file), device)


def cache_path(file: Path, card: ModelCard, tensors: Iterable[Tensor]) -> Path:
    """See `posefeed.runtimes.compiled.cache_path`."""
    return compiled.cache_path(ModelFile.open(file).digest, [], tensors)
