"""Mending swaps by the animals' looks, at the moments at which motion leaves them open."""

import logging
from collections.abc import Sequence
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

from posefeed.tracking.appearance import Looks, Spans
from posefeed.tracking.arranging import TradedTracks
from posefeed.tracking.motion import Motion, common_shift, pose_distance
from posefeed.tracking.thumbnails import with_thumbnails
from posefeed.tracks import PoseTracks

log = logging.getLogger(__name__)

MOST_ANIMALS = 20
_SURE = 6  # Log odds. Motion is not questioned where it is surer.
_BREAK_MARGIN = 3  # The log odds that two tracks keep their animals through a break that they share.
_LONGEST_GAP = 5  # Steps.
_SUDDEN = 4  # Times the noise, for a change of a pose's shape or heading.
_LEAST_MARGIN = 0.01
_SPAN_STEPS, _FEWEST_SPANS, _MOST_SPANS = (15, 150), 12, 4000
_ROUNDS = (False, False, False, True, True)  # The first ones fit all the spans, to get away from a wrong start.
_BEAM = 64


class Junction(NamedTuple):
    """From `frame` on, two tracks may have traded animals. `margin` is the log odds by motion that they have not."""

    frame: int
    first: int
    second: int
    margin: float


def recognised(tracks: PoseTracks, motion: Motion, doubts: Sequence[Junction]) -> TradedTracks | None:
    """Return the `tracks` with the swaps mended that their looks reveal, or None if there are none.

    The `doubts` are the junctions that the tracker has noted. The video is read only if there is a junction.
    """
    count = len(tracks.individuals)
    if not 2 <= count <= MOST_ANIMALS:
        return None
    breaks, first, last = _breaks(tracks, motion)
    junctions = sorted([each for each in doubts if each.margin < _SURE] + _shared(breaks, first, last))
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
    animals = owners = np.repeat(np.arange(count), [len(each) - 1 for each in edges])
    spans = Spans(_looks_of(with_thumbnails(tracks), edges), starts, ends, count)

    # At first any track may have any animal.
    junctions = [Junction(first, *pair, 0) for pair in combinations(range(count), 2)] + junctions
    frames = np.array([each.frame for each in junctions])
    for held_out in _ROUNDS:
        evidence = spans.evidence(animals, held_out=held_out)
        held = _likeliest(junctions, [(starts[owners == own], evidence[owners == own]) for own in range(count)])
        animals = held[np.searchsorted(frames, starts, side="right") - 1, owners]

    held = held[frames == first][-1].argsort()[held[frames > first]]  # Each animal is named after its first track.
    is_trade = np.diff(held, axis=0, prepend=[np.arange(count)]).any(axis=1)
    if not is_trade.any():
        return None
    log.info("The animals' looks overrule their motion %d times.", is_trade.sum())
    return TradedTracks(tracks, frames[frames > first][is_trade], held[is_trade].argsort(axis=1))


def _breaks(tracks: PoseTracks, motion: Motion) -> tuple[list[tuple[float, float, int]], int, int]:
    """Return when each track was away or changed suddenly, and the first and the last frame of all.

    A break is the last frame before it, the first after it, and its track. A track's start and end are breaks too.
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
            breaks += [(numbers[row], numbers[row + 1], track) for row in rows]
    return breaks + [(own[-1], np.inf, track) for track, own in enumerate(frames)], int(first), int(last)


def _shared(breaks: list[tuple[float, float, int]], first: int, last: int) -> list[Junction]:
    """Return a junction wherever a track goes on after one of the `breaks`, during which another was broken too."""
    junctions, open_breaks = [], []
    for before, after, track in sorted(breaks):
        open_breaks = [(end, other) for end, other in open_breaks if end > before]
        for end, other in open_breaks:
            if first < (frame := min(end, after)) <= last:
                junctions.append(Junction(int(frame), *sorted((track, other)), _BREAK_MARGIN))
        open_breaks.append((after, track))
    return junctions


def _looks_of(tracks: PoseTracks, edges: list[np.ndarray]) -> Looks:
    """Return the looks of the thirds of each track's spans, which lie between its `edges`."""
    offsets = 3 * np.cumsum([0, *(len(each) - 1 for each in edges)])
    looks = Looks(offsets[-1])
    for block in tracks.blocks():
        thirds = [np.interp(block.frame_index + 0.5, each, 3 * np.arange(len(each))) for each in edges]
        looks.add_block(block, np.stack(thirds, axis=1).astype(int) + offsets[:-1])
    return looks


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
    for number, (best, earlier) in reversed(list(enumerate(choices))):
        path[number] = state
        has_traded, place = divmod(int(best[place]), earlier)
        if has_traded:
            pair = [junctions[number].first, junctions[number].second]
            state[pair] = state[pair[::-1]]
    return path
