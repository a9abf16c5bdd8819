"""Points as heatmaps and back. A heatmap cell covers `stride` by `stride` pixels of the image."""

import torch
from torch import Tensor

from posefeed.geometry.spaces import Size


def heatmap_size(image_size: Size, stride: int) -> Size:
    return -(-image_size[0] // stride), -(-image_size[1] // stride)


def gaussian_heatmaps(points: Tensor, size: Size, *, stride: int, sigma: float) -> Tensor:
    """(..., K, h, w) maps that sum to 1 around (..., K, 2) points, and are 0 for missing ones. `sigma` is in cells."""
    cells = (points + 0.5) / stride - 0.5

    def profile(centres: Tensor, length: int) -> Tensor:
        distances = torch.arange(length, device=points.device) - centres[..., None]
        return (-0.5 * (distances / sigma) ** 2).softmax(-1).nan_to_num()

    return profile(cells[..., 1], size[0])[..., :, None] * profile(cells[..., 0], size[1])[..., None, :]


def decode_heatmaps(logits: Tensor, *, stride: int, radius: int = 2) -> tuple[Tensor, Tensor]:
    """Sub-pixel points (..., K, 2) and confidences (..., K) from (..., K, h, w) logits.

    The point is the centre of mass of the softmax within `radius` cells of its peak, so a second peak elsewhere
    cannot pull it away. The confidence is the probability inside that window.
    """
    height, width = logits.shape[-2:]
    probabilities = logits.float().flatten(-2).softmax(-1)
    peak = probabilities.argmax(-1, keepdim=True)
    steps = torch.arange(-radius, radius + 1, device=logits.device)
    x = peak % width + steps.repeat(len(steps))
    y = peak // width + steps.repeat_interleave(len(steps))
    on_map = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    weights = probabilities.gather(-1, (y * width + x) * on_map) * on_map
    mass = weights.sum(-1)
    cells = torch.stack([(weights * x).sum(-1), (weights * y).sum(-1)], dim=-1) / mass[..., None]
    return (cells + 0.5) * stride - 0.5, mass.clamp(max=1)


def cell_centres(length: int, stride: int, device: torch.device) -> Tensor:
    """The pixel coordinates of a heatmap's rows or columns."""
    return (torch.arange(length, device=device) + 0.5) * stride - 0.5


def mean_positions(logits: Tensor, *, stride: int) -> Tensor:
    """(..., K, 2): the centre of mass of each whole heatmap."""
    probabilities = logits.float().flatten(-2).softmax(-1).view(logits.shape)
    x, y = (
        (probabilities.sum(across) * cell_centres(logits.shape[along], stride, logits.device)).sum(-1)
        for across, along in ((-2, -1), (-1, -2))
    )
    return torch.stack([x, y], dim=-1)
