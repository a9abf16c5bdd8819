"""The `cache` config group: where labelled frames are kept once they have been decoded and resized."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

import torch

from posefeed.cache import GDSDataset, PersistentDataset, RamDataset
from posefeed.core.files import user_cache_dir

Item = dict[str, Any]
Transform = Callable[[Item], Item]


class Cache(Protocol):
    """Keeps the results of a deterministic transform, so that each is computed once."""

    def dataset(self, items: Sequence[Item], transform: Transform, device: torch.device) -> Any:
        """Return a dataset whose element i equals `transform(items[i])`.

        The dataset may also have `__getitems__(indices)` to read a batch at once, `warm(workers, progress)` to fill
        itself before training, and a `read_path` that says how it reads.

        Args:
            items: Small dicts of plain values, each naming some images and a region of them.
            transform: Decodes and resizes an item. It returns a dict with a uint8 tensor and a list in it.
            device: Where the tensors will be used. They may be returned on it, or on the CPU.
        """


@dataclass(frozen=True, kw_only=True)
class DiskCache:
    """A `Cache` on disk, which is read through host memory.

    Attributes:
        dir: The cache's folder. None is `frames` in the user's cache directory.
        max_gb: The size in gigabytes beyond which the least recently used entries are removed. None has no limit.
    """

    dir: Path | None = None
    max_gb: float | None = None

    @property
    def folder(self) -> Path:
        """The folder in use."""
        return self.dir or user_cache_dir() / "frames"

    @property
    def max_bytes(self) -> int | None:
        """`max_gb` in bytes."""
        return None if self.max_gb is None else round(self.max_gb * 1e9)

    def dataset(self, items: Sequence[Item], transform: Transform, device: torch.device) -> Any:
        """Return `transform` of each of the `items`, on the CPU whatever the `device`."""
        return PersistentDataset(items, transform, self.folder, max_bytes=self.max_bytes)


@dataclass(frozen=True, kw_only=True)
class GdsCache(DiskCache):
    """A `DiskCache` that is read straight into GPU memory where there is a GPU.

    Attributes:
        reader: `"kvikio"` insists on KvikIO, `"host"` avoids it, and `"auto"` uses it where it passes its check.
    """

    reader: Literal["auto", "kvikio", "host"] = "auto"

    def dataset(self, items: Sequence[Item], transform: Transform, device: torch.device) -> Any:
        """Return `transform` of each of the `items`, on `device` if that is an NVIDIA GPU."""
        target = device.index if device.type == "cuda" else "cpu"
        return GDSDataset(items, transform, self.folder, target, max_bytes=self.max_bytes, reader=self.reader)


class RamCache:
    """A `Cache` in this process's memory."""

    def dataset(self, items: Sequence[Item], transform: Transform, device: torch.device) -> Any:
        """Return `transform` of each of the `items`, on the CPU whatever the `device`."""
        return RamDataset(items, transform)


class NoCache:
    """A `Cache` that keeps nothing, so that every read decodes and resizes."""

    def dataset(self, items: Sequence[Item], transform: Transform, device: torch.device) -> Any:
        """Return `transform` of each of the `items`, on the CPU whatever the `device`."""
        return PersistentDataset(items, transform, None)
