"""What the labels say about a rig: how many animals there are, how large they are, and how they move."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np

from posefeed.data import animals
from posefeed.data.flips import mirror_pairs
from posefeed.errors import PosefeedError
from posefeed.formats.images import image_size
from posefeed.formats.labels import Labels
from posefeed.geometry.spaces import Size

_MOST_IMAGES = 50  # Only this many are opened for their size.
_FAR_OUTSIDE = 1e6  # Pixels. The check refuses such a label, and measuring it could overflow.


@dataclass(frozen=True, kw_only=True)
class Survey:
    """The facts that the plan's rules go by. The defaults stand for labels that cannot be used.

    Attributes:
        frame: The usual height and width of the images, in pixels.
        crop: The height and width in pixels of a crop that holds one animal, whichever way it faces.
        most_animals: The most that one image has.
        are_photos: Whether the images have many sizes and their animals have boxes, as in a collection of photographs.
        travel: How far the animals move within a session, in body lengths: along their main direction, and across it.
        lie_every_way: Whether their bodies' long axes point in all directions.
        has_sides: Whether the keypoints include pairs of left and right, and no side without its partner.
    """

    frame: Size = (256, 256)
    crop: Size = (256, 256)
    most_animals: int = 1
    are_photos: bool = False
    travel: tuple[float, float] = (0, 0)
    lie_every_way: bool = False
    has_sides: bool = False

    @classmethod
    def of(cls, labels: Labels) -> Self:
        """Measure `labels` that have not been checked yet. The check reports whatever is wrong with them."""
        labels = animals.with_points(animals.without_unique_parts(labels)[0])
        by_image, sizes = animals.rows_by_image(labels), []
        for image in list(by_image)[:: 1 + len(by_image) // _MOST_IMAGES]:
            with suppress(PosefeedError):
                sizes.append(image_size(image))
        if not sizes or np.nanmax(abs(labels.keypoints)) > _FAR_OUTSIDE:
            return cls()
        height, width = np.median(sizes, axis=0).astype(int).tolist()
        length = animals.animal_length(labels, max(height, width))
        side = animals.lone_crop_side(labels, None, (height, width))
        return cls(
            frame=(height, width),
            crop=(min(side, height), min(side, width)),
            most_animals=max(map(len, by_image.values())),
            are_photos=2 * len(set(sizes)) > len(sizes) > 1 and all(each.box for each in labels.instances),
            travel=_travel(labels, length),
            lie_every_way=_axis_agreement(labels) < 0.5,
            has_sides=bool(mirror_pairs(labels)),
        )


def _travel(labels: Labels, length: float) -> tuple[float, float]:
    """A camera that was moved between sessions is no travel, so each session's places are taken from their median."""
    places = animals.anchors_of(labels, None)
    sessions = np.unique([each.image.session for each in labels.instances], return_inverse=True)[1]
    for session in np.flatnonzero(np.bincount(sessions) > 1):
        places[sessions == session] -= np.median(places[sessions == session], axis=0)
    alone = np.bincount(sessions)[sessions] == 1
    places[alone] -= np.median(places[alone], axis=0) if alone.any() else 0
    directions = np.linalg.svd(places, full_matrices=len(places) < 2)[2]
    along, across = np.ptp(np.percentile(places @ directions.T, [5, 95], axis=0), axis=0) / length
    return float(along), float(across)


def _axis_agreement(labels: Labels) -> float:
    """Return 1 if all the bodies' long axes are parallel, and about 0 if they point every way."""
    points = labels.keypoints - np.nanmean(labels.keypoints, axis=1, keepdims=True)
    # Squaring a complex number doubles its angle, so that the two ends of an axis agree.
    axes = np.nansum((points[..., 0] + 1j * points[..., 1]) ** 2, axis=1)
    return float(abs(axes.sum()) / total) if (total := abs(axes).sum()) else 1.0
