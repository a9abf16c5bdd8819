"""The segments of a body that keep their lengths in 3D."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import scipy

from posefeed.errors import some_of
from posefeed.tracks import PoseTracks

log = logging.getLogger(__name__)

Pairs = Sequence[tuple[str, str]]

_STEADY = 1.5  # A steady length varies by at most this many times what the points' noise explains, ...
_MOST_VARIATION = 0.15  # ... and by at most this share of itself.
_PLAINLY_OFF = 0.35  # Of its length, for a limb that the user has named.
_FEWEST_ROWS = 20
_GIVES_WAY, _ROWS_AROUND = 3, 5  # Times the noise, and rows.


@dataclass(frozen=True)
class Limbs:
    """L rigid segments.

    Attributes:
        ends: (L, 2) the numbers of their keypoints.
        lengths: (L,) in the calibration's unit.
        leeway: (L,) if the views clearly show a length that is off by more than this, it is not held there.
    """

    ends: np.ndarray
    lengths: np.ndarray
    leeway: np.ndarray

    @classmethod
    def fit(cls, tracks: PoseTracks, given: Pairs | None, world: np.ndarray, noise: np.ndarray) -> Self:
        """Measure the limbs on a sample.

        Args:
            tracks: They have the keypoints' names and the skeleton.
            given: The limbs, which give way only to a plainly different length. None takes those of the
                skeleton that are steady.
            world: (N, K, 3) points, NaN where they are unknown.
            noise: (K,) their standard deviations along one axis.
        """
        names = tracks.keypoint_names
        pairs = given if given is not None else tracks.skeleton
        ends = np.unique(
            np.sort(np.array([list(map(names.index, pair)) for pair in pairs], int).reshape(-1, 2)), axis=0
        )
        seen = pd.DataFrame(_lengths(world, ends))
        lengths, expected = seen.median().to_numpy(), np.linalg.norm(noise[ends], axis=1)
        spreads = 1.48 * (seen - lengths).abs().median().to_numpy()
        is_limb = lengths > 0
        if given is None:
            is_limb &= (seen.count() >= _FEWEST_ROWS) & (
                spreads <= np.minimum(_STEADY * expected, _MOST_VARIATION * lengths)
            )
            steady = [f"{names[a]} to {names[b]}" for a, b in ends[is_limb]]
            log.info(
                "Limbs that are held at a steady length: %s.", some_of(steady, 12) or "none, unless `limbs` names some"
            )
        elif unseen := [f"{names[a]} to {names[b]}" for a, b in ends[~is_limb]]:
            log.warning("These limbs were never seen whole, so their lengths are unknown: %s.", some_of(unseen))
        leeway = _GIVES_WAY * expected
        if given is not None:
            leeway = np.maximum(leeway, _PLAINLY_OFF * lengths)
            if loose := [f"{names[a]} to {names[b]}" for a, b in ends[spreads > leeway / 3]]:
                log.warning("These limbs vary much in length, and may not be rigid: %s.", some_of(loose))
        return cls(ends[is_limb], lengths[is_limb], leeway[is_limb])

    def hold(self, world: np.ndarray) -> np.ndarray:
        """Return (T, L) whether each limb is held, where the views agree on these (T, K, 3) `world` points."""
        is_off = np.abs(_lengths(world, self.ends) - self.lengths) > self.leeway
        is_off = scipy.ndimage.binary_opening(is_off, np.ones((2, 1)))  # One row alone is more likely noise.
        return ~scipy.ndimage.maximum_filter1d(is_off, 2 * _ROWS_AROUND + 1, axis=0)

    def groups(self, keypoints: int) -> list[np.ndarray]:
        """Return the numbers of the keypoints, of so many `keypoints`, in each group that limbs join."""
        graph = scipy.sparse.coo_array((self.lengths, tuple(self.ends.T)), (keypoints, keypoints))
        count, groups = scipy.sparse.csgraph.connected_components(graph, directed=False)
        return [np.flatnonzero(groups == group) for group in range(count)]


def _lengths(world: np.ndarray, ends: np.ndarray) -> np.ndarray:
    return np.linalg.norm(world[:, ends[:, 0]] - world[:, ends[:, 1]], axis=-1)
