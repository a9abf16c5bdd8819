"""Joining a whole video's tracklets into tracks, and leaving out those that are no animal.

Every tracklet's end is assigned to one of three things: the start of a later tracklet, the end of a track, or its own
start, which leaves it out. One sparse assignment finds the cheapest choice for all of them together. Costs are counted
in poses: leaving out a tracklet costs as much as it has poses.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import scipy
from numpy.typing import ArrayLike

from posefeed.tracking.linking import Doubt, Doubts, Tracklet
from posefeed.tracking.motion import Motion, pose_distance

Links = dict[tuple[int, int], float]  # The cost of joining one tracklet's end to another's start, by their numbers.

_MOST_OVERLAP = 10  # Steps. A tracklet may take a few false poses after its animal has gone on as another.
_DEAREST_SHORT_LINK = 2  # Dearer links to stray poses would never be chosen, and would only fill the memory.
_LENGTHS = (1, 4, 16, 64, 256, 1024)  # Successors are sought at each, so that many short ones hide no long one.


def link_cost(distances: np.ndarray, steps: np.ndarray | float, motion: Motion) -> np.ndarray:
    """Return the negative log odds that an animal is found again at `distances` in pixels, after so many `steps`."""
    return 1.5 * np.log1p((distances / motion.leap) ** 2 / steps) + 0.3 * np.log(steps)


def possible_links(tracklets: Sequence[Tracklet], motion: Motion, max_gap: float, successors: int) -> Links:
    """Return the ways to join `tracklets` across at most `max_gap` steps, to a few `successors` of each length."""
    starts, ends, counts = np.array([(each.start, each.end, each.count) for each in tracklets]).T
    first_poses = np.stack([each.first_pose for each in tracklets])
    links: Links = {}
    classes = [(numbers, starts[numbers]) for numbers in (np.flatnonzero(counts >= least) for least in _LENGTHS)]
    for tracklet in tracklets:
        earliest, found = max(tracklet.start, tracklet.end - _MOST_OVERLAP * motion.step), []
        for numbers, their_starts in classes:
            first, after = np.searchsorted(their_starts, [earliest, tracklet.end], side="right")
            found.append(numbers[first : after + successors])
        later = np.unique(np.concatenate(found))
        later = later[(ends[later] > tracklet.end) & (starts[later] - tracklet.end <= (max_gap + 1) * motion.step)]
        gaps = (starts[later] - tracklet.end) / motion.step
        steps, overlap = np.maximum(gaps, 1), np.maximum(1 - gaps, 0)
        expected = tracklet.pose + motion.travel(tracklet.velocity, steps)
        distances = pose_distance(expected, first_poses[later], motion.noise)
        costs = link_cost(distances, steps, motion) + overlap
        is_worth_it = costs < _DEAREST_SHORT_LINK + np.minimum(counts[later], tracklet.count) ** 2
        for other, cost in zip(later[is_worth_it].tolist(), costs[is_worth_it].tolist(), strict=True):
            links[tracklet.number, other] = cost
    return links


def cheapest_tracks(worth: np.ndarray, links: Links, animals: int | None, new_track: float) -> list[list[int]]:
    """Return the tracklets' numbers in each track, with the tracks in the order in which they begin.

    Args:
        worth: (N,) the cost of leaving out each tracklet.
        links: The ways to join them.
        animals: The most tracks that there may be. None allows any number.
        new_track: The cost of each track, if there may be any number.
    """
    count, every = len(worth), np.arange(len(worth))
    pairs, costs = np.array(list(links), dtype=int).reshape(-1, 2), np.array(list(links.values()))
    edges: list[tuple[ArrayLike, ArrayLike, ArrayLike]] = [(every, every, worth), (pairs[:, 0], pairs[:, 1], costs)]
    if animals:  # Each animal has a row from which its track starts, and a column in which it ends.
        for spare in range(count, count + animals):
            edges += [(spare, every, 0.0), (every, spare, 0.0), (spare, spare, 0.0)]
    else:  # Each tracklet has its own. The two that a link leaves unused are assigned to each other.
        spares = every + count
        edges += [(spares, every, new_track), (every, spares, 0.0), (spares, spares, 0.0)]
        edges += [(pairs[:, 1] + count, pairs[:, 0] + count, 0.0)]
    rows, columns, weights = np.hstack([np.vstack(np.broadcast_arrays(*edge)) for edge in edges])
    # A weight of 0 would be no edge, and the solver can loop for ever on weights that differ only by rounding.
    graph = scipy.sparse.coo_array((np.round(1000 * weights) + 1, (rows.astype(np.int32), columns.astype(np.int32))))
    following = scipy.sparse.csgraph.min_weight_full_bipartite_matching(graph.tocsr())[1].tolist()
    tracks = [[first] for first in sorted(following[count:]) if first < count]
    for track in tracks:
        while following[track[-1]] < count:
            track.append(following[track[-1]])
    return tracks


def shared_tracks(
    visits: list[list[int]], tracklets: Sequence[Tracklet], motion: Motion, pause: int
) -> list[list[int]]:
    """Put `visits` one after another into as few tracks as possible, and return the tracklets' numbers in each.

    A track for each visit would add columns to every row whenever an animal came back. So a visit takes a track that
    has been empty for over `pause` steps, and of those the one whose animal left nearest to where it arrives.

    Args:
        visits: The tracklets' numbers in each, in the order in which they begin.
        tracklets: All the tracklets.
        motion: The video's scales.
        pause: The longest gap within a visit.
    """
    firsts = [tracklets[visit[0]] for visit in visits]
    tracks: list[list[int]] = []
    for place, visit in enumerate(visits):
        start, end = firsts[place].start, tracklets[visit[-1]].end
        free = [track for track in tracks if start - tracklets[track[-1]].end > (pause + 1) * motion.step]
        if not free:
            tracks.append(list(visit))
            continue
        # Those that arrive during this visit need tracks too, and may have a better claim to the nearest.
        arriving = [each.first_pose for each in firsts[place : place + len(free)] if each.start <= end]
        left = [tracklets[track[-1]].pose for track in free]
        distances = pose_distance(np.array(arriving)[:, None], np.array(left), motion.noise)
        free[scipy.optimize.linear_sum_assignment(distances)[1][0]].extend(visit)
    return tracks


def note_doubtful_joins(tracks: list[list[int]], tracklets: Sequence[Tracklet], links: Links, doubts: Doubts) -> None:
    """Add to `doubts` each moment at which two `tracks` were both lost, and the `links` could have crossed."""
    joins = sorted((tracklets[old].end, old, new) for track in tracks for old, new in pairwise(track))
    lost: list[tuple[int, int]] = []
    for end, old, new in joins:
        lost = [join for join in lost if tracklets[join[1]].start >= end - _MOST_OVERLAP]
        for other_old, other_new in lost:
            if (old, other_new) in links and (other_old, new) in links:
                margin = links[old, other_new] + links[other_old, new] - links[old, new] - links[other_old, other_new]
                frame = min(tracklets[new].start, tracklets[other_new].start)
                doubts.add(Doubt(margin, frame, new, other_new, "both were lost"))
        lost.append((old, new))
