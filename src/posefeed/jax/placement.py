"""Which device gets which shard of a batch, and how the shards become one array."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec, Sharding

from posefeed.errors import InputError

Device = Any  # `jax.Device`, which is not a type to mypy.


class Placement:
    """Says which device holds which shard of a batch. With neither `sharding` nor `devices`, shards stay put.

    Shards are numbered by their place in the batch, whatever the devices' own numbers.

    Args:
        sharding: Join the shards along the batch axis. Devices over which it replicates that axis share a shard.
        devices: Stack the shards along a new first axis, with one on each of these devices.
        pmap_compatible: Whether even a single shard gets that new axis. None means that it does with `devices`.

    Attributes:
        num_shards: The number of shards over all processes.
        local: The numbers of this process's shards in order, each with a device that holds it.
    """

    def __init__(
        self, sharding: Sharding | None, devices: Sequence[Device] | None, pmap_compatible: bool | None
    ) -> None:
        if sharding is not None and devices is not None:
            raise InputError("Only one of `sharding` and `devices` can be given.")
        if not isinstance(sharding, Sharding | None):
            raise InputError(f"sharding is {sharding!r}, but must be a jax.sharding.Sharding.")
        if devices is not None and (not devices or len(set(devices) & set(jax.local_devices())) < len(devices)):
            raise InputError(f"devices is {devices}, but must list some of this process's devices, once each.")
        self._sharding = sharding
        self._stacks = bool(devices) if pmap_compatible is None else pmap_compatible
        self._shard_of = _shards(sharding) if sharding is not None else {d: n for n, d in enumerate(devices or ())}
        self.num_shards = max(self._shard_of.values(), default=0) + 1
        here = [device for device in self._shard_of if device.process_index == jax.process_index()]
        self.local: dict[int, Device] = dict(sorted({self._shard_of[device]: device for device in here}.items()))

    def shard_size(self, batch_size: int, what: str = "batch size") -> int:
        """Return each shard's share of `batch_size`. If it does not divide, the error calls the number `what`."""
        if batch_size % self.num_shards:
            raise InputError(
                f"The {what} {batch_size} does not divide among {self.num_shards} shards, one for each device. "
                f"Use a multiple of {self.num_shards}."
            )
        return batch_size // self.num_shards

    def join(self, shards: Sequence[Any]) -> jax.Array:
        """Return one array made of this process's `shards`, which each have the shape (shard size, ...)."""
        if self._sharding is not None:
            shape = (self.num_shards * len(shards[0]), *shards[0].shape[1:])
            by_number, pieces = dict(zip(self.local, shards, strict=True)), []
            for device, index in self._sharding.addressable_devices_indices_map(shape).items():
                shard, rest = by_number[self._shard_of[device]], (index or ())[1:]
                pieces.append(
                    jax.device_put(shard if all(part == slice(None) for part in rest) else shard[:, *rest], device)
                )
            return jax.make_array_from_single_device_arrays(shape, self._sharding, pieces)
        if self.local:
            shards = [jax.device_put(shard, device) for shard, device in zip(shards, self.local.values(), strict=True)]
        if len(shards) == 1 and not self._stacks:
            return shards[0] if isinstance(shards[0], jax.Array) else jnp.asarray(shards[0])
        return _stacked([jnp.asarray(shard) for shard in shards])


def _shards(sharding: Sharding) -> dict[Device, int]:
    count, rank = sharding.num_devices, max(1, len(getattr(sharding, "spec", ())))
    starts = {device: index[0].start or 0 for device, index in sharding.devices_indices_map((count,) * rank).items()}
    order = sorted(set(starts.values()))
    return {device: order.index(start) for device, start in starts.items()}


def _stacked(shards: list[jax.Array]) -> jax.Array:
    devices = [shard.device for shard in shards]
    if len(set(devices)) < len(devices):
        return jnp.stack(shards)
    sharding = NamedSharding(Mesh(np.array(devices), ("device",)), PartitionSpec("device"))
    return jax.make_array_from_single_device_arrays(
        (len(shards), *shards[0].shape), sharding, [s[None] for s in shards]
    )
