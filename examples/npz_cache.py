"""A cache of your own: each resized frame is one .npz file in a folder. `cache=npz`, with conf/cache/npz.yaml."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from posefeed.core.files import atomic_path, fingerprint
from posefeed.data.caches import Item, Transform


class NpzCache:
    """Keeps frames in the folder `dir`."""

    def __init__(self, dir: Path) -> None:
        self.dir = dir

    def dataset(self, items: Sequence[Item], transform: Transform, device: torch.device) -> "NpzDataset":
        """Return `transform` of each of the `items`. They may stay on the CPU whatever the `device`."""
        return NpzDataset(items, transform, self.dir)


class NpzDataset:
    """Element i is `transform(items[i])`, which is computed once and then read from `folder`."""

    def __init__(self, items: Sequence[Item], transform: Transform, folder: Path) -> None:
        self._items, self._transform, self._folder = items, transform, folder

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: int) -> Item:
        item = self._items[index]
        # The name covers all that decides the result: the item, the transform's size, and the image files' versions.
        versions = [fingerprint(Path(path)) for path, *_ in item["images"]]
        path = self._folder / f"{hashlib.sha256(ascii((item, self._transform, versions)).encode()).hexdigest()}.npz"
        if not path.exists():
            with atomic_path(path) as partial, partial.open("wb") as file:
                np.savez(file, **self._transform(item))
        with np.load(path) as stored:
            return {"frames": torch.from_numpy(stored["frames"]), "region": stored["region"].tolist()}
