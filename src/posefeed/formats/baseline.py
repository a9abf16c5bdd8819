"""What is usual for a model, by which its predictions of a new video can be judged without labels."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from posefeed.geometry.proportions import Proportions

NEW_SESSIONS = "sessions that were not trained on"  # Only an error on those says what to expect of a new video.
_SIDE, _GLIMPSES = 12, 6
_LEAST_CONTRAST = 2  # Grey levels.


@dataclass(frozen=True)
class Baseline:
    """A model's card holds it, and so does the record of each table that the model predicts.

    Attributes:
        proportions: Those of the labelled poses, in source pixels.
        hidden: (K,) the share of the labelled animals that lack each keypoint.
        error: The mean validation error in source pixels, or None if there were no validation frames.
        confidence: The mean confidence of the labelled points in those frames, or None.
    """

    proportions: Proportions
    hidden: list[float]
    error: float | None
    confidence: float | None


def glimpse(image: np.ndarray) -> str:
    """Return an (H, W, 3) uint8 `image` as 12 by 12 grey levels, in hexadecimal digits."""
    small = image[:: len(image) // (8 * _SIDE) + 1, :: image.shape[1] // (8 * _SIDE) + 1]
    return Image.fromarray(small).convert("L").resize((_SIDE, _SIDE), Image.Resampling.BOX).tobytes().hex()


def novelty(glimpses: Iterable[str], known: Iterable[str]) -> float:
    """Return how much further some `glimpses` are from the `known` ones than those are from each other, from 0 to 1.

    A distance is 1 less the correlation with the nearest, and the median one counts.
    """

    def standardised(texts: Iterable[str]) -> np.ndarray:
        levels = np.array([list(bytes.fromhex(text)) for text in texts], float)
        return (levels - levels.mean(axis=1, keepdims=True)) / levels.std(axis=1, keepdims=True).clip(_LEAST_CONTRAST)

    new, old = standardised(glimpses), standardised(known)
    to_known, within = (np.sort(((each[:, None] - old) ** 2).mean(axis=-1) / 2) for each in (new, old))
    return float(np.clip(np.median(to_known[:, 0]) - np.median(within[:, min(1, len(old) - 1)]), 0, 1))


class Glimpses:
    """Keeps a glimpse of a few of these `frames` as they pass, for each of so many `views`.

    Attributes:
        views: Each view's glimpses so far.
    """

    def __init__(self, frames: range, views: int) -> None:
        self._spacing, self._due = len(frames) * frames.step / _GLIMPSES, [0.0] * views
        self.views: list[list[str]] = [[] for _ in range(views)]

    def offer(self, view: int, frame: int, image: Callable[[], np.ndarray]) -> None:
        """If another glimpse is due, call `image` for the (H, W, 3) uint8 pixels of this `frame` of a `view`."""
        if frame >= self._due[view]:
            self._due[view] = frame + self._spacing
            self.views[view].append(glimpse(image()))
