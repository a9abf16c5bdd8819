"""Labels beside predicted poses: which pose belongs to which label, and how alike the two are."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import scipy

from posefeed.formats.images import ImageRef
from posefeed.formats.labels import Labels
from posefeed.formats.track_tables import keypoint_csv
from posefeed.geometry.boxes import BoxRule

SAME_ANIMAL = 0.5
_TIGHT_BOX = BoxRule(ratio=1, square=False, minimum=32)


@dataclass(frozen=True, eq=False)
class Comparison:
    """N labelled instances, and the D poses that were predicted in their images.

    Attributes:
        labels: The instances.
        poses: (D, K, 3) x and y in source pixels, and confidence. An absent point is NaN. With 3D labels there is z
            too, and all distances are in the calibration's unit.
        images: The image of each pose.
        partners: (N,) the pose that each instance is measured against, or -1 if none is left for it.
        individuals: The name of each pose's track, if the poses have identities.
        are_detected: Whether the poses were looked for, so that an animal may be missed. If not, each instance has one.
    """

    labels: Labels
    poses: np.ndarray
    images: Sequence[ImageRef]
    partners: np.ndarray
    individuals: Sequence[str] = ()
    are_detected: bool = True

    @classmethod
    def of(cls, labels: Labels, poses: np.ndarray, images: Sequence[ImageRef] | None) -> Self:
        """Compare the `labels` with the `poses` and `images` that `Predictor.poses_in` has returned for them."""
        return cls.row_by_row(labels, poses) if images is None else cls.nearest_first(labels, poses, images)

    @classmethod
    def by_points(cls, labels: Labels, poses: np.ndarray, images: Sequence[ImageRef] | None) -> Self:
        """Like `of`, but a detected animal's size comes from its points, since its box may be a crop for training."""
        if images is not None:
            labels = replace(labels, instances=[replace(each, box=None) for each in labels.instances])
        return cls.of(labels, poses, images)

    @classmethod
    def row_by_row(cls, labels: Labels, poses: np.ndarray) -> Self:
        """Compare N `labels` with the (N, K, 3) `poses` that were predicted for them, one for each."""
        images = [instance.image for instance in labels.instances]
        return cls(labels, poses, images, np.arange(len(labels)), are_detected=False)

    @classmethod
    def nearest_first(cls, labels: Labels, poses: np.ndarray, images: Sequence[ImageRef]) -> Self:
        """Pair the `labels` with the (D, K, 3) `poses` in their `images`, beginning with the closest pair of each.

        Where an image has several labels or poses, a pose that is far from a label is not its partner. A pose
        without a partner is blanked if it is in the box of an animal that nobody has labelled, since it may be right.
        """
        paired = cls(labels, poses.copy(), images, np.full(len(labels), -1))
        for rows, found in paired.by_image():
            distances = np.linalg.norm(labels.keypoints[rows, None] - poses[found, :, :-1], axis=-1)
            # A point that a pose lacks counts as far off, or else a fragment could beat a whole pose.
            lacking = SAME_ANIMAL * paired.sizes[rows].max(axis=1)[:, None, None]
            is_labelled = np.isfinite(labels.keypoints[rows, None, :, 0])
            costs = np.where(is_labelled, np.where(np.isnan(distances), lacking, distances), np.nan)
            means = np.ma.masked_invalid(costs).mean(axis=-1).filled(np.finfo(float).max)
            if means.size > 1:
                means[paired.similarity(rows, found) < SAME_ANIMAL] = np.inf
            while np.isfinite(means).any():
                row, column = np.unravel_index(means.argmin(), means.shape)
                paired.partners[rows[row]] = found[column]
                means[row], means[:, column] = np.inf, np.inf
            for box in filter(None, labels.instances[rows[0]].unposed if rows else ()):
                spare = set(found) - set(paired.partners[rows])
                paired.poses[[pose for pose in spare if _is_mostly_in(poses[pose, :, :2], box)]] = np.nan
        return paired

    @cached_property
    def predicted(self) -> np.ndarray:
        """(N, K, 3), the partner of each instance."""
        return np.pad(self.poses, [(0, 1), (0, 0), (0, 0)], constant_values=np.nan)[self.partners]

    @cached_property
    def errors(self) -> np.ndarray:
        """(N, K) distances in source pixels, NaN where there is no label or no prediction."""
        return np.linalg.norm(self.predicted[..., :-1] - self.labels.keypoints, axis=-1)

    @cached_property
    def sizes(self) -> np.ndarray:
        """(N, 2) heights and widths in source pixels: of the labelled box, or else of the one around the points."""
        if (points := self.labels.keypoints).shape[-1] == 3:  # The two longest sides stand for the box.
            sides = np.sort(np.fmax.reduce(points, axis=1) - np.fmin.reduce(points, axis=1))[:, 1:]
            return np.maximum(sides, np.finfo(np.float32).eps)
        boxes = self.labels.boxes
        return np.where(np.isnan(boxes), _TIGHT_BOX.around(self.labels.keypoints), boxes)[:, 2:]

    def similarity(self, rows: Sequence[int], found: Sequence[int]) -> np.ndarray:
        """Return how alike these `rows` of the labels are to the poses `found`: 1 less their distance in body lengths.

        The distance is the median over the keypoints. From a similarity of `SAME_ANIMAL`, a pose has found its animal.
        """
        distances = np.linalg.norm(self.labels.keypoints[rows, None] - self.poses[found, :, :-1], axis=-1)
        medians = np.ma.median(np.ma.masked_invalid(distances), axis=-1).filled(np.inf)
        return np.nan_to_num(1 - medians / self.sizes[rows].max(axis=1, keepdims=True), neginf=0).clip(0)

    def animal_counts(self) -> dict[str, int]:
        """Return how many labelled animals have no pose near them, and how many poses are near no animal."""
        found = 0
        for rows, poses in self.by_image():
            is_same = self.similarity(rows, poses) >= SAME_ANIMAL if rows and poses else np.empty((0, 0))
            found += int(is_same[scipy.optimize.linear_sum_assignment(is_same, maximize=True)].sum())
        labelled, posed = (
            int(np.isfinite(each[..., 0]).any(axis=1).sum()) for each in (self.labels.keypoints, self.poses)
        )
        return {"missed_animals": labelled - found, "false_animals": posed - found}

    def write_csv(self, path: Path) -> None:
        """Write each instance's partner to `path`, in a row that names its image."""
        with keypoint_csv(path, self.labels.keypoint_names) as write:
            write((str(instance.image) for instance in self.labels.instances), self.predicted)

    def by_image(self) -> Iterator[tuple[list[int], list[int]]]:
        """Yield, for each labelled image, the rows of its instances and those of its poses."""
        rows: dict[ImageRef, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for row, instance in enumerate(self.labels.instances):
            rows[instance.image][0].append(row)
        for row, image in enumerate(self.images):
            rows[image][1].append(row)
        yield from rows.values()


def _is_mostly_in(points: np.ndarray, box: Sequence[float]) -> bool:
    x, y, height, width = box
    is_inside = ((points >= (x, y)) & (points <= (x + width, y + height))).all(axis=1)
    return bool(is_inside.sum() > np.isfinite(points[:, 0]).sum() / 2)
