"""The cached datasets: on disk, from disk straight to a GPU, and in memory."""

import os
import re
from collections.abc import Sequence
from numbers import Integral
from typing import Any, get_args

import torch

from posefeed.cache.base import CachedDataset
from posefeed.cache.hashing import pickle_hashing
from posefeed.cache.keys import HashFunction
from posefeed.cache.readers import ReaderName, choose_reader
from posefeed.cache.split_transforms import Transforms
from posefeed.cache.stores import DiskStore, RamStore
from posefeed.cache.warn_once import WarnOnce
from posefeed.core.files import StrPath
from posefeed.errors import InputError, UnavailableError, check_choice

# These arguments of MONAI's are accepted and ignored, because nothing is pickled here and metadata is always kept.
_MONAI_ARGUMENTS = frozenset({"pickle_module", "pickle_protocol", "track_meta", "weights_only"})


class PersistentDataset(CachedDataset):
    """Keeps the results of the leading deterministic transforms in `cache_dir`, and runs the rest on every access.

    Args:
        data: The items. An edit to a file or folder that one names makes it be computed again.
        transform: A callable, a sequence of them, or a Compose of ours, MONAI's or torchvision's.
        cache_dir: Created if missing, and safe to share between processes. None turns caching off.
        hash_func: Returns the bytes that stand for an item in the key.
        hash_transform: Returns the bytes that stand for the list of cached transforms. None leaves them out.
        reset_ops_id: Clear the transform ids in MetaTensors, so that other instances can invert them.
        *args: MONAI's other positional arguments, if its `pickle_module` and `pickle_protocol` follow `hash_func`.
        max_bytes: Evict the least recently used entries to keep the folder within this size.
        **kwargs: MONAI's `pickle_module`, `pickle_protocol`, `track_meta` and `weights_only`, which have no effect.
    """

    def __init__(
        self,
        data: Sequence[Any],
        transform: Transforms,
        cache_dir: StrPath | None,
        hash_func: HashFunction = pickle_hashing,
        hash_transform: HashFunction | None = pickle_hashing,
        reset_ops_id: bool = True,
        *args: Any,
        max_bytes: int | None = None,
        **kwargs: Any,
    ) -> None:
        if isinstance(hash_transform, str) and type(reset_ops_id) is int:  # MONAI's pickle_module and pickle_protocol.
            hash_transform, reset_ops_id = args[0] if args else pickle_hashing, args[1] if args[1:] else True
        elif args:
            raise TypeError(f"{type(self).__name__}() takes the arguments after reset_ops_id by keyword only")
        if unknown := sorted(kwargs.keys() - _MONAI_ARGUMENTS):
            raise TypeError(f"{type(self).__name__}() got an unexpected keyword argument {unknown[0]!r}")
        if not callable(hash_func):
            raise InputError(f"hash_func is {hash_func!r}, but must be a function such as pickle_hashing.")
        if not (hash_transform is None or callable(hash_transform)):
            raise InputError(f"hash_transform is {hash_transform!r}, but must be None or a function.")
        warn_once = WarnOnce()
        store = None if cache_dir is None else DiskStore(cache_dir, max_bytes, warn_once)
        super().__init__(data, transform, store, warn_once, hash_func, hash_transform, reset_ops_id)
        self.cache_dir = store.folder if store else None


class GDSDataset(PersistentDataset):
    """A `PersistentDataset` that puts tensors on `device`, straight from storage where that is possible.

    The other arguments are those of `PersistentDataset`.

    Args:
        device: A GPU's index, or "cpu". Tensors are there before the uncached transforms run, and after.
        reader: "auto" takes the best path that passes its check, "kvikio" fails unless KvikIO does, and "host" reads
            into host memory and copies. `read_path` says which is in use, and why.
    """

    _device: str

    def __init__(
        self,
        data: Sequence[Any],
        transform: Transforms,
        cache_dir: StrPath | None,
        device: int | str | torch.device,
        hash_func: HashFunction = pickle_hashing,
        hash_transform: HashFunction | None = pickle_hashing,
        reset_ops_id: bool = True,
        *,
        max_bytes: int | None = None,
        reader: ReaderName = "auto",
        **kwargs: Any,
    ) -> None:
        check_choice("reader", reader, get_args(ReaderName))
        self._device = _find_device(device)
        self._process = _Process()
        super().__init__(
            data, transform, cache_dir, hash_func, hash_transform, reset_ops_id, max_bytes=max_bytes, **kwargs
        )
        if isinstance(self._store, DiskStore):
            self._store.reader = choose_reader(reader, self.device, self._store.folder)

    @property
    def device(self) -> torch.device:
        """The device that tensors are put on. A GPU has its index."""
        return torch.device(self._device)

    def _fetch(self, indices: Sequence[int]) -> list[Any]:
        if self._device != "cpu" and self._process.was_forked():
            raise UnavailableError(
                f"A GDSDataset on {self.device} cannot be read in a forked worker, where CUDA does not work. Give the "
                'DataLoader num_workers=0 or multiprocessing_context="spawn", or give the dataset device="cpu".'
            )
        return super()._fetch(indices)


class RamDataset(CachedDataset):
    """Keeps the results of the leading deterministic transforms in this process's memory.

    Call `warm` before starting DataLoader workers, or each will fill a cache of its own.

    Args:
        data: The items. An edit to a file or folder that one names makes it be computed again.
        transform: A callable, a sequence of them, or a Compose of ours, MONAI's or torchvision's.
    """

    def __init__(self, data: Sequence[Any], transform: Transforms) -> None:
        warn_once = WarnOnce()
        super().__init__(data, transform, RamStore(warn_once), warn_once, pickle_hashing, pickle_hashing, True)


class _Process:
    """Remembers the process that made or unpickled it, so as to tell a forked worker from a spawned one."""

    def __init__(self) -> None:
        self._pid = os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Process, ()

    def was_forked(self) -> bool:
        return os.getpid() != self._pid


def _find_device(device: object) -> str:
    name = f"cuda:{device}" if isinstance(device, Integral) else str(device)
    if name == "cpu":
        return name
    if not (match := re.fullmatch(r"cuda(?::(\d+))?", name)):
        raise InputError(f'device is {device!r}, but must be the index of a GPU, or "cpu".')
    count = torch.cuda.device_count()
    if int(match[1] or 0) >= count:
        raise UnavailableError(f'device is {device!r}, but torch finds {count} GPUs here. Use device="cpu".')
    return f"cuda:{int(match[1] or torch.cuda.current_device())}"
