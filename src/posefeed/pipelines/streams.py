"""Keeping a GPU's loaders and its model from waiting for each other."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, TypeVar

import torch

from posefeed.core.devices import prefetch_depth, select_device
from posefeed.core.prefetch import prefetch

T = TypeVar("T")


def upload(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Return `tensor` on `device`. Unlike a plain copy to a GPU, this does not wait for the work queued there."""
    on_gpu = device.type == "cuda"
    return (tensor.pin_memory() if tensor.is_cpu and on_gpu else tensor).to(device, non_blocking=on_gpu)


def run_ahead(source: Generator[T, None, None], device: torch.device, depth: int = 2) -> Generator[T, None, None]:
    """Run a generator of tensors, or of dicts of them, in a thread that has selected its device, and on its own stream.

    Up to `depth` items wait for the caller. With 0 there is no thread.
    """
    return prefetch(on_own_stream(source, device), prefetch_depth(device, depth), partial(select_device, device))


def on_own_stream(source: Generator[T, None, None], device: torch.device) -> Generator[T, None, None]:
    """Run a generator on a CUDA stream of its own, and yield its items ready for use on the caller's stream.

    The items are tensors, or dicts of them. DALI and KvikIO wait for the stream that they are called on, so that must
    not be the stream of the model. Without a CUDA device, `source` is returned as it is.
    """
    return _handed_over(source, torch.cuda.current_stream(device)) if device.type == "cuda" else source


@contextmanager
def off_the_default_stream(device: torch.device) -> Iterator[None]:
    """Queue the block's work on `device` in a new CUDA stream, because GPUDirect reads wait for the default one."""
    if device.type != "cuda":
        yield
        return
    outer, own = torch.cuda.current_stream(device), torch.cuda.Stream(device)
    own.wait_stream(outer)
    with torch.cuda.stream(own):
        yield
    outer.wait_stream(own)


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
                    value.record_stream(consumer)  # Keeps its memory from being reused while the consumer reads it.
            yield item
