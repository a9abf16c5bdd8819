"""How often the tracks of one video show each sign of trouble, and when. They are read a block at a time."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from posefeed.formats.baseline import Baseline
from posefeed.geometry.variety import worst_apart
from posefeed.report.signs import Poses, Signs
from posefeed.tracks import PoseTracks, evenly_sampled, joined

_BINS = 250
_STRETCH, _MOST_STRETCHES = 128, 32
_TELLING = "doubled", "reversals", "sides", "jumps", "proportions", "unsure"  # A moment is named after the first.
_FAR_OFF = 3  # Body sizes. No point counts as further off.
_UNSURE_IS_OFF = 0.1  # Among the worst moments, a point without any confidence counts as off by this share of the body.


class Moment(NamedTuple):
    """In a `row`, a `sign` says that the `keypoint` of an `animal` is `off` by so many body sizes."""

    off: float
    row: int
    animal: int
    keypoint: int
    sign: str


@dataclass
class Bins:
    """B stretches of time.

    Attributes:
        starts: (B,) the first row of each.
        frames: (B,) the number of that row's frame.
        points: (B,) how many points each has, ...
        confidence: ... the sum of their confidences, ...
        lowest: ... the lowest of those, or NaN, ...
        jumps: ... and how many of them have jumped.
    """

    starts: np.ndarray
    frames: np.ndarray
    points: np.ndarray
    confidence: np.ndarray
    lowest: np.ndarray
    jumps: np.ndarray


class Quality:
    """Measures some `tracks`. The other arguments are as in `Signs.fit`, unless the `signs` of other tracks are used.

    Attributes:
        signs: What is usual in them.
        rows: The number of their rows.
        shares: For each sign that could be checked, the share of the animals that were found in which it shows.
        offsets: For the same signs, the distance by which they put a point off, in the mean of all and in body sizes.
        empty: The share of the rows in which no animal was found.
        absent: (A,) the share in which each track's was not.
        unsure: (K,) the share of each keypoint's points that are unsure, in the animals that were found.
        lost_confidence: The share by which the visible points' confidence is below that of the model's validation
            frames, or None if that is unknown.
        has_confidence: False if the file gives none.
        bins: The course of the confidence and the jumps.
        longest_jump: The moment at which a point jumps furthest, if any does.
    """

    def __init__(
        self,
        tracks: PoseTracks,
        baseline: Baseline | None = None,
        min_confidence: float = 0.3,
        max_jump: float | None = None,
        *,
        signs: Signs | None = None,
    ) -> None:
        self.rows, keypoints = 0, len(tracks.keypoint_names)
        sample = Poses(
            *map(np.concatenate, zip(*evenly_sampled(self._stretches(tracks), _MOST_STRETCHES), strict=True))
        )
        self.signs = signs or Signs.fit(sample, tracks, baseline, min_confidence, max_jump)
        self.has_confidence = bool((sample.confidence[np.isfinite(sample.points[..., 0])] != 1).any())
        self.lost_confidence = _lost_confidence(sample.confidence, baseline, min_confidence)

        starts = np.unique(np.linspace(0, self.rows, _BINS, endpoint=False).astype(int))
        frames, points, confidence, jumps = np.zeros((4, len(starts)))
        self.bins = Bins(starts, frames, points, confidence, np.full(len(starts), np.nan), jumps)
        self._found, self._unsure = np.zeros(len(tracks.individuals)), np.zeros(keypoints)
        self._flagged, self._off = Counter[str](), defaultdict[str, float](float)
        self._occupied, self._worst = 0, dict[int, Moment]()
        self.longest_jump: Moment | None = None
        last, start = list[PoseTracks](), 0
        for block in tracks.blocks():
            self._add(Poses.of(joined([*last, block]), start - len(last)), start)
            is_own = (starts >= start) & (starts < start + len(block))
            self.bins.frames[is_own] = block.frame_index[starts[is_own] - start]
            last, start = [block.rows(slice(-1, None))], start + len(block)

        found = self._found.sum()
        self.shares = {sign: count / float(found) for sign, count in self._flagged.items() if found}
        self.offsets = {sign: self._off[sign] / float(found) for sign in self.shares}
        self.empty, self.absent = 1 - self._occupied / self.rows, 1 - self._found / self.rows
        self.unsure = self._unsure / found if found else np.full(keypoints, np.nan)

    @property
    def animals(self) -> int:
        """The number of tracks in which an animal was ever found."""
        return int(np.count_nonzero(self._found))

    @property
    def jumps_per_1000(self) -> float | None:
        """How many points jump in a thousand rows that have an animal, or None if that could not be checked."""
        return float(1000 * self.bins.jumps.sum() / self._occupied) if "jumps" in self.shares else None

    def worst_moments(self, count: int) -> list[Moment]:
        """Return up to `count` moments that lie apart and are the worst by any sign, worst first."""
        scores = [
            self._worst[number].off if number in self._worst else np.nan for number in range(len(self.bins.starts))
        ]
        return [self._worst[number] for number in worst_apart(np.array(scores), count)]

    def _stretches(self, tracks: PoseTracks) -> Iterator[Poses]:
        for block in tracks.blocks():
            self.rows += len(block)
            yield from (Poses.of(block.rows(slice(at, at + _STRETCH))) for at in range(0, len(block), _STRETCH))

    def _add(self, poses: Poses, start: int) -> None:
        """Count those `poses` that are from the row `start` on."""
        signs, bins, is_own = self.signs, self.bins, poses.rows >= start
        distances = {sign: each[is_own] for sign, each in signs(poses).items()}
        rows, animals, _, points, confidence = (each[is_own] for each in poses)
        is_there, is_sure = np.isfinite(points[..., 0]), confidence >= signs.min_confidence
        is_found, numbers = is_sure.sum(axis=1) > 0, np.searchsorted(bins.starts, rows, side="right") - 1
        np.add.at(self._found, animals, is_found)
        self._unsure += (~is_sure[is_found]).sum(axis=0)
        self._occupied += len(np.unique(rows[is_found]))
        size = signs.size or signs.max_jump or 1
        for sign, each in distances.items():
            self._flagged[sign] += int(each.any(axis=1).sum())
            self._off[sign] += float((each / size).clip(max=_FAR_OFF).mean(axis=1).sum())

        np.add.at(bins.points, numbers, is_there.sum(axis=1))
        np.add.at(bins.confidence, numbers, confidence.sum(axis=1))
        np.fmin.at(bins.lowest, numbers, np.where(is_there, confidence, 1).min(axis=1))
        if "jumps" in distances:
            np.add.at(bins.jumps, numbers, np.count_nonzero(distances["jumps"], axis=1))

        is_expected = is_there & (is_sure | ~signs.may_hide | ~is_found[:, None])
        distances["unsure"] = (
            size * _UNSURE_IS_OFF * (1.001 - confidence) * is_expected
        )  # Any video has a worst moment.

        def moment(pose: int, off: np.ndarray) -> Moment:
            keypoint = int(off[pose].argmax())
            shown = [sign for sign in _TELLING if sign in distances and distances[sign][pose, keypoint]]
            # A stray point turns the heading too, but then the body's other end stays.
            is_stray = "jumps" in shown and signs.axis and not distances["jumps"][pose, list(signs.axis)].all()
            return Moment(
                off[pose, keypoint] / size,
                int(rows[pose]),
                int(animals[pose]),
                keypoint,
                "jumps" if is_stray and shown[0] == "reversals" else shown[0],
            )

        # The signs add up, so the frame that a point has jumped to is worse than the one in which it is back.
        off = np.sum(list(distances.values()), axis=0)
        order = np.argsort(-off.max(axis=1), kind="stable")[: np.count_nonzero(off.any(axis=1))]
        for number, at in zip(*np.unique(numbers[order], return_index=True), strict=True):
            self._worst[number] = max(found := moment(order[at], off), self._worst.get(number, found))
        if "jumps" in distances and distances["jumps"].any():
            found = moment(int(distances["jumps"].max(axis=1).argmax()), distances["jumps"])
            self.longest_jump = max(found, self.longest_jump or found)


def _lost_confidence(confidence: np.ndarray, baseline: Baseline | None, min_confidence: float) -> float | None:
    """Each keypoint is taken to be hidden as often as in the labels, and those are its least confident points."""
    found = np.sort(confidence[(confidence >= min_confidence).any(axis=1)], axis=0)
    if not (baseline and baseline.confidence and len(found)):
        return None
    is_visible = np.arange(1, len(found) + 1)[:, None] >= np.multiply(baseline.hidden, len(found))
    return max(0.0, float(1 - found[is_visible].mean() / baseline.confidence))
