"""Labelled frames, decoded and resized once, and then read from a cache."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from posefeed.cache import deterministic
from posefeed.cache.base import CachedDataset
from posefeed.core.prefetch import run_in_order
from posefeed.core.self_checks import Choice
from posefeed.data.caches import Cache, NoCache
from posefeed.errors import PosefeedError
from posefeed.formats.images import ImageRef, read_images, shared_bit_depth, videos_kept_open
from posefeed.formats.labels import Instance, Labels
from posefeed.geometry.boxes import jitter_reach, jittered, whole_pixels
from posefeed.geometry.spaces import Size
from posefeed.pipelines.resample import resample
from posefeed.video.plan import CONTEXT


@deterministic
@dataclass(frozen=True)
class LoadFrames:
    """The transform whose results are cached: it decodes an item's images, cuts out its region and resizes that.

    Attributes:
        size: The height and width to resize to. None keeps the full resolution.
    """

    size: Size | None

    def __call__(self, item: dict[str, Any]) -> dict[str, Any]:
        """Load one item.

        Args:
            item: Its `images` are the fields of N `ImageRef`s. Its `region` is x, y, h, w, or None for whole images.
                Its `bit_depth` only keys the cache, because other files of the images' folder can change it.
                Its `cut` is the region of a video's frames that takes their place, as x, y, h, w, or None.

        Returns:
            The `frames` as (N, H, W, 3) uint8, and the `region` that they show.
        """
        sources = [ImageRef(Path(path), *rest) for path, *rest in item["images"]]
        images = read_images(sources)
        if item["cut"]:
            x, y, h, w = item["cut"]
            images = [
                image if source.frame is None else image[y : y + h, x : x + w]
                for source, image in zip(sources, images, strict=True)
            ]
        region = item["region"] or [0, 0, *images[len(images) // 2].shape[:2]]
        frames = [resample(image, self.size or (region[2], region[3]), item["region"]) for image in images]
        return {"frames": torch.from_numpy(np.stack(frames)), "region": region}


class Sample(TypedDict):
    """One labelled frame, resized and not yet augmented.

    Attributes:
        frame: (H, W, 3) uint8 RGB.
        context: (4, H, W, 3), the two frames before and the two after; (0, H, W, 3) without context.
        bbox: (4,), the region of the source image that is shown, as x, y, h, w.
        index: The instance's row in the labels.
    """

    frame: Tensor
    context: Tensor
    bbox: Tensor
    index: int


Key = int | tuple[int, list[int]]  # A row of the labels, or a row and the jittered region to show.


class LabelledFrames(Dataset[Sample]):
    """A dataset with one resized `Sample` for each labelled instance.

    Args:
        labels: The instances.
        size: The height and width that frames are resized to.
        crop: Show each instance's box instead of its whole image.
        jitter: How far a box may be shifted and scaled at random, as a share of its size. The cache then holds the box
            and its surroundings at full resolution, and each read cuts and resizes.
        cache: Where the frames are kept. None decodes them on every read.
        device: Where the frames will be used, for a cache that can read straight to it.
    """

    def __init__(
        self,
        labels: Labels,
        size: Size,
        *,
        crop: bool = False,
        jitter: float = 0,
        cache: Cache | None = None,
        device: torch.device | None = None,
    ) -> None:
        self.labels, self.size, self.jitter = labels, size, jitter if crop else 0
        self._boxes = labels.boxes
        cut = jitter_reach(self._boxes, jitter) if jitter else self._boxes
        regions = _regions(cut) if crop else [_part_of_frame(each) for each in labels.instances]
        depths = _shared_bit_depths(labels)
        items = [
            {
                "images": [[str(path), *rest] for path, *rest in (*i.context[:CONTEXT], i.image, *i.context[CONTEXT:])],
                "region": region,
                "cut": list(i.cut.region) if i.cut and i.image.frame is None else None,
                "bit_depth": depths[i.image.path.parent, i.image.path.suffix],
            }
            for i, region in zip(labels.instances, regions, strict=True)
        ]
        target = torch.device("cpu") if self.jitter or device is None else device
        self._cache = cache or NoCache()
        self.cached = self._cache.dataset(items, LoadFrames(None if self.jitter else size), target)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def read_path(self) -> Choice:
        """How the cache reads its frames, and why."""
        return getattr(self.cached, "read_path", Choice(type(self._cache).__name__, "asked for"))

    def warm(self, workers: int, progress: Callable[[], None] | None = None) -> None:
        """Fill the cache in `workers` threads, if it can be filled ahead. `progress` is called after each frame."""
        if hasattr(self.cached, "warm"):
            self.cached.warm(workers, progress)

    def draw_keys(self, rows: list[int], random: np.random.Generator) -> Sequence[Key]:
        """Return the keys that index these `rows`. With jitter, each key also has a box that is drawn from `random`."""
        if not self.jitter:
            return rows
        return list(zip(rows, _regions(jittered(self._boxes[rows], self.jitter, random)), strict=True))

    def __getitem__(self, key: Key) -> Sample:
        return self.__getitems__([key])[0]

    def __getitems__(self, keys: Sequence[Key]) -> list[Sample]:
        rows = [key[0] if isinstance(key, tuple) else key for key in keys]
        read = getattr(self.cached, "__getitems__", lambda rows: [self.cached[row] for row in rows])
        samples = []
        for key, row, entry in zip(keys, rows, read(rows), strict=True):
            frames, region = entry["frames"], entry["region"]
            if self.jitter:
                x, y, h, w = wanted = key[1] if isinstance(key, tuple) else _regions(self._boxes[row])
                cut = (x - region[0], y - region[1], h, w)
                frames, region = (
                    torch.from_numpy(np.stack([resample(f, self.size, cut) for f in frames.numpy()])),
                    wanted,
                )
            middle, bbox = len(frames) // 2, torch.tensor(region, dtype=torch.float32)
            context = torch.cat([frames[:middle], frames[middle + 1 :]])
            samples.append(Sample(frame=frames[middle], context=context, bbox=bbox, index=row))
        return samples


def warm_together(datasets: Sequence[LabelledFrames], workers: int, progress: Callable[[], None]) -> None:
    """Fill the caches of the `datasets` in `workers` threads, and call `progress` after each of their frames.

    All the crops of one image are made in a row by one thread, which decodes it once.
    """
    uses = defaultdict(list)
    for each in datasets:
        for row, instance in enumerate(each.labels.instances if isinstance(each.cached, CachedDataset) else ()):
            uses[instance.image].append(partial(each.cached.fill, row))

    def fill(image: ImageRef) -> list[None]:
        return [use() for use in uses[image]]

    in_order = sorted(uses, key=lambda image: (image.path, image.frame or 0))
    with videos_kept_open():
        for _ in chain.from_iterable(run_in_order((partial(fill, image) for image in in_order), workers)):
            progress()
        for each in datasets:  # A cache of another kind fills itself here, and ours only trims itself.
            each.warm(workers, None if isinstance(each.cached, CachedDataset) else progress)


def _part_of_frame(instance: Instance) -> list[int] | None:
    """Return the region to show of a video's frame that is trained on beside images that were cut from such frames."""
    return list(instance.cut.region) if instance.cut and instance.image.frame is not None else None


def _regions(boxes: np.ndarray) -> Any:
    return whole_pixels(boxes).astype(int).tolist()


def _shared_bit_depths(labels: Labels) -> dict[tuple[Path, str], int | None]:
    """Return the bit depth that the images of each folder and suffix share, or None where they share none."""
    depths: dict[tuple[Path, str], int | None] = {}
    for image in (instance.image for instance in labels.instances):
        if (kind := (image.path.parent, image.path.suffix)) not in depths:
            depths[kind] = None
            with suppress(PosefeedError):  # The image is a video's frame, or it is reported when it is read.
                depths[kind] = shared_bit_depth(image.path)
    return depths
