"""How far apart an animal's keypoints can lie."""

import warnings

import numpy as np

_MOST_POSES = 1000
_MISTAKES = 0.01  # This share of the distances at each end may come from wrong labels.


def spans_of(poses: np.ndarray) -> list[list[list[float]]] | None:
    """Return (2, K, K) the least and the greatest distance between each two keypoints in (N, K, 2) `poses`.

    Two that are never labelled together get the widest range. If that holds for all, None is returned.
    """
    poses = poses[:: len(poses) // _MOST_POSES + 1]
    distances = np.linalg.norm(poses[:, :, None] - poses[:, None], axis=-1)
    if not (distances > 0).any():
        return None
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # NumPy warns of such pairs.
        least, most = np.nanquantile(distances, [_MISTAKES, 1 - _MISTAKES], axis=0)
    return np.stack([np.nan_to_num(least), np.nan_to_num(most, nan=np.nanmax(most))]).round(1).tolist()
