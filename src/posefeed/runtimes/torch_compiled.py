"""A model under `torch.compile`, which on a GPU replays it as CUDA graphs."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from posefeed.core.devices import default_precision, select_device
from posefeed.models.forward import candidates_of
from posefeed.models.protocols import Prediction, StagedModel
from posefeed.runtimes.padding import decode_in_pieces, padded

# CUDA graphs belong to the thread that recorded them, so every call goes through this one.
_THREAD = ThreadPoolExecutor(1, thread_name_prefix="posefeed-compiled")


class TorchCompiled:
    """A `StagedModel` that calls the compiled model with one shape only, so that it is compiled and recorded once.

    More frames than `batch_size` are cut into several calls, and fewer are padded.
    """

    def __init__(self, stages: StagedModel, device: torch.device, batch_size: int) -> None:
        self.margin, self.num_views, self._device = stages.margin, stages.num_views, device
        self.moments = max(1, batch_size // stages.num_views)
        options: Any = {"mode": "reduce-overhead" if device.type == "cuda" else None, "dynamic": False}
        self._encode, self._decode = torch.compile(stages.encode, **options), torch.compile(stages.decode, **options)

    def encode(self, frames: Tensor) -> Tensor:
        """Return the (N, ...) features of (N, 3, H, W) normalised `frames`."""
        size = self.moments * self.num_views
        parts = [self._call(self._encode_copy, part) for part in padded(frames, size).split(size)]
        return torch.cat(parts)[: len(frames)]

    def decode(self, features: Tensor, to_source: Tensor | None) -> Prediction:
        """Predict from (T + 2 margin, N, ...) `features` and (T * N, 2, 3) `to_source`, as `StagedModel` says."""
        return decode_in_pieces(self, self.moments, features, to_source, self._decode_all)

    def _decode_all(self, pieces: list[tuple[Tensor, Tensor]]) -> Tensor:
        return torch.cat([self._call(self._decode_copy, *piece) for piece in pieces])

    def _encode_copy(self, frames: Tensor) -> Tensor:
        return self._encode(frames).clone()  # The next replay overwrites a graph's outputs.

    def _decode_copy(self, features: Tensor, to_source: Tensor) -> Tensor:
        return candidates_of(self._decode(features, to_source)).clone()  # A detector's are the graph's own.

    def _call(self, function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
        stream = torch.cuda.current_stream(self._device) if self._device.type == "cuda" else None

        def on_the_callers_stream() -> Tensor:
            select_device(self._device)
            on_stream: Any = torch.cuda.stream(stream) if stream else nullcontext()
            with on_stream, torch.inference_mode(), default_precision(self._device):
                # Torch would compile again for a tensor with other strides, or for one made outside inference mode.
                return function(*(each.clone(memory_format=torch.contiguous_format) for each in tensors))

        return _THREAD.submit(on_the_callers_stream).result()
