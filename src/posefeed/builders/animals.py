"""From labels of several animals to the crops and the tiles that a multi-animal model trains on."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from posefeed.builders.schema import DetectionConfig, TrainConfig
from posefeed.data import animals
from posefeed.data.splits import Splits
from posefeed.data.tiles import tile_labels
from posefeed.errors import InputError, check_choice
from posefeed.formats.images import ImageRef
from posefeed.formats.labels import Labels
from posefeed.geometry.spaces import Size
from posefeed.models.detector import Detection
from posefeed.pipelines.augment import Augmentation
from posefeed.tracks import UNIQUE

log = logging.getLogger(__name__)

_SIZE_STEP = 16


@dataclass(frozen=True)
class AnimalSamples:
    """What the two stages train on.

    Attributes:
        detection: What was derived from the training labels.
        splits: The animals, each with its crop as its box.
        crop_size: The height and width at which the model sees a crop.
        tiles: The detector's training tiles.
        tile_size: The height and width at which it sees one.
    """

    detection: Detection
    splits: Splits
    crop_size: Size
    tiles: Labels
    tile_size: Size

    def tile_augmentation(self, of_crops: Augmentation) -> Augmentation:
        """Return what is done to tiles, given that `of_crops`. Turning would make one corner look like another."""
        upright = replace(of_crops, rotation=min(of_crops.rotation, 5), flip=0)
        turned = upright if self.detection.unique_parts else of_crops
        return replace(turned, keep_in_view=False, shift=max(turned.shift, 0.1) if turned != Augmentation() else 0)


def animal_samples(splits: Splits, sizes: Mapping[ImageRef, Size], config: TrainConfig) -> AnimalSamples:
    """Derive both stages' samples from the `splits`, whose images have these `sizes`, as `config` says."""
    assert config.detection is not None
    if config.dataset.bbox or config.dataset.crop != "auto":
        raise InputError("model=multi_animal makes its own crops. Leave out dataset.crop and dataset.bbox.")
    train, unique_parts = animals.without_unique_parts(splits.train)
    is_unique = [name == UNIQUE and bool(unique_parts) for name in splits.train.individuals]
    unique = splits.train.take(np.flatnonzero(is_unique)).with_keypoints(unique_parts)
    parts = [_with_points(part.with_keypoints(train.keypoint_names)) for part in (train, splits.val, splits.test)]
    longest_side = float(np.median([max(sizes[each.image]) for each in train.instances]))
    detection = _detection(parts[0], unique_parts, longest_side, config.detection)
    log.info(
        "Animals are found by their %s in frames scaled by %.2f, and posed in crops of %d pixels.",
        *(detection.anchor, detection.scale, detection.crop_side),
    )
    crop = _rounded(min(config.image_side, 2 * detection.crop_side))
    tile = _rounded(min(config.detection.tile_side, longest_side * detection.scale))
    return AnimalSamples(
        detection,
        Splits(*(animals.with_crops(part, detection.anchor, detection.crop_side) for part in parts)),
        config.image_size or (crop, crop),
        tile_labels(parts[0], detection.anchor, unique, sizes, round(tile / detection.scale)),
        (tile, tile),
    )


def _with_points(labels: Labels) -> Labels:
    return labels.take(np.flatnonzero(np.isfinite(labels.keypoints).any(axis=(1, 2))))


def _detection(train: Labels, unique_parts: list[str], frame_side: float, config: DetectionConfig) -> Detection:
    anchor, length = config.anchor or animals.central_keypoint(train), animals.animal_length(train, frame_side)
    check_choice("detection.anchor", anchor, train.keypoint_names)
    return Detection(
        anchor=anchor,
        crop_side=config.crop_side or animals.crop_side(train, anchor, length),
        scale=config.scale or animals.detector_scale(train, anchor, length),
        channels=config.channels,
        most_animals=max(map(len, animals.rows_by_image(train).values())),
        unique_parts=unique_parts,
    )


def _rounded(side: float) -> int:
    return max(2, round(side / _SIZE_STEP)) * _SIZE_STEP
