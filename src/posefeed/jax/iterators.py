"""Iterators over DALI pipelines. DALI's base class counts the epochs, and these put the batches on devices."""

import logging
from collections.abc import Sequence
from functools import wraps
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import Sharding
from nvidia.dali import Pipeline
from nvidia.dali.plugin.base_iterator import LastBatchPolicy, _DaliBaseIterator

from posefeed.errors import InputError
from posefeed.jax.peeking import Batch, Peeking
from posefeed.jax.placement import Device, Placement

log = logging.getLogger(__name__)


class DALIGenericIterator(_DaliBaseIterator):
    """Yields dicts of JAX arrays from DALI pipelines. Each `for` loop over it is the next epoch.

    Args:
        pipelines: One pipeline for each of this process's shards.
        output_map: A name for each of a pipeline's outputs.
        size: Without `reader_name`, the samples in an epoch over all shards. -1 runs until the source ends.
        reader_name: The reader that is asked for the shard's size, the number of shards and its padding.
        auto_reset: Whether `next` goes on into the next epoch after its `StopIteration`, without `reset()`.
        last_batch_padded: Without `reader_name`, whether the source pads its last batch.
        last_batch_policy: `FILL` keeps the last batch whole, `DROP` leaves it out, and `PARTIAL` shortens it.
        prepare_first_batch: Make the first batch at once.
        sharding: Join the shards into one global array of shape (batch, ...) with this sharding.
        pmap_compatible: Whether to add a leading device axis even for one pipeline. None adds it with `devices`.
        devices: Stack the shards over these devices, as (devices, batch / devices, ...) for `pmap`.
    """

    def __init__(
        self,
        pipelines: Pipeline | Sequence[Pipeline],
        output_map: Sequence[str] = (),
        size: int = -1,
        reader_name: str | None = None,
        auto_reset: str | bool | None = False,
        last_batch_padded: bool = False,
        last_batch_policy: LastBatchPolicy = LastBatchPolicy.FILL,
        prepare_first_batch: bool = True,
        sharding: Sharding | None = None,
        pmap_compatible: bool | None = None,
        devices: Sequence[Device] | None = None,
    ) -> None:
        pipelines = [pipelines] if isinstance(pipelines, Pipeline) else list(pipelines)
        self.output_map = list(output_map)
        self._placement = Placement(sharding, devices, pmap_compatible)
        if isinstance(output_map, str) or not output_map or len(set(output_map)) < len(output_map):
            raise InputError(f"output_map is {output_map!r}, but must list a different name for each output.")
        if self._placement.local and len(self._placement.local) != len(pipelines):
            raise InputError(f"There are {len(pipelines)} pipelines for {len(self._placement.local)} shards.")
        if len(pipelines) > 1 and size < 0 and not reader_name:
            raise InputError("With several shards, give `reader_name`, or the `size` of an epoch over all of them.")
        try:
            super().__init__(
                pipelines,
                size,
                reader_name,
                auto_reset,
                None,
                last_batch_padded,
                last_batch_policy,
                prepare_first_batch,
            )
        except AssertionError as error:  # How DALI checks its arguments.
            raise InputError(f"{error}.") from None
        self._trims = self._last_batch_policy == LastBatchPolicy.PARTIAL
        self._check_shards()
        self._copies = [not pipeline.exec_dynamic for pipeline in pipelines]  # The older executors recycle buffers.
        self._counts = [self.batch_size] * len(pipelines)  # Real samples in each shard of the latest batch made.
        self._first_batch: Batch | None = None
        self._ended_at_once = False  # Restored at the very end of an epoch.
        if prepare_first_batch:
            try:
                self._first_batch = self._run()
            except StopIteration:
                self._report_no_data_in_pipeline()
                self._ended_at_once = True

    def __len__(self) -> int:
        if self._reader_name and self._last_batch_policy == LastBatchPolicy.DROP:
            return self._size_no_pad // self._shards_num // self.batch_size
        return super().__len__()

    def __iter__(self) -> Self:
        if self._ended_at_once:
            self._ever_consumed, self._ended_at_once = True, False
        return super().__iter__()

    def __next__(self) -> Batch:
        return self._fetch()

    def reset(self) -> None:
        """Begin the next epoch. DALI ignores this, with a warning, before the present one has ended."""
        self._ended_at_once = False
        super().reset()

    @property
    def is_nonpadding(self) -> jax.Array:
        """A mask laid out like the batch last taken, which is true for the samples that are not padding."""
        return self._mask(self._counts)

    def _mask(self, counts: list[int]) -> jax.Array:
        length = counts[0] if self._trims else self.batch_size
        with jax.set_mesh(None):
            return self._placement.join([np.arange(length) < count for count in counts])

    def _extract_from_reader_and_validate(self) -> None:
        """Make DROP count up to the largest shard, as a padded reader does. DALI would leave the padding unread."""
        try:
            super()._extract_from_reader_and_validate()
        except RuntimeError:
            raise InputError(f"reader_name is {self._reader_name!r}, but no reader has that `name`.") from None
        if self._reader_name and self._last_batch_padded and self._last_batch_policy == LastBatchPolicy.DROP:
            self._size = int(self._shard_sizes_per_gpu.max())

    def _check_shards(self) -> None:
        if self._reader_name and len(set(self._shards_id)) < len(self._shards_id):
            raise InputError(
                f"Every device would get the same samples. Pass shard_id and num_shards to {self._reader_name!r}."
            )
        joined = max(self._num_gpus, self._placement.num_shards) > 1
        if self._trims and joined and (not self._reader_name or self._size_no_pad % self._shards_num):
            raise InputError(
                "LastBatchPolicy.PARTIAL needs a `reader_name` whose samples divide evenly among the shards, or the "
                "last shards could not form one array. Use FILL with `is_nonpadding`, or DROP."
            )

    def _fetch(self) -> Batch:
        self._ever_consumed = True
        batch, self._first_batch = self._first_batch, None
        ended, self._ended_at_once = self._ended_at_once, False
        if ended:
            raise StopIteration
        return batch or self._run()

    def _run(self) -> Batch:
        outputs = self._get_outputs()
        if len(outputs[0]) != len(self.output_map):
            raise InputError(
                f"The pipeline has {len(outputs[0])} outputs, and output_map names {len(self.output_map)}."
            )
        with jax.set_mesh(None):  # The caller's mesh would refuse work on one device.
            shards = {
                name: [_to_jax(name, each[number], copy) for each, copy in zip(outputs, self._copies, strict=True)]
                for number, name in enumerate(self.output_map)
            }
            self._schedule_runs()
            self._advance_and_check_drop_last()
            self._counts = self._real_samples()
            return {name: self._joined(name, each) for name, each in shards.items()}

    def _joined(self, name: str, shards: list[jax.Array]) -> jax.Array:
        if self._trims and self._counts[0] < self.batch_size:
            shards = [shard[: self._counts[0]] for shard in shards]
        if len({shard.shape for shard in shards}) > 1:
            raise InputError(f"The shards of {name!r} differ in shape: {[shard.shape for shard in shards]}.")
        return self._placement.join(shards)

    def _real_samples(self) -> list[int]:
        """Return how many samples are not padding in each pipeline's part of the latest batch."""
        if self._reader_name:
            beyond = self._counter - self._shard_sizes_per_gpu_initial[self._shards_id]
        elif self._size > 0:
            beyond = self._counter - self._size - self.batch_size * np.arange(self._num_gpus)[::-1]
        else:
            beyond = np.zeros(self._num_gpus, int)
        return np.clip(self.batch_size - beyond, 0, self.batch_size).tolist()


class DALIGenericPeekableIterator(Peeking, DALIGenericIterator):
    """A `DALIGenericIterator`, with the same arguments, that also has `peek`, `peek_async` and `element_spec`."""

    @wraps(DALIGenericIterator.__init__)  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        Peeking.__init__(self)
        DALIGenericIterator.__init__(self, *args, **kwargs)
        self._counts_taken = self._counts

    def __iter__(self) -> Self:
        if (peeked := self._wait_for_peek()) and not peeked.is_end:
            return self
        self._peeked = None
        # With `auto_reset`, meeting the end has already begun the next epoch.
        return self if peeked and self._auto_reset == "yes" else super().__iter__()

    def __next__(self) -> Batch:
        batch = Peeking.__next__(self)
        self._counts_taken = self._counts
        return batch

    @property
    def is_nonpadding(self) -> jax.Array:
        """A mask that is true for the samples of the batch last taken that are not padding. Peeking leaves it alone."""
        return self._mask(self._counts_taken)

    def reset(self) -> None:
        """Begin the next epoch, unless a batch of the present one has been peeked and not taken."""
        with self._lock:
            if self._peeked and not self._peeked.is_end:
                log.warning("reset() is ignored: the epoch still has a batch, which has been peeked.")
            else:
                self._peeked = None
                super().reset()

    def checkpoints(self) -> list[Any]:
        """Return each pipeline's position, for `checkpoints=`. A batch that was only peeked is still to come."""
        peeked = self._wait_for_peek()
        return (peeked and peeked.checkpoints) or super().checkpoints()

    def _position(self) -> list[Any] | None:
        return DALIGenericIterator.checkpoints(self) if self._enable_checkpointing else None


def _to_jax(name: str, samples: Any, copy: bool) -> jax.Array:
    try:
        tensor = samples.as_tensor()
    except RuntimeError:
        if len(set(samples.shape())) == 1:
            raise
        raise InputError(f"The samples of {name!r} differ in shape. Resize or pad them in the pipeline.") from None
    array = jax.dlpack.from_dlpack(tensor)
    return array.copy().block_until_ready() if copy else array
