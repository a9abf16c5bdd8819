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
_RIDGE = 0.1  # It shares an effect out between an animal and a place that go together.
_CIRCUMSTANCES = 7
_FEWEST_PAIRS = 6
_CLEAR_BY_CHANCE = 4  # Sorting animals that look alike by whatever differs makes them this clear, ...
_CLEAR = 5  # ... and from here on, looks count in full.
_MOST_EVIDENCE = 8  # Log odds, for one span.
_PIXELS = int(np.prod(THUMBNAIL))


def features_of(poses: np.ndarray, thumbnails: np.ndarray | None) -> np.ndarray:
    """Return the (N, F) features of (N, K, 2) `poses` with (N, 6, 12, 3) `thumbnails`, NaN where they are unknown.

    The first `_CIRCUMSTANCES` say where the animal is and how it faces. They serve only to be taken out of the rest.
    """
    points = poses[..., 0] + 1j * poses[..., 1]
    centres = np.nansum(points, axis=1) / np.maximum(np.isfinite(points).sum(axis=1), 1)
    headings = 100 * np.exp(1j * np.angle(np.nan_to_num(points - centres[:, None]) @ np.arange(points.shape[1])))
    x, y = centres.real, centres.imag
    circumstances = np.stack([x, y, x * x / 100, x * y / 100, y * y / 100, headings.real, headings.imag], axis=1)
    parts = [circumstances, np.log1p(abs(np.diff(points))) / _LEAST_SPREADS[1]]
    if thumbnails is not None:
        pixels = thumbnails.reshape(len(poses), _PIXELS)
        parts.append(np.where(pixels, pixels / _LEAST_SPREADS[0], np.nan))
    return np.hstack(parts)


class Looks:
    """The mean features of `count` groups of poses, which are added a block at a time.

    Attributes:
        counts: (G,) how many poses each group has.
    """

    def __init__(self, count: int) -> None:
        self.counts = np.zeros(count)
        nothing: np.ndarray = np.zeros(0)  # The first features say how many there are.
        self._sums = self._known = self._scatter = self._freedom = nothing

    def add_block(self, block: PoseTracks, groups: np.ndarray) -> None:
        """Add those poses of a `block` that are nearly whole to their (T, A) `groups`."""
        is_used = np.isfinite(block.keypoints[..., 0]).mean(axis=-1) >= _LEAST_SHARE
        is_used &= block.thumbnails is None or block.thumbnails[..., 0, 0, 0] > 0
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

    @property
    def circumstances(self) -> np.ndarray:
        """(G, C) each group's mean place and heading, in standard deviations from the mean of all."""
        places, weights = np.nan_to_num(self.means[:, :_CIRCUMSTANCES]), self.counts / max(self.counts.sum(), 1)
        places -= weights @ places
        return places / (np.sqrt(weights @ places**2) + 1)

    def whitened(self, features: np.ndarray) -> np.ndarray:
        """Return (N, F) `features` in units of their spread within a group, around the mean of all. NaN becomes 0.

        Light and perspective change an animal's looks as it moves. What its circumstances explain is taken out.
        """
        centre = self._sums.sum(axis=0, dtype=float) / np.maximum(self._known.sum(axis=0), 1)
        freedom = np.sqrt(np.maximum(self._freedom, 1))
        covariance = self._scatter / np.outer(freedom, freedom)
        covariance += np.diag(_SHRINKAGE * covariance.diagonal() * (np.arange(len(centre)) >= _CIRCUMSTANCES) + 1)
        apart = np.nan_to_num(features - centre) * (self._freedom > 0)
        return np.linalg.solve(np.linalg.cholesky(covariance), apart.T).T[:, _CIRCUMSTANCES:]


class Spans:
    """S spans, and the evidence that their looks give of who is who.

    Args:
        looks: Its groups are the spans.
        width: How many of the first features are used, or None for all.
        starts: (S,) each one's first frame, ...
        ends: ... and the frame after its last.
        count: The number of animals.
    """

    def __init__(self, looks: Looks, width: int | None, starts: np.ndarray, ends: np.ndarray, count: int) -> None:
        self._means, self._circumstances = looks.whitened(looks.means)[:, :width], looks.circumstances
        self._sizes, self._count = looks.counts, count
        by_start = np.argsort(starts, kind="stable")
        self._folds = np.empty(len(starts), int)
        passed = np.cumsum(self._sizes[by_start]) / (self._sizes.sum() + 1)
        self._folds[by_start] = _FOLDS * passed[np.searchsorted(starts[by_start], starts[by_start])]
        self._usual = np.sum(self._sizes**2) / max(self._sizes.sum(), 1)
        # Spans that overlap in time are of different animals, and share any change of the light.
        tested = by_start[3 * self._sizes[by_start] > self._usual]
        first, second = tested[:-1], tested[1:]
        self._pairs = np.stack([first, second])[:, starts[second] < ends[first]]

    def evidence(self, animals: np.ndarray, *, only: np.ndarray | None = None) -> tuple[np.ndarray, float]:
        """Learn that the spans are of these (S,) `animals`, and judge them.

        Args:
            animals: Each span's animal, by its number.
            only: (S,) the spans to learn from. With None, each sixth of the video is judged by the rest.

        Returns:
            The (S, A) log odds that each span is of each animal, if looks were clear, and their clarity: how far
            apart two spans at the same time lie in the direction that is expected, in standard deviations.
        """
        scores, (found, expected) = np.zeros((len(animals), self._count)), np.zeros((2, self._pairs.shape[1]))
        for is_judged in [self._folds == fold for fold in range(_FOLDS)] if only is None else [self._folds >= 0]:
            centres, means = self._fitted(animals, self._sizes * (~is_judged if only is None else only))
            scores[is_judged] = means[is_judged] @ centres.T - (centres**2).sum(axis=1) / 2
            first, second = self._pairs[:, is_own := is_judged[self._pairs[0]]]
            apart = centres[animals[first]] - centres[animals[second]]
            found[is_own] = np.vecdot(means[first] - means[second], apart)
            expected[is_own] = np.vecdot(apart, apart)
        if len(found) < _FEWEST_PAIRS or not expected.any():
            return np.zeros_like(scores), 0
        shares = found / np.maximum(expected, 1e-9)
        clarity = max(shares.mean(), 0) / max(shares.std(ddof=1), 1e-3)
        evidence = 2 * _CLEAR**2 * (scores - scores.max(axis=1, keepdims=True)) / expected.mean()
        evidence = np.maximum(evidence, -_MOST_EVIDENCE) * np.minimum(self._sizes / self._usual, 1)[:, None]
        return evidence, clarity

    def _fitted(self, animals: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each animal's (A, F) looks, and the spans' (S, F) without what their circumstances explain.

        Who an animal is and where it is compete to explain its looks, or else it would be known by its corner.
        """
        causes = np.hstack([np.eye(self._count)[animals] * self._count**0.5, self._circumstances])
        weighed = causes.T * weights / max(weights.sum(), 1)
        effects = np.linalg.solve(weighed @ causes + _RIDGE * np.eye(causes.shape[1]), weighed @ self._means)
        return effects[: self._count] * self._count**0.5, self._means - self._circumstances @ effects[self._count :]


def weight_of(clarity: float) -> float:
    """Return how much evidence of this `clarity` counts, from 0 to 1."""
    return float(np.interp(clarity, [_CLEAR_BY_CHANCE, _CLEAR], [0, 1]))


def distances_to(looks: Looks, features: np.ndarray) -> np.ndarray:
    """Return the (G, N) squared distances from each group of `looks` to (N, F) `features`."""
    own, theirs = np.split(looks.whitened(np.vstack([looks.means, features])), [len(looks.counts)])
    return ((own[:, None] - theirs) ** 2).sum(axis=-1)
