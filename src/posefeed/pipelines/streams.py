"""Keeping a GPU's loaders and its model from waiting for each other."""

from collections.abc import Generator
from contextlib import closing
from typing import Any, TypeVar

import torch

T = TypeVar("T")


def upload(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """A plain copy to a GPU would first wait for all the work that is queued there."""
    on_gpu = device.type == "cuda"
    return (tensor.pin_memory() if tensor.is_cpu and on_gpu else tensor).to(device, non_blocking=on_gpu)


def on_own_stream(source: Generator[T, None, None], device: torch.device) -> Generator[T, None, None]:
    """Tensors, or dicts with some, made on a CUDA stream of their own and ready for the caller's.

    DALI and KvikIO wait for the stream that they are called on. It must not be the one with the model's queue.
    """
    return _handed_over(source, torch.cuda.current_stream(device)) if device.type == "cuda" else source


def _handed_over(source: Generator[T, None, None], consumer: Any) -> Generator[T, None, None]:
    own = torch.cuda.Stream(consumer.device)
    with closing(source):
        while True:
            with torch.cuda.stream(own):
                item = next(source, None)
            if item is None:
                return
            own.synchronize()
            for value in item.values() if isinstance(item, dict) else [item]:
                if isinstance(value, torch.Tensor) and value.is_cuda:
                    value.record_stream(consumer)  # Or its memory could be reused while the consumer reads it.
            yield item
