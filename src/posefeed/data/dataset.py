"""Labels as `(image, target)` pairs, for a plain PyTorch loop."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Literal, get_args

import torch
from torch import Tensor
from torch.nn.functional import one_hot
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from posefeed.data.caches import Cache
from posefeed.data.crops import Cropper
from posefeed.data.frames import LabelledFrames
from posefeed.data.splits import check_repeat
from posefeed.errors import InputError, check_choice
from posefeed.formats.labels import Labels
from posefeed.geometry.boxes import boxes_around
from posefeed.geometry.heatmaps import gaussian_heatmaps, heatmap_size
from posefeed.geometry.spaces import Size, inside, to_model

Target = Literal["keypoints", "heatmaps", "boxes", "classes"]


class PoseDataset(Dataset[tuple[Any, Any]]):
    """Images as (3, H, W) uint8, with targets in that image's pixels.

    Args:
        labels: The labelled instances, as `read_labels` returns them.
        size: The height and width that images are resized to.
        target: `"keypoints"` (K, 2), `"heatmaps"` (K, H / stride, W / stride), `"boxes"` (4,) as x, y, h, w, or one-hot
            `"classes"`.
        transform: Applied to the image on every access.
        target_transform: Applied to the target on every access.
        per_image: Give one item per image, not per instance. Targets gain a first axis of animals; see
            `collate_animals`.
        crop: Show each instance's box from the file, or a square around its keypoints, instead of the whole image.
        repeat: Go through the items this many times per epoch.
        class_names: The order of one-hot classes; by default the labels' own, sorted. Give every split the same.
        stride: The side of a heatmap's cell, in pixels of the resized image.
        sigma: The standard deviation of a heatmap's Gaussian, in cells.
        cache: Where resized images are kept. None decodes them on every access.
    """

    def __init__(
        self,
        labels: Labels,
        size: Size,
        *,
        target: Target = "keypoints",
        transform: Callable[[Tensor], Any] | None = None,
        target_transform: Callable[[Tensor], Any] | None = None,
        per_image: bool = False,
        crop: Literal["none", "boxes", "keypoints"] = "none",
        repeat: int = 1,
        class_names: Sequence[str] | None = None,
        stride: int = 4,
        sigma: float = 1.0,
        cache: Cache | None = None,
    ) -> None:
        check_choice("target", target, get_args(Target))
        check_choice("crop", crop, ("none", "boxes", "keypoints"))
        if per_image and crop != "none":
            raise InputError("per_image shows all the animals of an image together, so it cannot crop to one.")
        if repeat < 1:
            raise InputError(f"repeat is {repeat}, but must be at least 1.")
        check_repeat("repeat", repeat, len(labels))
        self.labels = Cropper(crop)(labels)
        self.class_names = list(class_names or sorted(set(labels.classes)))
        for name in set(labels.classes):
            check_choice("A class of the labels", name, self.class_names)
        self.transform, self.target_transform = transform, target_transform
        self._frames = LabelledFrames(self.labels, (size[0], size[1]), crop=crop != "none", cache=cache)
        self._target, self._per_image, self._stride, self._sigma = target, per_image, stride, sigma
        groups = defaultdict(list)
        for row, instance in enumerate(self.labels.instances):
            groups[instance.image if per_image else row].append(row)
        self._items = list(groups.values()) * repeat

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        rows = self._items[index]
        sample = self._frames[rows[0]]
        image = sample["frame"].permute(2, 0, 1)
        targets = self._targets(self.labels.take(rows), sample["bbox"])
        target = targets if self._per_image else targets[0]
        return (
            self.transform(image) if self.transform else image,
            self.target_transform(target) if self.target_transform else target,
        )

    def _targets(self, animals: Labels, region: Tensor) -> Tensor:
        size = self._frames.size
        points = to_model(torch.from_numpy(animals.keypoints).float(), region, size)
        match self._target:
            case "keypoints":
                return points
            case "heatmaps":
                points[~inside(points, size)] = torch.nan
                return gaussian_heatmaps(
                    points, heatmap_size(size, self._stride), stride=self._stride, sigma=self._sigma
                )
            case "boxes":
                given, around = torch.from_numpy(animals.boxes), torch.from_numpy(boxes_around(animals.keypoints))
                boxes = torch.where(given.isnan(), around, given).float()
                return (
                    torch.cat([boxes[:, :2] - region[:2], boxes[:, 2:]], dim=1)
                    * (torch.tensor(size) / region[2:])[[1, 0, 0, 1]]
                )
            case "classes":
                numbers = torch.tensor([self.class_names.index(name) for name in animals.classes])
                return one_hot(numbers, len(self.class_names)).float()


def collate_animals(items: Sequence[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor, Tensor]:
    """Batch `per_image` items, whose numbers of animals differ. Pass it to a `DataLoader` as its `collate_fn`.

    Args:
        items: B pairs of an image and the targets of its animals.

    Returns:
        Images (B, ...), targets (B, A, ...) padded with zeros, and a mask (B, A) that is true for real animals.
    """
    images, targets = zip(*items, strict=True)
    counts = torch.tensor([len(target) for target in targets])
    mask = torch.arange(int(counts.max())) < counts[:, None]
    return torch.stack(images), pad_sequence(list(targets), batch_first=True), mask
