"""Merging the points that the members of an ensemble offer for one keypoint."""

import numpy as np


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
