"""posefeed's own loaders as JAX iterators."""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import jax
from jax.sharding import Sharding

from posefeed.jax.peeking import Batch, Peeking
from posefeed.jax.placement import Device, Placement

if TYPE_CHECKING:  # A JAX program that only decorates DALI pipelines should not have to load torch.
    from torch import Tensor

    from posefeed.data.loader import LabelledLoader
    from posefeed.pipelines.wrapper import LitDaliWrapper


class LoaderIterator(Peeking):
    """Yields a loader's batches as dicts of JAX arrays. Each `for` loop over it is the next epoch.

    Every array's first axis is the batch's rows, and every batch has the same shape, so that a jitted step compiles
    once. A short batch repeats its last row, and its `valid` is false there.

    Args:
        loader: A loader of labelled frames or of video windows. The iterator sets its epochs.
        sharding: Give global arrays of shape (rows, ...) with this sharding.
        devices: Give arrays of shape (devices, rows / devices, ...) over these devices, for `pmap`.
        checkpoints: The epoch and step to start from, as `checkpoints()` returned them.
    """

    def __init__(
        self,
        loader: LabelledLoader | LitDaliWrapper,
        *,
        sharding: Sharding | None = None,
        devices: Sequence[Device] | None = None,
        checkpoints: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        self._loader, self._placement = loader, Placement(sharding, devices, None)
        self._shard_size = self._placement.shard_size(loader.batch_size, "batch size or window length")
        self._epoch, self._step = checkpoints or (0, 0)
        self._batches: Generator[Any, None, None] | None = None

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Self:
        """Begin the next epoch if the last batch has been taken, even if `StopIteration` has not been raised yet."""
        peeked = self._wait_for_peek()
        if peeked and peeked.is_end:
            self._peeked = None
        elif not peeked and self._step >= len(self):
            self._end_epoch()
        return self

    def checkpoints(self) -> list[int]:
        """Return the epoch and step, for `checkpoints=`. A batch that was only peeked is still to come."""
        peeked = self._wait_for_peek()
        return (peeked and peeked.checkpoints) or self._position()

    def _position(self) -> list[int]:
        return [self._epoch, self._step]

    def _fetch(self) -> Batch:
        if self._batches is None:
            self._loader.set_epoch(self._epoch, self._step)
            self._batches = iter(self._loader)
        try:
            batch = next(self._batches)
        except StopIteration:
            self._end_epoch()
            raise
        except BaseException:  # The generator is dead. A further call tries this step again.
            self._batches = None
            raise
        self._step += 1
        with jax.set_mesh(None):  # The caller's mesh would refuse work on one device.
            return {name: self._placed(rows) for name, rows in _by_row(batch, self._loader.batch_size).items()}

    def _end_epoch(self) -> None:
        self._batches, self._epoch, self._step = None, self._epoch + 1, 0

    def _placed(self, rows: Tensor) -> jax.Array:
        # Copy through the host if JAX was installed without CUDA, because it then refuses a GPU's memory.
        if rows.is_cuda and jax.default_backend() == "cpu":
            rows = rows.cpu()
        shards = rows.split(self._shard_size)
        return self._placement.join(
            [jax.dlpack.from_dlpack(shards[n].contiguous()) for n in self._placement.local or [0]]
        )


def _by_row(batch: Mapping[str, Any], size: int) -> dict[str, Tensor]:
    """Give every tensor in the batch the rows as its first axis, and pad a short batch to `size` rows."""
    rows = {name: value for name, value in batch.items() if name != "is_multiview" and len(value)}
    count = len(rows["frames"])
    if "frame_index" in rows:  # A window has one affine for all its rows.
        rows["transforms"] = rows["transforms"].expand(count, *rows["transforms"].shape)
    if "context" in rows:
        rows["context"] = rows["context"].transpose(0, 1)
    valid = rows["frames"].new_tensor([row < count for row in range(size)]).bool()
    if count < size:
        rows = {name: value[[min(row, count - 1) for row in range(size)]] for name, value in rows.items()}
    return {"valid": valid} | rows
