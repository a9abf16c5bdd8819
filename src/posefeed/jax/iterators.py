"""Iterators over DALI pipelines. DALI's base class counts the epochs; these place, trim and protect the batches."""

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
    """Dicts of JAX arrays from one pipeline per shard. docs/jax.md describes the arguments."""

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
        if isinstance(output_map, str) or not 0 < len(output_map) == len(set(output_map)):
            raise InputError(f"output_map is {output_map!r}, but must list a different name for each output.")
        if self._placement.local and len(self._placement.local) != len(pipelines):
            raise InputError(f"There are {len(pipelines)} pipelines for {len(self._placement.local)} shards.")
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
        joined = max(len(pipelines), self._placement.num_shards) > 1
        if self._trims and joined and (not reader_name or self._size_no_pad % self._shards_num):
            raise InputError(
                "LastBatchPolicy.PARTIAL needs a `reader_name` whose samples divide evenly among the shards, or the "
                "last shards could not form one array. Use FILL with `is_nonpadding`, or DROP."
            )
        self._copies = [_may_reuse_outputs(pipeline) for pipeline in pipelines]
        self._first_batch: Batch | None = None
        self._ended_at_once = False  # Restored at the very end of an epoch, which the first `next` has to report.
        if prepare_first_batch:
            try:
                self._first_batch = self._run()
            except StopIteration:
                self._report_no_data_in_pipeline()
                self._ended_at_once = True

    def __next__(self) -> Batch:
        return self._fetch()

    @property
    def is_nonpadding(self) -> jax.Array:
        """For the batch last taken or peeked, which samples come before the end of their shard."""
        counts = self._real_samples()
        length = counts[0] if self._trims else self.batch_size
        return self._placement.join([np.arange(length) < count for count in counts])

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
        shards = {
            name: [_to_jax(name, each[number], copy) for each, copy in zip(outputs, self._copies, strict=True)]
            for number, name in enumerate(self.output_map)
        }
        self._schedule_runs()
        self._advance_and_check_drop_last()
        if self._trims and (count := self._real_samples()[0]) < self.batch_size:
            shards = {name: [shard[:count] for shard in each] for name, each in shards.items()}
        for name, each in shards.items():
            if len(each) > 1 and len({shard.shape for shard in each}) > 1:
                raise InputError(f"The shards of {name!r} differ in shape: {[shard.shape for shard in each]}.")
        return {name: self._placement.join(each) for name, each in shards.items()}

    def _real_samples(self) -> list[int]:
        """For each pipeline's part of the latest batch."""
        if self._reader_name:
            beyond = self._counter - self._shard_sizes_per_gpu_initial[self._shards_id]
        elif self._size > 0:
            beyond = self._counter - self._size - self.batch_size * np.arange(self._num_gpus)[::-1]
        else:
            beyond = np.zeros(self._num_gpus, int)
        return np.clip(self.batch_size - beyond, 0, self.batch_size).tolist()


class DALIGenericPeekableIterator(Peeking, DALIGenericIterator):
    """Also has `peek`, `peek_async` and `element_spec`."""

    @wraps(DALIGenericIterator.__init__)  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        Peeking.__init__(self)
        DALIGenericIterator.__init__(self, *args, **kwargs)

    def __iter__(self) -> Self:
        peeked = self._settle()
        if peeked and (peeked.batch or self._auto_reset == "yes"):
            return self
        self._peeked = None
        return super().__iter__()

    def reset(self) -> None:
        if self._peeked and self._peeked.batch:
            log.warning("reset() is ignored: the epoch still has a batch, which has been peeked.")
        else:
            self._peeked = None
            super().reset()

    def checkpoints(self) -> list[Any]:
        """The position for `checkpoints=`. A batch that was only peeked is still to come."""
        peeked = self._settle()
        return (peeked and peeked.checkpoints) or super().checkpoints()

    def _position(self) -> list[Any] | None:
        return DALIGenericIterator.checkpoints(self) if self._enable_checkpointing else None


def _may_reuse_outputs(pipeline: Pipeline) -> bool:
    """The older executors recycle their buffers, and an external source may lend its own to the output."""
    sources = [operator._op for operator in pipeline._ops or () if type(operator._op).__name__ == "ExternalSource"]
    return (
        not pipeline.exec_dynamic or not pipeline._ops or any(source._no_copy or source._parallel for source in sources)
    )


def _to_jax(name: str, samples: Any, copy: bool) -> jax.Array:
    try:
        tensor = samples.as_tensor()
    except RuntimeError:
        if len(set(samples.shape())) == 1:
            raise
        raise InputError(f"The samples of {name!r} differ in shape. Resize or pad them in the pipeline.") from None
    array = jax.dlpack.from_dlpack(tensor)
    return array.copy().block_until_ready() if copy else array
