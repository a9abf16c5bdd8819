"""From split labels to what the two stages of a model train on: crops around the animals, and the detector's tiles."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from posefeed.builders.schema import DetectionConfig, TrainConfig
from posefeed.data import animals
from posefeed.data.splits import Splits
from posefeed.errors import InputError, check_choice
from posefeed.formats.images import ImageRef
from posefeed.formats.labels import Labels
from posefeed.formats.labels.model import concatenate
from posefeed.geometry.detection import Detection, scaled_size
from posefeed.geometry.spaces import Size
from posefeed.pipelines.augment import Augmentation

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AnimalSamples:
    """What the two stages train on.

    Attributes:
        detection: What was derived from the training labels.
        splits: The animals, each with its crop as its box.
        crop_size: The height and width at which the model sees a crop.
        tiles: The detector's training tiles.
        all_tiles: Those of the training and the validation frames together.
        tile_size: The height and width at which it sees one.
    """

    detection: Detection
    splits: Splits
    crop_size: Size
    tiles: Labels
    all_tiles: Labels
    tile_size: Size

    def tile_augmentation(self, of_crops: Augmentation) -> Augmentation:
        """Return what is done to tiles, given that `of_crops`. Turning would make one corner look like another."""
        upright = replace(of_crops, rotation=min(of_crops.rotation, 5), any_angle=0, flip=0)
        turned = upright if self.detection.unique_parts else of_crops
        return replace(turned, keep_in_view=False, shift=max(turned.shift, 0.1) if turned != Augmentation() else 0)


def animal_samples(splits: Splits, sizes: Mapping[ImageRef, Size], config: TrainConfig) -> AnimalSamples:
    """Derive both stages' samples from the `splits`, whose images have these `sizes`, as `config` says."""
    assert config.detection is not None
    assert config.image_side is not None
    if config.dataset.bbox or config.dataset.crop != "auto":
        raise InputError("A model with a detector makes its own crops. Leave out dataset.crop and dataset.bbox.")
    train, unique_parts = animals.without_unique_parts(splits.train)
    posed = splits.map(lambda part: animals.with_points(part.with_keypoints(train.keypoint_names)))
    height, width = np.median([sizes[each.image] for each in train.instances], axis=0).astype(int).tolist()
    # One animal's crop is the same for every split, so that the models of several folds make an ensemble.
    measured = posed.train_and_val if config.detection.animals == "one" else posed.train
    detection = _detection(measured, unique_parts, (height, width), config.detection)
    log.info(
        "The detector looks for the %s in frames scaled by %.2f, and a crop of %dx%d pixels is posed.",
        *(detection.anchor or "animal's middle", detection.scale, *detection.crop_size[::-1]),
    )
    crops = posed.map(lambda part: animals.with_crops(part, detection, sizes))
    if detection.one_animal:
        crops = replace(crops, train=concatenate([crops.train, animals.empty_crops(train, detection.crop_size, sizes)]))
    zoom = min(2, config.image_side / math.sqrt(math.prod(detection.crop_size)))
    tile_size = scaled_size(np.minimum(detection.input_size((height, width)), config.detection.tile_side), 1)
    tile = (round(tile_size[0] / detection.scale), round(tile_size[1] / detection.scale))
    return AnimalSamples(
        detection,
        crops,
        config.image_size or scaled_size(detection.crop_size, zoom),
        animals.tile_labels(splits.train, detection, sizes, tile),
        animals.tile_labels(splits.train_and_val, detection, sizes, tile),
        tile_size,
    )


def _detection(train: Labels, unique_parts: list[str], frame: Size, config: DetectionConfig) -> Detection:
    if config.anchor:
        check_choice("detection.anchor", config.anchor, train.keypoint_names)
    most = max(map(len, animals.rows_by_image(train).values()))
    if is_one := config.animals == "one":
        if most > 1:
            raise InputError(
                f"detection.animals is one, but a frame has {most} animals. Leave it out, or choose one animal with "
                "dataset.individuals."
            )
        anchor, side = config.anchor, config.crop_side or animals.lone_crop_side(train, config.anchor, frame)
        scale = animals.lone_detector_scale(side, frame)
    else:
        anchor, length = config.anchor or animals.central_keypoint(train), animals.animal_length(train, max(frame))
        side = config.crop_side or animals.crop_side(train, anchor, length)
        scale = animals.detector_scale(train, anchor, length)
    return Detection(
        anchor=anchor,
        crop_side=side,
        scale=config.scale or scale,
        channels=config.channels,
        most_animals=most,
        unique_parts=unique_parts,
        one_animal=is_one,
        crop_limit=frame if is_one else None,
    )
