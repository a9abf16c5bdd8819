"""Mending swaps by the animals' looks, at the moments at which motion leaves them open."""

import logging
from collections.abc import Sequence
from itertools import combinations, pairwise
from operator import attrgetter, itemgetter
from typing import NamedTuple

import numpy as np

from posefeed.tracking.appearance import Looks, Spans, weight_of
from posefeed.tracking.arranging import TradedTracks
from posefeed.tracking.joining import link_cost
from posefeed.tracking.motion import Motion, common_shift, pose_distance
from posefeed.tracking.thumbnails import with_thumbnails
from posefeed.tracks import PoseTracks

log = logging.getLogger(__name__)

MOST_ANIMALS = 20
_SURE = 6  # Log odds. Motion is not questioned where it is surer.
_BREAK_MARGIN = 3.0  # The least log odds that two tracks keep their animals through a break that they share.
_LONGEST_GAP = 5  # Steps.
_SUDDEN = 4  # Times the noise, for a change of a pose's shape or heading.
_LEAST_MARGIN = 0.01
_SPAN_STEPS, _FEWEST_SPANS, _MOST_SPANS = (15, 150), 12, 4000
_BEAM = 64


class Junction(NamedTuple):
    """From `frame` on, two tracks may have traded animals. `margin` is the log odds by motion that they have not."""

    frame: int
    first: int
    second: int
    margin: float


class Break(NamedTuple):
    """A `track` was away or changed suddenly between the frames `before` and `after`, which have its (K, 2) `poses`."""

    before: float
    after: float
    track: int
    poses: np.ndarray


def recognised(tracks: PoseTracks, motion: Motion, doubts: Sequence[Junction]) -> TradedTracks | None:
    """Return the `tracks` with the swaps mended that their looks reveal, or None if there are none.

    The `doubts` are the junctions that the tracker has noted. The video is read only if there is a junction.
    """
    count = len(tracks.individuals)
    if not 2 <= count <= MOST_ANIMALS:
        return None
    breaks, first, last = _breaks(tracks, motion)
    junctions = sorted([each for each in doubts if each.margin < _SURE] + _shared(breaks, motion, first, last))
    if not junctions:
        return None
    steps = (last - first) / motion.step
    length = motion.step * max(np.clip(steps / _FEWEST_SPANS, *_SPAN_STEPS), steps * count / _MOST_SPANS)
    cuts = [[*np.arange(first, last + 1, round(length)), last + 1] for _ in range(count)]
    for each in junctions:
        cuts[each.first].append(each.frame)
        cuts[each.second].append(each.frame)
    edges = list(map(np.unique, cuts))
    starts, ends = np.concatenate([each[:-1] for each in edges]), np.concatenate([each[1:] for each in edges])
    owners = np.repeat(np.arange(count), [len(each) - 1 for each in edges])
    looks = Looks(len(starts))
    for block in with_thumbnails(tracks).blocks():
        looks.add_block(block, _spans_at(block.frame_index, edges))

    # At first any track may have any animal.
    junctions = [Junction(first, *pair, 0) for pair in combinations(range(count), 2)] + junctions
    frames = np.array([each.frame for each in junctions])

    def decided(evidence: np.ndarray) -> np.ndarray:
        return _likeliest(junctions, [(starts[owners == own], evidence[owners == own]) for own in range(count)])

    def learnt_from(width: int | None) -> tuple[np.ndarray, float]:
        """Begin with one moment, whose tracks are surely different animals. Then learn from all, and then hold out."""
        spans, animals = Spans(looks, width, starts, ends, count), owners
        for only in (_best_moment(looks.counts, edges), owners >= 0, owners >= 0, None, None):
            evidence, _ = spans.evidence(animals, only=only)
            animals = decided(evidence)[np.searchsorted(frames, starts, side="right") - 1, owners]
        return spans.evidence(animals)

    # The many pixels can drown the few lengths, which come first, so those are also tried alone.
    evidence, clarity = max(learnt_from(None), learnt_from(len(tracks.keypoint_names) - 1), key=itemgetter(1))
    if not weight_of(clarity):
        return None
    held = decided(weight_of(clarity) * evidence)
    held = held[frames == first][-1].argsort()[held[frames > first]]  # Each animal is named after its first track.
    is_trade = np.diff(held, axis=0, prepend=[np.arange(count)]).any(axis=1)
    if not is_trade.any():
        return None
    log.info("The animals' looks overrule their motion %d times.", is_trade.sum())
    return TradedTracks(tracks, frames[frames > first][is_trade], held[is_trade].argsort(axis=1))


def _breaks(tracks: PoseTracks, motion: Motion) -> tuple[list[Break], int, int]:
    """Return when each track was away or changed suddenly, and the first and the last frame of all.

    A track's start and end are breaks too.
    """
    count, breaks = len(tracks.individuals), []
    frames, poses = [np.array([-np.inf])] * count, [np.full((1, len(tracks.keypoint_names), 2), np.nan)] * count
    first = last = -1
    for block in tracks.blocks():
        first, last = block.frame_index[0] if first < 0 else first, block.frame_index[-1]
        for track, is_found in enumerate(np.isfinite(block.keypoints[..., 0]).any(axis=-1).T):
            frames[track] = numbers = np.concatenate([frames[track][-1:], block.frame_index[is_found]])
            poses[track] = own = np.concatenate([poses[track][-1:], block.keypoints[is_found, track]])
            shifts = common_shift(own[1:] - own[:-1])
            is_sudden = pose_distance(own[:-1] + shifts[:, None], own[1:], motion.noise) > _SUDDEN * motion.noise
            is_sudden |= np.hypot(*shifts.T) > motion.leap
            rows = np.flatnonzero(is_sudden | (np.diff(numbers) > _LONGEST_GAP * motion.step))
            breaks += [Break(numbers[row], numbers[row + 1], track, own[[row, row + 1]]) for row in rows]
    breaks += [Break(own[-1], np.inf, track, poses[track][[-1, -1]]) for track, own in enumerate(frames)]
    return breaks, int(first), int(last)


def _shared(breaks: list[Break], motion: Motion, first: int, last: int) -> list[Junction]:
    """Return a junction wherever a track goes on after one of the `breaks`, during which another was broken too."""

    def cost(old: Break, new: Break) -> float:
        steps = (new.after - old.before) / motion.step
        return float(link_cost(pose_distance(old.poses[0], new.poses[1], motion.noise), steps, motion))

    junctions = []
    open_breaks: list[Break] = []
    for one in sorted(breaks, key=attrgetter("before")):
        open_breaks = [other for other in open_breaks if other.after > one.before]
        for other in open_breaks:
            if first < (frame := min(one.after, other.after)) <= last:
                margin = _BREAK_MARGIN
                if all(_LONGEST_GAP * motion.step < each.after - each.before < np.inf for each in (one, other)):
                    margin += max(cost(one, other) + cost(other, one) - cost(one, one) - cost(other, other), 0)
                junctions.append(Junction(int(frame), one.track, other.track, margin))
        open_breaks.append(one)
    return junctions


def _spans_at(frames: np.ndarray, edges: list[np.ndarray]) -> np.ndarray:
    """Return the (T, A) numbers of the spans that hold T `frames`. Each track's spans lie between its `edges`."""
    offsets = np.cumsum([0, *(len(each) - 1 for each in edges[:-1])])
    return np.stack([np.searchsorted(each, frames, side="right") - 1 for each in edges], axis=1) + offsets


def _best_moment(sizes: np.ndarray, edges: list[np.ndarray]) -> np.ndarray:
    """Return (S,) which spans hold the frame at which the most tracks are in long ones, by their (S,) `sizes`."""
    spans = _spans_at(np.concatenate([each[:-1] for each in edges]), edges)
    return np.isin(np.arange(len(sizes)), spans[np.log1p(sizes[spans]).sum(axis=1).argmax()])


def _likeliest(junctions: list[Junction], spans: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Return the (J, A) animal that each track holds after each of the `junctions`, by a beam search.

    `spans` has each track's (S,) first frames and their (S, A) evidence.
    """
    count = len(spans)
    # The evidence that a track gathers from each of its junctions to the next.
    ahead: dict[tuple[int, int], np.ndarray] = {}
    for track, (starts, evidence) in enumerate(spans):
        frames = sorted({each.frame for each in junctions if track in (each.first, each.second)})
        totals = np.vstack([np.zeros(count), evidence.cumsum(axis=0)])[np.searchsorted(starts, [*frames, np.inf])]
        ahead |= {
            (frame, track): after - before for frame, (before, after) in zip(frames, pairwise(totals), strict=True)
        }

    held, scores, choices = np.arange(count)[None], np.zeros(1), []
    counted, codes = set(), np.random.default_rng(0).integers(2**56, size=count)
    for frame, first, second, margin in junctions:
        for track in {first, second}:
            if (frame, track) not in counted:
                counted.add((frame, track))
                scores = scores + ahead[frame, track][held[:, track]]
        traded, gains = held.copy(), ahead[frame, first] - ahead[frame, second]
        traded[:, [first, second]] = held[:, [second, first]]
        gain = gains[held[:, second]] - gains[held[:, first]] - max(margin, _LEAST_MARGIN)
        options, scores = np.vstack([held, traded]), np.concatenate([scores, scores + gain])
        best = np.argsort(-scores, kind="stable")
        best = best[np.sort(np.unique(options[best] @ codes, return_index=True)[1])[:_BEAM]]
        choices.append((best.astype(np.uint8), len(held)))
        held, scores = options[best], scores[best]

    path, state, place = np.empty((len(junctions), count), int), held[0].copy(), 0
    for number, (kept, earlier) in reversed(list(enumerate(choices))):
        path[number] = state
        has_traded, place = divmod(int(kept[place]), earlier)
        if has_traded:
            pair = [junctions[number].first, junctions[number].second]
            state[pair] = state[pair[::-1]]
    return path
