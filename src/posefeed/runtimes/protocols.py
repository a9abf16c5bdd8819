"""The `runtime` config group: what carries out a saved model's arithmetic."""

from dataclasses import dataclass
from typing import Protocol

import torch

from posefeed.models.protocols import StagedModel
from posefeed.runs.model_file import ModelFile


class Runtime(Protocol):
    """Makes saved models ready to run. posefeed then calibrates their confidence, and joins an ensemble's members."""

    @property
    def name(self) -> str:
        """What logs and records call it."""

    @property
    def is_exact(self) -> bool:
        """Whether its points equal torch's but for rounding.

        If not, a video that was predicted in another runtime, or with other settings of this one, is predicted again.
        """

    def load(self, file: ModelFile, device: torch.device, batch_size: int | None) -> "LoadedModel":
        """Make the model in `file` ready to run on `device`, or raise `UnavailableError`.

        `batch_size` is the number of frames that each call will have, or None if the runtime may choose it. With 1,
        the time for one frame matters most.
        """


@dataclass(frozen=True)
class LoadedModel:
    """A model that is ready to run.

    Attributes:
        stages: Its `encode` and `decode`.
        runtime: What runs it.
        batch_size: The number of frames that suits it.
        reason: Why that runtime is used, as a phrase for the log.
        is_automatic: Whether `runtime=auto` has chosen it.
    """

    stages: StagedModel
    runtime: Runtime
    batch_size: int
    reason: str = "asked for"
    is_automatic: bool = False
