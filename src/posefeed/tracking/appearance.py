"""What each animal looks like, learnt from the tracks themselves, and how far that can be trusted.

A pose's *features* are its thumbnail and the lengths between its keypoints. A *span* is a short time in which a track
surely follows one animal. The classifier is linear, so it needs only each span's mean features.
"""


import numpy as np

from posefeed.tracks import THUMBNAIL, PoseTracks

_LEAST_SHARE = 0.7  # Of its keypoints, for a pose to be looked at.
_LEAST_SPREADS = 2.0, 0.01  # Of a grey level, and of the logarithm of a length.
_SHRINKAGE = 0.5
_FOLDS = 6
_DOUBT = 1.5  # Standard errors that are taken off the measured gain.
_MOST_EVIDENCE = 8  # Log odds, for one span.
_PIXELS = int(np.prod(THUMBNAIL))


def features_of(poses: np.ndarray, thumbnails: np.ndarray | None) -> np.ndarray:
    """Return the (N, F) features of (N, K, 2) `poses` with (N, 6, 12, 3) `thumbnails`, NaN where they are unknown."""
    lengths = np.log1p(np.hypot(*np.diff(poses, axis=1).T).T) / _LEAST_SPREADS[1]
    if thumbnails is None:
        return lengths
    pixels = thumbnails.reshape(len(poses), _PIXELS)
    return np.hstack([lengths, np.where(pixels, pixels / _LEAST_SPREADS[0], np.nan)])


class Looks:
    """The mean features of `count` groups of poses, which are added a block at a time.

    Attributes:
        counts: (G,) how many poses each group has.
    """

    def __init__(self, count: int) -> None:
        self.counts = np.zeros(count)
        self._sums = self._known = self._scatter = self._freedom = np.zeros(0)

    def add_block(self, block: PoseTracks, groups: np.ndarray) -> None:
        """Add those poses of a `block` that are nearly whole to their (T, A) `groups`."""
        is_used = np.isfinite(block.keypoints[..., 0]).mean(axis=-1) >= _LEAST_SHARE
        thumbnails = None if block.thumbnails is None else block.thumbnails[is_used]
        self.add(features_of(block.keypoints[is_used], thumbnails), groups[is_used])

    def add(self, features: np.ndarray, groups: np.ndarray) -> None:
        """Add (N, F) `features` to their (N,) `groups`."""
        width = features.shape[1]
        if not len(self._sums):
            self._sums, self._known = np.zeros((2, len(self.counts), width), np.float32)
            self._scatter, self._freedom = np.zeros((width, width)), np.zeros(width)
        if not len(groups):
            return
        order = np.argsort(groups, kind="stable")
        own, firsts, counts = np.unique(groups[order], return_index=True, return_counts=True)
        is_known = np.isfinite(features := features[order])
        features = np.where(is_known, features, 0)
        sums, known = (np.add.reduceat(each, firsts, dtype=float) for each in (features, is_known))
        residuals = (features - np.repeat(sums / np.maximum(known, 1), counts, axis=0)) * is_known
        self._scatter += residuals.T @ residuals
        self._freedom += np.maximum(known - 1, 0).sum(axis=0)
        self._sums[own] += sums
        self._known[own] += known
        self.counts[own] += counts

    @property
    def means(self) -> np.ndarray:
        """(G, F), NaN for a feature that a group never showed."""
        return np.where(self._known > 0, self._sums / np.maximum(self._known, 1), np.nan)

    def whitened(self, features: np.ndarray) -> np.ndarray:
        """Return (N, F) `features` in units of their spread within a group, around the mean of all. NaN becomes 0."""
        centre = self._sums.sum(axis=0, dtype=float) / np.maximum(self._known.sum(axis=0), 1)
        freedom = np.sqrt(np.maximum(self._freedom, 1))
        covariance = self._scatter / np.outer(freedom, freedom)
        covariance += np.diag(_SHRINKAGE * covariance.diagonal() + 1)
        apart = np.nan_to_num(features - centre) * (self._freedom > 0)
        return np.linalg.solve(np.linalg.cholesky(covariance), apart.T).T


class Spans:
    """The looks of S spans, each in three thirds, and the evidence that they give of who is who.

    Args:
        looks: Its groups are the thirds of each span in turn.
        starts: (S,) each span's first frame, ...
        ends: ... and the frame after its last.
        animals: How many there are.
    """

    def __init__(self, looks: Looks, starts: np.ndarray, ends: np.ndarray, animals: int) -> None:
        self._counts, self._animals = looks.counts.reshape(-1, 3), animals
        self._thirds = looks.whitened(looks.means).reshape(len(starts), 3, -1)
        self._sizes = self._counts.sum(axis=1)
        self._means = np.einsum("st,stf->sf", self._counts, self._thirds) / np.maximum(self._sizes, 1)[:, None]
        by_start = np.argsort(starts, kind="stable")
        self._folds = np.empty(len(starts), int)
        passed = np.cumsum(self._sizes[by_start]) / (self._sizes.sum() + 1)
        self._folds[by_start] = _FOLDS * passed[np.searchsorted(starts[by_start], starts[by_start])]
        # Spans that overlap in time are of different animals, and share any change of the light.
        tested = by_start[self._counts[by_start, ::2].all(axis=1)]
        first, second = tested[:-1], tested[1:]
        overlap = np.minimum(ends[first], ends[second]) - starts[second]
        are_together = 2 * overlap > np.maximum(ends[first], ends[second]) - starts[first]
        self._pairs = first[are_together], second[are_together]

    def evidence(self, animals: np.ndarray, *, held_out: bool) -> np.ndarray:
        """Return the (S, A) log odds that each span is of each animal, after learning that they are of (S,) `animals`.

        With `held_out`, each sixth of the video is judged by what was learnt from the rest.
        """
        scores = np.zeros((*self._counts.shape, self._animals))
        for is_judged in [self._folds == fold for fold in range(_FOLDS)] if held_out else [self._folds >= 0]:
            weights = np.eye(self._animals)[animals] * (self._sizes * ~(is_judged & held_out))[:, None]
            centres = weights.T @ self._means / np.maximum(weights.sum(axis=0), 1)[:, None]
            scores[is_judged] = self._thirds[is_judged] @ centres.T - (centres**2).sum(axis=1) / 2
        of_spans = np.einsum("st,sta->sa", self._counts, scores) / np.maximum(self._sizes, 1)[:, None]
        evidence = self._trust(scores, animals) * (of_spans - of_spans.max(axis=1, keepdims=True))
        usual = np.sum(self._sizes**2) / max(self._sizes.sum(), 1)
        return np.maximum(evidence, -_MOST_EVIDENCE) * np.minimum(self._sizes / max(usual, 1), 1)[:, None]

    def _trust(self, scores: np.ndarray, animals: np.ndarray) -> float:
        """Return the factor that turns (S, 3, A) `scores` into log odds, or 0 if they tell nothing.

        If looks tell two animals apart, the first and the last third of their spans agree on which is which. That
        holds whether or not `animals` is right for them, so a wrong guess cannot pass for knowledge.
        """
        first, second = self._pairs
        early, late = (
            np.take_along_axis(apart := scores[first, third] - scores[second, third], animals[first, None], 1)[:, 0]
            - np.take_along_axis(apart, animals[second, None], 1)[:, 0]
            for third in (0, 2)
        )
        weights = np.minimum(self._counts[first, ::2], self._counts[second, ::2]).min(axis=1)
        agreement = weights * early * late
        if (signal := agreement.sum() - _DOUBT * np.linalg.norm(agreement)) <= 0:
            return 0
        noise = weights @ (early - late) ** 2 / 2
        return float(2 * np.sqrt(signal * weights.sum()) / max(noise, 1e-6 * signal))


def distances_to(looks: Looks, features: np.ndarray) -> np.ndarray:
    """Return the (G, N) squared distances from each group of `looks` to (N, F) `features`."""
    own, theirs = np.split(looks.whitened(np.vstack([looks.means, features])), [len(looks.counts)])
    return ((own[:, None] - theirs) ** 2).sum(axis=-1)
