"""What labels of several animals say about finding them: the anchor, the crop, and the detector's scale."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from posefeed.formats.images import ImageRef
from posefeed.formats.labels import Labels
from posefeed.tracks import UNIQUE

_CROP_MARGIN = 1.12
_LEAST_CROP = 32  # Source pixels.
_ANIMAL_LENGTH, _ANIMALS_APART = 28, 10  # The least that the detector needs, in its own pixels.
_ANIMALS_ACROSS = 30  # How many animals span a frame, if their one keypoint says nothing of their size.


def without_unique_parts(labels: Labels) -> tuple[Labels, list[str]]:
    """Return the animals among the `labels`, and the names of the keypoints that belong to no animal."""
    is_unique = np.array(labels.individuals) == UNIQUE
    is_labelled = np.isfinite(labels.keypoints[..., 0])
    of_unique, of_animals = is_labelled[is_unique].any(axis=0), is_labelled[~is_unique].any(axis=0)
    names = np.array(labels.keypoint_names)
    if (of_unique & of_animals).any() or not of_animals.any():  # Then `single` is just an animal's name.
        return labels, []
    return labels.take(np.flatnonzero(~is_unique)).with_keypoints(names[~of_unique].tolist()), names[of_unique].tolist()


def rows_by_image(labels: Labels) -> dict[ImageRef, list[int]]:
    """Return the rows of the `labels` that each image has."""
    rows = defaultdict(list)
    for row, instance in enumerate(labels.instances):
        rows[instance.image].append(row)
    return dict(rows)


def central_keypoint(labels: Labels) -> str:
    """Return the keypoint that needs the smallest crop, among those that the `labels` have most often."""
    shares = np.isfinite(labels.keypoints[..., 0]).mean(axis=0)
    usual = [name for name, share in zip(labels.keypoint_names, shares, strict=True) if share >= 0.9 * shares.max()]
    return min(usual, key=lambda name: _radii(labels, name).mean())


def anchors_of(labels: Labels, anchor: str) -> np.ndarray:
    """Return the (N, 2) source pixels of the keypoint `anchor` in the `labels`, or where it lacks, the others' mean."""
    points = labels.keypoints[:, labels.keypoint_names.index(anchor)]
    return np.where(np.isnan(points), np.nanmean(labels.keypoints, axis=1), points)


def animal_length(labels: Labels, frame_side: float) -> float:
    """Return the usual length in source pixels of the animals in `labels`, whose frames have this `frame_side`."""
    spans = np.linalg.norm(labels.keypoints[:, :, None] - labels.keypoints[:, None], axis=-1)
    lengths = np.nanmax(spans, axis=(1, 2))
    lengths = np.nan_to_num(np.where(lengths > 0, lengths, labels.boxes[:, 2:].max(axis=1)))
    return float(np.median(lengths)) or frame_side / _ANIMALS_ACROSS


def crop_side(labels: Labels, anchor: str, length: float) -> int:
    """Return the side in source pixels of a square around the `anchor` that holds the `labels`, and this `length`."""
    return round(max(2 * _CROP_MARGIN * np.percentile(_radii(labels, anchor), 98), length, _LEAST_CROP))


def detector_scale(labels: Labels, anchor: str, length: float) -> float:
    """Return the smallest scale at which animals of this `length` show, and the `anchor`s of `labels` stay apart."""
    points, gaps = anchors_of(labels, anchor), []
    for rows in rows_by_image(labels).values():
        distances = np.linalg.norm(points[rows, None] - points[rows], axis=-1)
        gaps += np.sort(distances, axis=1)[:, 1:2].ravel().tolist()
    close = max(float(np.percentile(gaps, 5)), length / 5) if gaps else np.inf
    return min(1, max(_ANIMAL_LENGTH / length, _ANIMALS_APART / close))


def with_crops(labels: Labels, anchor: str, side: int) -> Labels:
    """Return the `labels` with each instance's box set to a square of `side` source pixels around its `anchor`."""
    corners = np.round(anchors_of(labels, anchor) - (side - 1) / 2).tolist()
    boxed = [replace(each, box=(x, y, side, side)) for each, (x, y) in zip(labels.instances, corners, strict=True)]
    return replace(labels, instances=boxed)


def _radii(labels: Labels, anchor: str) -> np.ndarray:
    return np.nanmax(np.linalg.norm(labels.keypoints - anchors_of(labels, anchor)[:, None], axis=-1), axis=1)
