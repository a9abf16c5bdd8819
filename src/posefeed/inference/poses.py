"""What a predictor takes and gives on the host: images, and their poses in source pixels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from torch import Tensor

from posefeed.errors import InputError
from posefeed.geometry.spaces import Size, to_source
from posefeed.models.protocols import Prediction


@dataclass(frozen=True)
class Poses:
    """One animal's predictions in N images, as `Predictor` returns them.

    Attributes:
        keypoints: (N, K, 2) x and y in source pixels, NaN for a frame with a blank box.
        confidence: (N, K), from 0 to 1.
        candidates: (N, K, C, 4) as in `PoseTracks`, for the frames of a video.
    """

    keypoints: np.ndarray
    confidence: np.ndarray
    candidates: np.ndarray | None = None

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(
            self.keypoints[rows], self.confidence[rows], None if self.candidates is None else self.candidates[rows]
        )

    def table(self) -> np.ndarray:
        """Return (N, K, 3) values: x, y and likelihood, as prediction files hold them."""
        return np.concatenate([self.keypoints, self.confidence[..., None]], axis=-1)

    def view(self, number: int) -> Self:
        """Return the view `number` of poses whose shape is (N, V, K, 2)."""
        return self[:, number]

    @classmethod
    def of(cls, prediction: Prediction, regions: Tensor, size: Size) -> Self:
        """Map a model's output to source pixels.

        Args:
            prediction: For frames that were not augmented.
            regions: (..., 4) x, y, h and w of the source region that each frame shows. The poses get its leading shape.
            size: The frames' height and width.
        """
        shape = regions.shape[:-1] or (-1,)
        keypoints, confidence = (
            each.float().unflatten(0, shape).numpy(force=True) for each in (prediction.keypoints, prediction.confidence)
        )
        points = to_source(keypoints, regions.numpy(force=True), size)
        return cls(points, np.where(np.isnan(points[..., 0]), np.nan, confidence))

    @classmethod
    def of_candidates(cls, candidates: Tensor, regions: Tensor, size: Size) -> Self:
        """Map a model's (B, K, C, 4) `candidates` to source pixels, and keep them. The rest is as in `of`."""
        values = candidates.unflatten(0, regions.shape[:-1]).numpy(force=True).copy()
        shown = regions.numpy(force=True)[..., None, :]
        values[..., :2] = to_source(values[..., :2], shown, size)
        values[..., 3] *= np.sqrt(shown[..., 2:].prod(axis=-1, keepdims=True) / np.prod(size))
        values[np.isnan(values[..., 0])] = np.nan
        return cls(values[..., 0, :2], values[..., 0, 2], values)

    @classmethod
    def concatenate(cls, parts: Iterable[Self]) -> Self:
        """Join the points of the `parts` along their first axis."""
        keypoints, confidence = zip(*((part.keypoints, part.confidence) for part in parts), strict=True)
        return cls(np.concatenate(keypoints), np.concatenate(confidence))


def as_rgb_images(images: np.ndarray | Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return uint8 `images`, RGB or grey, each as (height, width, 3). Raise `InputError` for anything else."""
    if isinstance(images, np.ndarray) and images.ndim == 3 and images.shape[-1] == 3:
        raise InputError(f"{images.shape} is one image's shape, but images must be uint8 (N, height, width, 3).")
    images = [_as_rgb(np.asarray(image)) for image in images]
    for image in images or [np.empty(0)]:
        if image.dtype != np.uint8 or image.ndim != 3 or image.shape[-1] != 3 or not image.size:
            raise InputError(
                f"An image is {image.dtype} {image.shape}, but images must be uint8 (N, height, width, 3) or grey."
            )
    return images


def _as_rgb(image: np.ndarray) -> np.ndarray:
    return np.dstack([image] * 3) if image.ndim == 2 or image.shape[2:] == (1,) else image
