"""Decorators that turn a DALI pipeline function into a function that returns an iterator."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import jax
from jax.sharding import Sharding
from nvidia.dali import pipeline_def
from nvidia.dali.plugin.base_iterator import LastBatchPolicy

from posefeed.errors import InputError
from posefeed.jax.iterators import DALIGenericIterator, DALIGenericPeekableIterator
from posefeed.jax.placement import Device, Placement

_THREADS = 4  # As in DALI's own decorators.


def data_iterator(
    pipeline_fn: Callable[..., Any] | None = None,
    output_map: Sequence[str] = (),
    size: int = -1,
    reader_name: str | None = None,
    auto_reset: str | bool | None = False,
    last_batch_padded: bool = False,
    last_batch_policy: LastBatchPolicy = LastBatchPolicy.FILL,
    prepare_first_batch: bool = True,
    sharding: Sharding | None = None,
    devices: Sequence[Device] | None = None,
    pmap_compatible: bool | None = None,
) -> Callable[..., Any]:
    """Turn a DALI pipeline function into a function that returns a `DALIGenericIterator`.

    The new function takes the arguments of the old one and those of a `Pipeline`, and `checkpoints=` to restore a
    position. With `sharding` or `devices`, its `batch_size` is the global one. The arguments that are not listed here
    are passed to `DALIGenericIterator`, which describes them.

    Args:
        pipeline_fn: Defines the pipeline. To be sharded, it must take `shard_id` and `num_shards`. With None, a
            decorator is returned.
    """
    return _decorator(DALIGenericIterator, **locals())


def peekable_data_iterator(
    pipeline_fn: Callable[..., Any] | None = None,
    output_map: Sequence[str] = (),
    size: int = -1,
    reader_name: str | None = None,
    auto_reset: str | bool | None = False,
    last_batch_padded: bool = False,
    last_batch_policy: LastBatchPolicy = LastBatchPolicy.FILL,
    prepare_first_batch: bool = True,
    sharding: Sharding | None = None,
    devices: Sequence[Device] | None = None,
    pmap_compatible: bool | None = None,
) -> Callable[..., Any]:
    """Do what `data_iterator` does, with the same arguments, for a `DALIGenericPeekableIterator`."""
    return _decorator(DALIGenericPeekableIterator, **locals())


def _decorator(
    kind: type[DALIGenericIterator], pipeline_fn: Callable[..., Any] | None, **options: Any
) -> Callable[..., Any]:
    placement = Placement(options["sharding"], options["devices"], options["pmap_compatible"])

    def decorate(function: Callable[..., Any]) -> Callable[..., DALIGenericIterator]:
        @wraps(function)
        def create(*args: Any, checkpoints: Sequence[Any] | None = None, **kwargs: Any) -> DALIGenericIterator:
            if placement.local and not _takes_shards(function):
                raise InputError(f"To be sharded, {function.__name__} must take `shard_id` and `num_shards`.")
            each = _pipeline_arguments(placement, {"num_threads": _THREADS} | kwargs)
            if checkpoints and len(checkpoints) != len(each):
                raise InputError(
                    f"There are {len(checkpoints)} checkpoints for {len(each)} shards. Restore on as many."
                )
            starts = checkpoints or [None] * len(each)
            pipelines = [
                pipeline_def(function)(*args, checkpoint=start, **own) for own, start in zip(each, starts, strict=True)
            ]
            return kind(pipelines, **options)

        return create

    return decorate(pipeline_fn) if pipeline_fn else decorate


def _pipeline_arguments(placement: Placement, given: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the keyword arguments of each of this process's pipelines."""
    if not placement.local:
        return [{"device_id": _gpu_number(jax.local_devices()[0])} | given]
    if "batch_size" not in given:
        raise InputError("Give the global batch_size as a keyword argument.")
    if given.keys() & {"shard_id", "num_shards"}:
        raise InputError("shard_id and num_shards follow from `sharding` or `devices`, and cannot be given as well.")
    shared = {"batch_size": placement.shard_size(given["batch_size"]), "num_shards": placement.num_shards}
    return [
        {"device_id": _gpu_number(device)} | given | shared | {"shard_id": shard}
        for shard, device in placement.local.items()
    ]


def _takes_shards(function: Callable[..., Any]) -> bool:
    return {"shard_id", "num_shards"} <= inspect.signature(function).parameters.keys()


def _gpu_number(device: Device) -> int | None:
    return device.local_hardware_id if device.platform == "gpu" else None
