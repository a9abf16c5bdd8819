"""Matching the animals that the members of an ensemble have found, and merging their points."""

import numpy as np
import scipy

_LEAST_RADIUS = 10  # Pixels.
_NOISE = 0.2  # Radii. Poses that are nearer than this are hardly more alike.
_VOTES_OF_THE_PAST = 1.5  # The frames before outvote one member, but not two.
_HABIT = 0.5  # A member keeps its order unless another is better by this much, in the logarithm of a distance.


def merge_candidates(members: np.ndarray, radius: float, count: int) -> np.ndarray:
    """Gather the members' candidates into groups, from the best supported one down.

    A group has at most one candidate of each member. Its place is their mean, weighted by confidence, so a member that
    has found something else does not pull it away. Its confidence is the mean over all members, and its spread is the
    standard deviation of its candidates along one axis.

    Args:
        members: (..., M, C, 3) x, y and confidence of the C candidates of each of M members, NaN if absent.
        radius: Candidates within this distance belong together.
        count: The number of groups.

    Returns:
        (..., count, 4) x, y, confidence and spread. A group without candidates is all 0.
    """
    *leading, size, each, _ = members.shape
    flat = np.nan_to_num(members).reshape(*leading, size * each, 3)
    points, free = flat[..., :2], flat[..., 2] * np.isfinite(members[..., 0]).reshape(*leading, -1)
    x, y = points[..., 0], points[..., 1]
    distances = ((x[..., None] - x[..., None, :]) ** 2 + (y[..., None] - y[..., None, :]) ** 2) / radius**2
    closeness, groups = np.maximum(1 - distances, 0), []
    for _ in range(count):
        support = (closeness @ free[..., None])[..., 0] * (free > 0)
        near = np.take_along_axis(closeness, support.argmax(axis=-1)[..., None, None], axis=-2)[..., 0, :] > 0
        offered = (free * near).reshape(*leading, size, each)
        weights = (offered * (np.arange(each) == offered.argmax(axis=-1)[..., None])).reshape(free.shape)
        total = weights.sum(axis=-1, keepdims=True)
        shares = (weights / np.maximum(total, 1e-12))[..., None]
        centre = (shares * points).sum(axis=-2)
        variance = (shares * (points - centre[..., None, :]) ** 2).sum(axis=-2).mean(axis=-1, keepdims=True)
        groups.append(np.concatenate([centre, total / size, np.sqrt(variance)], axis=-1))
        free = free * ~near
    return np.stack(groups, axis=-2)


class SameAnimals:
    """Keeps the animals of an ensemble's members in one order, by where they are. Call it with each frame in turn.

    The members whose order agrees best with the others' and with the frames before keep theirs, and the rest are
    matched to them. So a member that swaps two animals is outvoted, and members that agree stay as they are.

    Args:
        orders: (M, A) which of its own animals each of M members is first taken to have in each of the A places.
    """

    def __init__(self, orders: np.ndarray) -> None:
        self._orders = orders.copy()
        self._before: np.ndarray = np.full((orders.shape[1], 1, 2), np.nan)
        self._expected = self._before

    def __call__(self, members: np.ndarray, radius: float) -> np.ndarray:
        """Return the (M, A) orders for a frame's (M, A, K, 2) poses, which agree if within `radius` pixels."""
        poses = np.take_along_axis(members, self._orders[..., None, None], axis=1)
        known = np.full(poses.shape[1:], np.nan)
        expected = np.broadcast_to(self._expected, known.shape)
        for member in _by_support(poses, expected, radius):
            order = _matched(poses[member], known, expected, radius)
            self._orders[member] = self._orders[member, order]
            known = np.where(np.isnan(known), poses[member, order], known)
        is_absent = np.isnan(known).all(axis=(1, 2), keepdims=True)
        self._expected = np.where(is_absent, expected, known + np.nan_to_num(known - self._before))
        self._before = known
        return self._orders.copy()


def agreeing_radius(members: np.ndarray) -> float:
    """Return the pixels within which points of (T, M, A, K, 2) poses agree, in any order of the animals."""
    sample = members[:: members.shape[2]]  # Every two animals are compared, so more of them get fewer frames.
    distances = np.linalg.norm(sample[:, 1:, :, None] - sample[:, :-1, None], axis=-1)
    nearest = np.fmin.reduce(distances, axis=3)
    # An animal that only one of two members has found is far from all of the other's.
    mutual = nearest[(nearest[:, :, :, None] == np.fmin.reduce(distances, axis=2, keepdims=True)).any(axis=3)]
    return max(_LEAST_RADIUS, 5 * float(np.median(mutual))) if mutual.size else _LEAST_RADIUS


def _by_support(poses: np.ndarray, expected: np.ndarray, radius: float) -> np.ndarray:
    """Rank the members by how near their (M, A, K, 2) `poses` are to the others', and to those `expected`."""
    if np.isnan(expected).all():
        return np.arange(len(poses))
    closeness = np.nan_to_num(1 / (1 + _apart(poses[:, None], np.array([*poses, expected]), radius) ** 2)).sum(axis=-1)
    np.fill_diagonal(closeness, 0)
    return np.argsort(-closeness @ [*np.ones(len(poses)), _VOTES_OF_THE_PAST], kind="stable")


def _matched(poses: np.ndarray, known: np.ndarray, expected: np.ndarray, radius: float) -> np.ndarray:
    """Return the order in which (A, K, 2) `poses` best fit those `known` in this frame, or else those `expected`."""
    to_known, to_expected = (np.log(_apart(poses, each[:, None], radius)) for each in (known, expected))
    # A place that no member has filled yet costs about as much as a pose just beyond the radius.
    costs = np.where(np.isnan(to_known), _HABIT * (1 + np.tanh(np.nan_to_num(to_expected)) / 3), to_known)
    is_found = np.isfinite(poses).any(axis=(1, 2))
    return scipy.optimize.linear_sum_assignment(costs * is_found - np.diag(np.where(is_found, _HABIT, _HABIT / 100)))[1]


def _apart(first: np.ndarray, second: np.ndarray, radius: float) -> np.ndarray:
    """Return the (...) distances in radii between (..., K, 2) poses, or NaN if they share no keypoint.

    It is a geometric mean, so that a few wrong points change it little.
    """
    logs = np.log(((first - second) ** 2).sum(axis=-1) / radius**2 + _NOISE**2)
    with np.errstate(invalid="ignore"):
        return np.exp(np.nansum(logs, axis=-1) / np.isfinite(logs).sum(axis=-1) / 2)
