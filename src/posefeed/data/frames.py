"""Labelled frames, decoded and resized once, and then read from a cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypedDict

import torch
from torch import Tensor
from torch.utils.data import Dataset

from posefeed.cache import GDSDataset, PersistentDataset, RamDataset, deterministic
from posefeed.files import user_cache_dir
from posefeed.formats.images import ImageRef, read_image
from posefeed.formats.labels import Labels
from posefeed.geometry.boxes import whole_pixels
from posefeed.geometry.spaces import Size
from posefeed.pipelines.resample import resample


@dataclass(frozen=True, kw_only=True)
class FrameCache:
    """Where resized frames are kept: the `cache` config group."""

    kind: Literal["gds", "disk", "ram", "none"] = "gds"
    dir: Path | None = None
    max_gb: float | None = None
    reader: Literal["auto", "kvikio", "host"] = "auto"

    @property
    def folder(self) -> Path:
        return self.dir or user_cache_dir() / "frames"

    @property
    def max_bytes(self) -> int | None:
        return None if self.max_gb is None else round(self.max_gb * 1e9)

    def dataset(self, items: Sequence[Any], transform: Callable[[Any], Any], device: torch.device) -> Any:
        match self.kind:
            case "gds":
                target = device.index if device.type == "cuda" else "cpu"
                return GDSDataset(items, transform, self.folder, target, max_bytes=self.max_bytes, reader=self.reader)
            case "disk":
                return PersistentDataset(items, transform, self.folder, max_bytes=self.max_bytes)
            case "ram":
                return RamDataset(items, transform)
            case "none":
                return PersistentDataset(items, transform, None)


@deterministic
@dataclass(frozen=True)
class LoadFrame:
    size: Size

    def __call__(self, item: dict[str, Any]) -> dict[str, Any]:
        image = read_image(ImageRef(Path(item["path"]), item["frame"], item["dataset"]))
        region = item["region"] or [0, 0, *image.shape[:2]]
        return {"frame": torch.from_numpy(resample(image, self.size, region)).contiguous(), "region": region}


class Sample(TypedDict):
    frame: Tensor  # (H, W, 3) uint8
    bbox: Tensor  # (4,): the source region shown
    index: int  # The instance's row in the labels.


class LabelledFrames(Dataset[Sample]):
    """One resized frame per instance: its whole image, or with `crop` its box."""

    def __init__(
        self,
        labels: Labels,
        size: Size,
        *,
        crop: bool = False,
        cache: FrameCache | None = None,
        device: torch.device | None = None,
    ) -> None:
        self.labels, self.size = labels, size
        regions = whole_pixels(labels.boxes).astype(int).tolist() if crop else [None] * len(labels)
        items = [
            {"path": str(i.image.path), "frame": i.image.frame, "dataset": i.image.dataset, "region": region}
            for i, region in zip(labels.instances, regions, strict=True)
        ]
        self.cached = (cache or FrameCache(kind="none")).dataset(items, LoadFrame(size), device or torch.device("cpu"))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> Sample:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: list[int]) -> list[Sample]:
        return [
            Sample(frame=entry["frame"], bbox=torch.tensor(entry["region"], dtype=torch.float32), index=index)
            for index, entry in zip(indices, self.cached.__getitems__(indices), strict=True)
        ]
