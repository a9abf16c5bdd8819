"""What the cached datasets share: indexing, the path of a sample from item to result, warming and prefetching."""

import copy
import reprlib
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import torch
from torch.utils.data import Dataset, Subset

from posefeed.cache.arrays import to_device
from posefeed.cache.file_stats import FileStats, outwait_clock_tick
from posefeed.cache.hashing import UnhashableError
from posefeed.cache.keys import HashFunction, Key, TransformHash, key_function, make_key
from posefeed.cache.optional import loaded
from posefeed.cache.packing import Packed, pack, unpack, unpack_stored
from posefeed.cache.split_transforms import SplitTransforms, Transforms
from posefeed.cache.stores import Store
from posefeed.cache.transforms import Transform
from posefeed.cache.unpacking import DamagedError, MissingClassError
from posefeed.cache.warn_once import WarnOnce, log
from posefeed.core.prefetch import prefetch
from posefeed.core.self_checks import Choice


class CachedDataset(Dataset[Any]):
    """A dataset that keeps the results of its leading deterministic transforms in a store.

    A sample is packed and unpacked even when it has just been computed, so that every read of it gives the same types.

    Args:
        data: The items.
        transform: A callable, a sequence of them, or a Compose of ours, MONAI's or torchvision's.
        store: Where results are kept. None turns caching off.
        warn_once: Gives the dataset's warnings. The store uses the same one.
        hash_func: Returns the bytes that stand for an item in the key.
        hash_transform: Returns the bytes that stand for the cached transforms in the key. None leaves them out.
        reset_ops_id: Clear the transform ids in MetaTensors, so that other instances can invert them.
    """

    _device: str | None = None  # Where tensors are put. None leaves them where the transforms made them.

    def __init__(
        self,
        data: Sequence[Any],
        transform: Transforms,
        store: Store | None,
        warn_once: WarnOnce,
        hash_func: HashFunction,
        hash_transform: HashFunction | None,
        reset_ops_id: bool,
    ) -> None:
        self.data = data
        self.transform: Any = transform
        self.hash_func = hash_func
        self.reset_ops_id = reset_ops_id
        self._store, self._warn_once, self._hash_transform = store, warn_once, hash_transform
        self._file_stats = FileStats(store.folder if store else None, warn_once)
        self._split_transforms()

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: Any) -> Any:
        """Return the sample at `index`, or a `Subset` if that is a slice or a sequence of indices."""
        if type(index) is not int:
            if isinstance(index, slice):
                return Subset(self, range(*index.indices(len(self))))
            if isinstance(index, Sequence):
                return Subset(self, index)
            if getattr(index, "ndim", 0):
                return Subset(self, index.tolist())
        return self._finish(self._fetch([index])[0])

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """Return the samples at `indices`, whose reads are issued together. `DataLoader` calls this by itself."""
        if type(self).__getitem__ is not CachedDataset.__getitem__:  # A subclass's override must not be bypassed.
            return [self[index] for index in indices]
        return [self._finish(sample) for sample in self._fetch(indices)]

    @property
    def read_path(self) -> Choice:
        """The name of the way in which samples are read, and the reason for it."""
        if self._store is None:
            return Choice("uncached", "cache_dir is None")
        if not self._is_caching:
            return Choice("uncached", "the first transform is not known to be deterministic")
        try:
            self._transform_hash.hash()
        except UnhashableError as error:
            return Choice("uncached", str(error))
        return self._store.read_path

    def set_data(self, data: Sequence[Any]) -> None:
        """Replace the items by `data`, and remove this dataset's entries for the old ones. Other entries stay."""
        for index in range(len(self)):
            if self._store and (key := self._key(self.data[index])):
                self._store.discard(key.name)
        self.data = data

    def batches(self, indices: Iterable[Sequence[int]], depth: int = 2) -> Iterator[list[Any]]:
        """Yield a list of samples for each list in `indices`, while a thread reads up to `depth` batches ahead.

        The transforms that are not cached run in the caller's thread, so reading ahead changes no random draw.
        """
        on_gpu = self._device not in (None, "cpu")
        callers_stream = torch.cuda.stream(torch.cuda.current_stream(self._device)) if on_gpu else nullcontext()

        def fetched() -> Generator[list[Any], None, None]:
            for batch in indices:
                with callers_stream:
                    samples = self._fetch(batch)
                yield samples

        select_device = partial(torch.cuda.set_device, self._device) if on_gpu else None
        return ([self._finish(sample) for sample in samples] for samples in prefetch(fetched(), depth, select_device))

    def fill(self, index: int, chain: Transform | None = None) -> None:
        """Compute the entry at `index` if it is missing. A thread may bring its own copy of the cached `chain`."""
        item = self.data[index]
        if self._store and (key := self._key(item)) and not self._store.holds(key.name):
            self._compute(item, key, chain or self._split.cached)

    def warm(self, workers: int = 1, progress: Callable[[], None] | None = None) -> None:
        """Compute the missing entries in `workers` threads. `progress` is called once per item, in this thread."""
        self._split_again_if_replaced()
        # With reset_ops_id off, a sample has to carry the ids of the user's own transforms and not those of copies.
        chains = _copies(self._split.cached, workers if self.reset_ops_id else 1)
        local = threading.local()

        def fill(index: int) -> None:
            self.fill(index, local.chain)

        count = len(chains)
        pool = ThreadPoolExecutor(count, "posefeed-warm", lambda: setattr(local, "chain", chains.pop()))
        pending: deque[Future[None]] = deque()
        try:
            for index in range(len(self)):
                pending.append(pool.submit(fill, index))
                while len(pending) > (4 * count if index + 1 < len(self) else 0):
                    pending.popleft().result()
                    if progress:
                        progress()
        finally:
            pool.shutdown(cancel_futures=True)
        if self._store:
            self._store.trim()

    def _split_transforms(self) -> None:
        self._split = SplitTransforms(self.transform)
        self.transform = self._split.transform
        cached, rest = self._split.cached.transforms, self._split.rest.transforms
        self._is_caching = self._store is not None and bool(cached or not rest)
        self._transform_hash = TransformHash(self._split.cached, self._hash_transform if self._is_caching else None)
        if self._store is not None and not self._is_caching:
            name = getattr(rest[0], "__qualname__", type(rest[0]).__qualname__)
            self._warn_once.warn(
                "nothing to cache",
                f"Nothing is cached, because the first transform, {name}, is not known to be deterministic. If it "
                "is, mark it with posefeed.cache.deterministic.",
            )

    def _split_again_if_replaced(self) -> None:
        if not self._split.describes(self.transform):
            self._split_transforms()

    def _key(self, item: object) -> Key | None:
        if not self._is_caching:
            return None
        try:
            return make_key(item, self.hash_func, self._transform_hash, self._file_stats, self.reset_ops_id)
        except UnhashableError as error:
            self._warn_once.warn(
                "unhashable",
                f"Samples are computed on every access, because {error}. Leave it out with __getstate__, or pass "
                "your own hash_func (for an item) or hash_transform (for a transform).",
            )
            return None

    def _keys(self, items: list[Any]) -> list[Key | None]:
        if self._is_caching:
            with suppress(UnhashableError):  # Then each item is tried alone, which warns and spares the others.
                key_of = key_function(self.hash_func, self._transform_hash, self._file_stats, self.reset_ops_id)
                return list(map(key_of, items))
        return list(map(self._key, items))

    def _fetch(self, indices: Sequence[int]) -> list[Any]:
        """Return the results of the cached transforms, from the store where it has them."""
        self._split_again_if_replaced()
        items = list(map(self.data.__getitem__, indices))
        keys = self._keys(items)
        stored = self._store.load(keys) if self._store else [None] * len(items)
        return list(map(self._restore, items, keys, stored))

    def _restore(self, item: object, key: Key | None, packed: Packed | None) -> Any:
        if self._store and key and packed is not None:
            try:
                return unpack_stored(packed, self._device)
            except DamagedError as error:
                self._store.report_damage(key.name, error)
            except MissingClassError as error:
                log.debug("Computing a sample afresh, because its entry needs the class %s", error)
        return unpack(self._compute(item, key, self._split.cached), self._device)

    def _compute(self, item: object, key: Key | None, chain: Transform) -> Packed:
        if key:
            outwait_clock_tick(key.file_stats)
        with self._transform_hash.running(storing=key is not None):
            sample = chain(copy.deepcopy(item))
        if self.reset_ops_id and (reset_ops_id := loaded("monai.transforms.utils", "reset_ops_id")):
            reset_ops_id(sample)
        packed = pack(sample)
        if self._store and key:
            log.debug("Computed the entry %s, with the transforms' hash %s", key.name, self._transform_hash)
            if (now := self._key(item)) == key:
                self._store.save(key.name, packed)
            elif now and now.file_stats != key.file_stats:  # The transform may have read a half-written file.
                self._warn_once.warn(
                    "changed meanwhile",
                    f"The sample for {reprlib.repr(item)} is not stored, because a file or folder that the item "
                    "names changed while it was computed. If a transform writes there, it will never be stored.",
                )
        return packed

    def _finish(self, sample: Any) -> Any:
        """Apply the transforms that are not cached."""
        if not self._split.rest.transforms:
            return sample
        with self._transform_hash.running(storing=False):
            sample = self._split.rest(sample)
        return to_device(sample, torch.device(self._device)) if self._device else sample


def _copies(chain: Transform, count: int) -> list[Transform]:
    """Copy the chain for each thread, since transforms may keep state. If that fails, return only the original."""
    if count > 1:
        try:
            return [copy.deepcopy(chain) for _ in range(count)]
        except (TypeError, RuntimeError) as error:
            log.info("Warming in one thread, because the transforms cannot be copied: %s", error)
    return [chain]
