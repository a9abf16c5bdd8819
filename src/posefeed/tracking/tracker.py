"""`Tracker`: identities for the poses of a video of any length."""

import logging
import math
from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np
import pandas as pd
from pydantic import NonNegativeInt, PositiveInt

from posefeed.formats.in_step import in_step
from posefeed.formats.spool import Spool
from posefeed.tracking.arranging import DUPLICATE, ArrangedTracks
from posefeed.tracking.chains import Poses
from posefeed.tracking.duplicates import are_duplicates
from posefeed.tracking.joining import cheapest_tracks, note_doubtful_joins, possible_links, shared_tracks
from posefeed.tracking.linking import Doubts, Linker, Tracklet
from posefeed.tracking.live import LiveIdentities
from posefeed.tracking.motion import Frame, Motion, pose_distance
from posefeed.tracking.recognising import Junction, recognised
from posefeed.tracks import BLOCK_FRAMES, PoseTracks, animal_names, in_groups, joined

log = logging.getLogger(__name__)

Identify = Callable[[int, np.ndarray], np.ndarray]

_ENCOUNTER = 15  # Steps.
_LONG = 100  # Poses.
_STILL_WORTH = 0.5
_POINTS_IN_A_ROW, _MOST_BLOCKS = 400, 8  # Blocks are linked together, until their rows have so many points in all.
_NEW_VISIT = {"other": "", "risk": 0.5, "cause": "came back, or is another animal"}


class Identifies(Protocol):
    """What the config group `tracker` builds."""

    def __call__(self, poses: PoseTracks, animals: int | None) -> tuple[PoseTracks, pd.DataFrame]:
        """Return the tracks of `poses`, whose order within a frame means nothing, and a table of likely swaps.

        `animals` is the number of tracks, or None if that is free. The table's columns are `frame`, `individual`,
        `other`, `risk` and `cause`.
        """


class LiveTracker(Protocol):
    """A tracker that `Predictor.stream` can use, because it also decides without looking ahead."""

    def live(self, animals: int, keypoints: int, side: float) -> Identify:
        """Return what follows so many `animals` of K `keypoints`, each of which fits a square of `side` pixels.

        It is called with each frame's number and its (D, K, 3) x, y and confidence, best first and NaN after the last.
        It returns (animals, K, 3), with each animal always in the same row, and NaN while it is not found.
        """


class Tracker:
    """Follows each pose by its motion and its shape, joins the pieces, and then mends swaps by the animals' looks.

    Args:
        max_gap: If the number of animals is not given, an animal's visit ends when it has had no pose for more rows
            than this. A later visit may take its track, which is always listed with the swaps.
        min_length: If the number of animals is not given, a visit with fewer poses is taken for a false one.
        swaps: How many likely swaps to list.
    """

    uses_appearance = True

    def __init__(self, max_gap: NonNegativeInt = 30, min_length: PositiveInt = 5, swaps: NonNegativeInt = 10) -> None:
        self.max_gap, self.min_length, self.swaps = max_gap, min_length, swaps

    def __call__(self, poses: PoseTracks, animals: int | None = None) -> tuple[PoseTracks, pd.DataFrame]:
        """Return the tracks, which are read from `poses` when they are used, and the likely swaps.

        Args:
            poses: The poses in each frame, in any order.
            animals: The number of tracks. With None, there are as many as there are animals in sight together.
        """
        motion = Motion.fitted_to(_frames_of(poses))
        doubts, numbers, frames = Doubts(_ENCOUNTER * motion.step), Spool(), 0
        link = Linker(motion, doubts)
        together = min(math.ceil(_POINTS_IN_A_ROW / len(poses.columns)), _MOST_BLOCKS)
        for blocks in in_groups((block for (block,) in in_step([poses])), together):
            found, cells = _found_in(group := joined(blocks))
            own = np.full(group.confidence.shape[:2], -1, np.int32)
            is_followed, own[cells] = ~are_duplicates(found, motion.size), DUPLICATE
            own[cells[0][is_followed], cells[1][is_followed]] = link(Poses(*(each[is_followed] for each in found)))
            frames += int((own >= 0).any(axis=1).sum())
            for start in range(0, len(own), BLOCK_FRAMES):
                numbers.append(own[start : start + BLOCK_FRAMES])

        visits = self._join(link.tracklets, motion, animals, frames, doubts) if link.tracklets else []
        tracks = visits if animals else shared_tracks(visits, link.tracklets, motion, self.max_gap)
        names = animal_names(animals or max(len(tracks), 1))
        name_of = {number: name for name, track in zip(names, tracks, strict=False) for number in track}
        if lost := [each for each in link.tracklets if each.number not in name_of and each.count > _LONG]:
            longest = max(lost, key=lambda each: each.count)
            log.warning(
                "Something was followed from frame %d to %d, to x=%.0f and y=%.0f, and is in none of the %d tracks.",
                *(longest.start, longest.end, *np.nanmean(longest.pose, axis=0), len(names)),
            )
        track_of = np.full(len(link.tracklets) + 2, -1)
        for place, track in enumerate(tracks):
            track_of[track] = place
        swaps = doubts.table(name_of, self.swaps)
        firsts = {track[0] for track in tracks}
        if later := [link.tracklets[visit[0]] for visit in visits if visit[0] not in firsts]:
            log.info("%d times, a track goes on with an animal that may be another. The swaps list each.", len(later))
            rows = [{"frame": each.start, "individual": name_of[each.number], **_NEW_VISIT} for each in later]
            swaps = pd.DataFrame(swaps.to_dict("records") + rows)
        arranged, place_of = ArrangedTracks(poses, numbers, track_of, names, motion.leap), track_of.tolist()
        if not self.uses_appearance:
            return arranged, swaps
        pairs = ((each, sorted((place_of[each.first], place_of[each.second]))) for each in doubts)
        junctions = [Junction(each.frame, one, other, each.margin) for each, (one, other) in pairs if 0 <= one < other]
        mended = recognised(arranged, motion, junctions)
        return (arranged, swaps) if mended is None else (mended, mended.renamed(swaps))

    def live(self, animals: int, keypoints: int, side: float) -> Identify:
        """Return what follows each animal from frame to frame, as `LiveTracker` says."""
        return LiveIdentities(animals, keypoints, side)

    def _join(
        self, tracklets: list[Tracklet], motion: Motion, animals: int | None, frames: int, doubts: Doubts
    ) -> list[list[int]]:
        counts, confidence = np.array([(each.count, each.confidence) for each in tracklets]).T
        usual = confidence.sum() / counts.sum()
        worth = confidence / usual if usual > 0 else counts
        # Where there are too many, what never moves is the likeliest to be a stain or a shadow.
        first, last = np.array([(each.first_pose, each.pose) for each in tracklets]).swapaxes(0, 1)
        is_still = (counts > _LONG) & (pose_distance(first, last, motion.noise) < 2 * motion.noise)
        worth = worth * np.where(is_still, _STILL_WORTH, 1)
        successors = 4 + 2 * (animals or math.ceil(counts.sum() / frames))
        links = possible_links(tracklets, motion, math.inf if animals else self.max_gap, successors)
        tracks = cheapest_tracks(worth, links, animals, min(self.min_length, frames / 2) - 0.5)
        note_doubtful_joins(tracks, tracklets, links, doubts)
        return tracks


class MotionTracker(Tracker):
    """A `Tracker` that never goes by the animals' looks, and so reads no video."""

    uses_appearance = False


def _found_in(block: PoseTracks) -> tuple[Poses, tuple[np.ndarray, np.ndarray]]:
    """Return the P poses in a `block`, and their (P,) rows and places in it."""
    x, y = block.keypoints[..., 0], block.keypoints[..., 1]
    is_found = np.isfinite(sums := x + y)
    confidence = np.where(is_found & np.isfinite(block.confidence), block.confidence, 0).mean(axis=-1)
    rows, places = np.nonzero(is_found.any(axis=-1))
    # Sorting by position makes the result the same for any order of the input.
    places = places[np.lexsort((np.where(is_found, sums, 0).sum(axis=-1)[rows, places], rows))]
    points = np.stack([x[rows, places], y[rows, places]], axis=-1, dtype=float)
    return Poses(block.frame_index[rows].astype(int), points, confidence[rows, places]), (rows, places)


def _frames_of(poses: PoseTracks) -> Iterator[Frame]:
    """Yield each frame that has poses. They are copied, so that keeping one does not keep its block."""
    for (block,) in in_step([poses]):
        found, _ = _found_in(block)
        frames, firsts, counts = np.unique(found.frames, return_index=True, return_counts=True)
        for frame, first, count in zip(frames.tolist(), firsts.tolist(), counts.tolist(), strict=True):
            yield frame, found.points[first : first + count].copy()
