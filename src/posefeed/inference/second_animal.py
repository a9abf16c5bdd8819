"""Keeping the pose of a model of one animal on one body, where the picture shows two.

Each keypoint's heatmap then has a peak on either animal, and the highest peaks may lie on different ones. A second
animal is *sighted* where no body could have that pose, and the peaks make up two whole bodies in different places.
Nothing else is changed, apart from the frames around such sightings.
"""

import logging
from collections import deque
from functools import cached_property

import numpy as np

from posefeed.inference.one_pose import SURE
from posefeed.inference.poses import Poses
from posefeed.models.card import ModelCard

log = logging.getLogger(__name__)

# Lengths are shares of a body's length.
_SLACK, _LEAST_SLACK = 0.06, 2  # Two points may be this much, or 2 pixels, nearer or further apart than in the labels.
_APART = 0.15  # Half of a second body's points are this far from all of the first's.
_NEAR, _FAVOUR = 0.1, 30  # A peak this near to its point in the frame before counts as so many times surer.
_TOO_ROUGH = 0.5  # A model that is often this far off cannot tell one body from two.
_FAINT = 0.002  # A peak with less confidence is noise.
_PLAIN, _WHOLE = 0.02, 0.7  # A sighted body has this median confidence, and this share of the keypoints.
_SIGHTINGS, _MEMORY = 2, 100  # With so many sightings in so many frames, the second animal is taken to be there still.


class OneAnimal:
    """Mends the poses of one camera, and warns once if it shows a second animal.

    Args:
        card: The model's. Without `spans`, nothing is changed.
        source: What the frames come from, for the warning.
        in_order: Whether the frames follow each other in time, so that one animal can be followed.
    """

    def __init__(self, card: ModelCard, source: object, *, in_order: bool = True) -> None:
        self._spans, self._sizes, self._source = np.array(card.spans or []), card.source_sizes, source
        self._sightings: deque[bool] = deque(maxlen=_MEMORY if in_order else 0)
        self._last_pose: np.ndarray | None = None
        self._has_rivals = card.detection is not None  # The last candidates may then be a pose from another crop.
        self._error, self._has_warned = card.confidence.tolerance if card.confidence else 0, False

    def __call__(self, candidates: np.ndarray, regions: np.ndarray) -> np.ndarray:
        """Return the (N, K, C, 4) `candidates` in source pixels, with the first ones of each frame on one animal.

        The frames show these (N, 4) `regions`, as x, y, h, w.
        """
        if not self._spans.size or self._error > _TOO_ROUGH * self._spans.max():
            return candidates
        candidates = own = candidates.copy()
        if self._has_rivals:
            own = candidates[:, :, :-1]
            if any(self._is_other_animal(peaks[:, -1], peaks[:, 0]) for peaks in candidates):
                self._warn()
        frames = [self._bodies(peaks, *size) for peaks, size in zip(own, regions[:, 2:].tolist(), strict=True)]
        sightings = [bodies.is_stretched() and bodies.are_two() for bodies in frames]
        self._sightings.extend(sightings)
        for peaks, bodies, is_sighted in zip(candidates, frames, sightings, strict=True):
            if is_sighted or self._sightings.count(True) >= _SIGHTINGS:
                self._warn()
                bodies.keep_one(self._last_pose)
            if self._sightings.maxlen:
                self._last_pose = np.where(peaks[:, 0, 2:3] > 0, peaks[:, 0, :2], np.nan)
        return candidates

    def in_window(self, candidates: np.ndarray, regions: np.ndarray) -> np.ndarray:
        """Do the same, but forget all earlier frames, so that a prediction that is continued gives the same rows."""
        self._sightings.clear()
        self._last_pose = None
        return self(candidates, regions)

    def _is_other_animal(self, rival: np.ndarray, pose: np.ndarray) -> bool:
        """Return whether the (K, 4) `rival` is sure, and apart from the `pose`. Two crops may show the same animal."""
        return rival[:, 2].mean() >= SURE and _lies_apart(rival[rival[:, 2] >= SURE], pose, self._spans.max())

    def _bodies(self, peaks: np.ndarray, height: int, width: int) -> "_Bodies":
        scale = 1 if (height, width) in self._sizes else np.sqrt(height * width / np.prod(self._sizes[0]))
        return _Bodies(peaks, scale * self._spans)

    def _warn(self) -> None:
        if not self._has_warned:
            log.warning(
                "%s shows a second animal, and the model knows only one. Each pose is kept on one of them, but not "
                "always on the same one. To track both, label both and train with model=multi_animal.",
                self._source,
            )
        self._has_warned = True


def on_one_animal(poses: Poses, regions: np.ndarray, mend: OneAnimal) -> Poses:
    """Return the (N, K, 2) `poses` in these (N, 4) `regions` as `mend` leaves them, if they have candidates."""
    if poses.candidates is None:
        return poses
    points = mend(poses.candidates, regions)[:, :, 0]
    return Poses(points[..., :2], points[..., 2])


class _Bodies:
    """The bodies that one frame's (K, C, 4) `peaks` can make up. A body is the (K,) number of each keypoint's peak."""

    def __init__(self, peaks: np.ndarray, spans: np.ndarray) -> None:
        self._peaks, self._length = peaks, spans.max()
        slack = max(_SLACK * self._length, _LEAST_SLACK)
        self._least, self._most = spans[0] - slack, spans[1] + slack
        self._confidence = np.where(peaks[..., 2] >= _FAINT, peaks[..., 2], 0)

    def is_stretched(self) -> bool:
        """Return whether two of the highest peaks are too far apart for one body."""
        highest = np.where(self._confidence[:, :1] > 0, self._peaks[:, 0, :2], np.nan)
        return bool((_distances(highest, highest) > self._most).any())

    def are_two(self) -> bool:
        """Return whether there are two whole bodies, each in a place of its own."""
        first, second = (self._peaks[_members(body)] for body in self._two_best(self._confidence))
        if any(len(body) < _WHOLE * len(self._peaks) or np.median(body[:, 2]) < _PLAIN for body in (first, second)):
            return False
        return _lies_apart(second, first, self._length)

    def keep_one(self, last_pose: np.ndarray | None) -> None:
        """Put the best body's peaks first, in place. It is likelier to be the one at the (K, 2) `last_pose`.

        A keypoint gets no confidence if that body lacks it, or if it could be the other's as well.
        """
        confidence = self._confidence
        if last_pose is not None:
            is_near = np.linalg.norm(self._peaks[..., :2] - last_pose[:, None], axis=-1) < _NEAR * self._length
            confidence = np.where(is_near, _FAVOUR * confidence, confidence)
        body, other = self._two_best(confidence)
        has_other = 2 * (other >= 0).sum() >= len(other)
        for keypoint, (own, chosen) in enumerate(zip(self._peaks, body, strict=True)):
            fits_other = self._fits[keypoint, chosen][_members(other)] | (_members(other)[0] == keypoint)
            if chosen >= 0:
                own[[0, chosen]] = own[[chosen, 0]]
            if chosen < 0 or (has_other and fits_other.all()):
                own[:, 2] = 0

    @cached_property
    def _fits(self) -> np.ndarray:
        """(K, C, K, C) whether two peaks of different keypoints can lie on one body."""
        distances = _distances(self._peaks[..., :2], self._peaks[..., :2])
        fits = (self._least[:, None, :, None] <= distances) & (distances <= self._most[:, None, :, None])
        return fits & ~np.eye(len(fits), dtype=bool)[:, None, :, None]

    def _two_best(self, confidence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first = _best_body(confidence, self._fits)
        places = self._peaks[..., :2]
        taken = np.where(first[:, None] >= 0, places[range(len(first)), first], np.nan)
        is_taken = np.linalg.norm(places - taken[:, None], axis=-1) < _LEAST_SLACK  # A flat peak is found twice.
        return first, _best_body(np.where(is_taken, 0, self._confidence), self._fits)


def _lies_apart(second: np.ndarray, first: np.ndarray, length: float) -> bool:
    """Return whether the (N, 4) peaks of a `second` body of this `length` lie elsewhere than those of the `first`."""
    return bool(np.median(_distances(second[:, :2], first[:, :2]).min(axis=1)) > _APART * length)


def _members(body: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the keypoints that a `body` has, and their peaks."""
    return np.flatnonzero(body >= 0), body[body >= 0]


def _best_body(confidence: np.ndarray, fits: np.ndarray) -> np.ndarray:
    """Return the (K,) peaks that fit together and are the surest, with -1 for a keypoint that has none.

    Args:
        confidence: (K, C) that of each peak, or 0 if it cannot be used.
        fits: (K, C, K, C) whether two peaks can lie on one body.
    """
    keypoints, count = confidence.shape
    worth = np.log(np.fmax(confidence, _FAINT) / _FAINT).ravel()
    fits = fits.reshape(len(worth), -1)
    # A body grows from each peak at once, and always takes the surest peak that fits all those that it has.
    is_open, members = fits & (worth > 0), np.diag(worth > 0)
    for peak in np.argsort(-worth)[: np.count_nonzero(worth)]:
        members[takers := is_open[:, peak].copy(), peak] = True
        is_open[takers] &= fits[peak]
    best = members[(members @ worth).argmax()].reshape(keypoints, count)
    return np.where(best.any(axis=1), best.argmax(axis=1), -1)


def _distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the distance from each of the (..., 2) `points` to each of the `others`, along the axes of both."""
    return np.hypot(*(np.subtract.outer(points[..., axis], others[..., axis]) for axis in (0, 1)))
