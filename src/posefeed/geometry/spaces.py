"""Mapping points between the three coordinate spaces. In each, pixel centres lie on integers.

    source pixels  --region-->  model pixels  --affine-->  augmented pixels

Points are (..., K, 2) as x, y. A region is (..., 4) as x, y, h, w: the h by w source pixels whose first is (x, y).
A size is (height, width). An affine is (..., 2, 3).
"""

from typing import TYPE_CHECKING, TypeVar

import numpy as np

if TYPE_CHECKING:
    import torch

Array = TypeVar("Array", np.ndarray, "torch.Tensor")
Size = tuple[int, int]


def to_model(points: Array, regions: Array, size: Size) -> Array:
    """Return where (..., K, 2) source `points` land once their (..., 4) `regions` are resized to `size`."""
    return (points - regions[..., None, :2] + 0.5) / _pixel_size(regions, size) - 0.5


def to_source(points: Array, regions: Array, size: Size) -> Array:
    """Return the source pixels of (..., K, 2) model `points`, whose (..., 4) `regions` were resized to `size`."""
    return (points + 0.5) * _pixel_size(regions, size) - 0.5 + regions[..., None, :2]


def _pixel_size(regions: Array, size: Size) -> Array:
    """The width and height of one model pixel in source pixels, (..., 1, 2)."""
    pixel = regions[..., None, 2:] * 1.0  # Swapping by a list of indices would make the host wait for a GPU.
    pixel[..., 0], pixel[..., 1] = regions[..., None, 3] / size[1], regions[..., None, 2] / size[0]
    return pixel


def inside(points: Array, size: Size) -> Array:
    """Return a (..., K) mask of the (..., K, 2) `points` that lie on an image of this `size`. Missing points do not."""
    x, y = points[..., 0], points[..., 1]
    return (x >= -0.5) & (x <= size[1] - 0.5) & (y >= -0.5) & (y <= size[0] - 0.5)


def apply_affine(affines: Array, points: Array) -> Array:
    """Return the (..., K, 2) `points` mapped by (..., 2, 3) `affines`."""
    return points @ affines[..., :2].swapaxes(-2, -1) + affines[..., None, :, 2]


def invert_affine(affines: np.ndarray) -> np.ndarray:
    """Return the inverses of (..., 2, 3) `affines`, in the same shape."""
    linear = np.linalg.inv(affines[..., :2])
    return np.concatenate([linear, -linear @ affines[..., 2:]], axis=-1)


def invert_2x2(matrices: "torch.Tensor") -> "torch.Tensor":
    """Invert (..., 2, 2) `matrices`. `Tensor.inverse` would make the host wait for a GPU, and ONNX does not have it."""
    import torch

    a, b, c, d = matrices.flatten(-2).unbind(-1)
    return (torch.stack([d, -b, -c, a], dim=-1) / (a * d - b * c)[..., None]).reshape(matrices.shape)


def region_affines(regions: np.ndarray, size: Size) -> np.ndarray:
    """Return `to_source` as (..., 2, 3) affines, for (..., 4) `regions` that were resized to `size`."""
    corner = to_source(np.zeros((1, 2), regions.dtype), regions, size).swapaxes(-2, -1)
    return np.concatenate([_pixel_size(regions, size) * np.eye(2, dtype=regions.dtype), corner], axis=-1)


def source_affines(regions: "torch.Tensor", affines: "torch.Tensor", size: Size) -> "torch.Tensor":
    """Return the (..., 2, 3) affines from augmented pixels all the way back to source pixels.

    Args:
        regions: (..., 4), the parts of the source frames that were resized.
        affines: (..., 2, 3), from model pixels to augmented pixels.
        size: The height and width of the model's input.
    """
    linear = _pixel_size(regions, size).swapaxes(-2, -1) * invert_2x2(affines[..., :2])
    corner = to_source(regions.new_zeros(1, 2), regions, size).swapaxes(-2, -1)
    combined = linear.new_empty((*linear.shape[:-1], 3))
    combined[..., :2], combined[..., 2:] = linear, corner - linear @ affines[..., 2:]
    return combined


def affine_about_centre(size: Size, radians: np.ndarray, scales: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Return (N, 2, 3) affines that scale and rotate about an image's centre, and then shift.

    Args:
        size: The image's height and width in pixels.
        radians: (N,) angles. A positive one turns the x axis towards the y axis.
        scales: (N, 2) factors along x and y.
        shifts: (N, 2) as x, y in pixels.
    """
    cos, sin = np.cos(radians), np.sin(radians)
    linear = np.stack([cos, -sin, sin, cos], axis=-1).reshape(-1, 2, 2) * scales[:, None, :]
    centre = (np.array(size[::-1]) - 1) / 2
    return np.concatenate([linear, (centre + shifts - linear @ centre)[..., None]], axis=-1)


def to_corner_origin(affines: np.ndarray) -> np.ndarray:
    """Convert (..., 2, 3) `affines` for libraries that put pixel centres on half-integers, as DALI and torch do."""
    shifted = affines.copy()
    shifted[..., 2] += 0.5 - 0.5 * affines[..., :2].sum(axis=-1)
    return shifted
