"""Points as heatmaps and back. A heatmap cell covers `stride` by `stride` pixels of the image."""

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from posefeed.geometry.spaces import Size


def heatmap_size(image_size: Size, stride: int) -> Size:
    """Return the height and width in cells of a heatmap that covers `image_size`, with `stride` pixels to a cell."""
    return -(-image_size[0] // stride), -(-image_size[1] // stride)


def gaussian_heatmaps(points: Tensor, size: Size, *, stride: int, sigma: float) -> Tensor:
    """Return (..., K, h, w) heatmaps that each sum to 1, or are all 0 for a missing point.

    Args:
        points: (..., K, 2) as x, y in the image's pixels, with NaN for missing points.
        size: The heatmaps' height and width in cells.
        stride: The width of a cell in pixels.
        sigma: The Gaussian's standard deviation in cells.
    """
    cells = (points + 0.5) / stride - 0.5

    def profile(centres: Tensor, length: int) -> Tensor:
        distances = torch.arange(length, device=points.device) - centres[..., None]
        return (-0.5 * (distances / sigma) ** 2).softmax(-1).nan_to_num()

    return profile(cells[..., 1], size[0])[..., :, None] * profile(cells[..., 0], size[1])[..., None, :]


def decode_heatmaps(logits: Tensor, *, stride: int, radius: int = 2) -> tuple[Tensor, Tensor]:
    """Return sub-pixel points (..., K, 2) in the image's pixels, and their confidences (..., K) from 0 to 1.

    A point is the centre of mass of the softmax in a window around its peak, so a second peak elsewhere cannot pull it
    away. The confidence is the probability inside that window.

    Args:
        logits: (..., K, h, w) heatmaps before the softmax.
        stride: The width of a cell in pixels.
        radius: How many cells the window reaches to each side of the peak.
    """
    probabilities = logits.float().flatten(-2).softmax(-1)
    return _around(_highest_cell(probabilities.view(logits.shape)), probabilities, logits.shape[-2:], stride, radius)


def _highest_cell(maps: Tensor) -> Tensor:
    """Return the (..., 1) flat `argmax` of (..., h, w) `maps`. Compiled, searching one row is ten times faster."""
    row = maps.amax(-1).argmax(-1, keepdim=True)
    cells = maps.gather(-2, row[..., None].expand(*row.shape, maps.shape[-1]))
    return row * maps.shape[-1] + cells.argmax(-1)


def highest_peaks(logits: Tensor, count: int, *, stride: int, radius: int = 2) -> Tensor:
    """Return (B, K, count, 3) x, y and confidence, as `decode_heatmaps` finds them, for each heatmap's highest peaks.

    Where a heatmap has fewer peaks, the rest have no confidence.

    Args:
        logits: (B, K, h, w) heatmaps before the softmax.
        count: How many peaks, from the highest down.
        stride: The width of a cell in pixels.
        radius: A peak is the highest cell within this many cells to each side.
    """
    logits = logits.float()
    highest = max_pool2d(logits, 2 * radius + 1, stride=1, padding=radius)
    probabilities = logits.flatten(-2).softmax(-1)
    is_peak, (height, width) = logits >= highest, logits.shape[-2:]
    cells = torch.arange(height * width, dtype=torch.float32, device=logits.device).view(height, width)
    # A block of this size has at most one peak, and ranking the blocks is much faster than ranking every cell.
    block = radius + 1 if height * width >= count * (radius + 1) ** 2 else 1
    heights, places = (
        max_pool2d(each * is_peak, block, ceil_mode=True).flatten(-2) for each in (probabilities.view_as(logits), cells)
    )
    heights, ranked = heights.topk(count)
    peaks = places.gather(-1, ranked).long()
    points, mass = _around(peaks[..., None], probabilities, logits.shape[-2:], stride, radius)
    return torch.cat([points, mass[..., None]], dim=-1).where(heights[..., None] > 0, 0)


def _around(peak: Tensor, probabilities: Tensor, size: torch.Size, stride: int, radius: int) -> tuple[Tensor, Tensor]:
    """Return the centre and the mass of the window around each `peak`, which is an index into the flat heatmap."""
    height, width = size
    steps = torch.arange(-radius, radius + 1, device=peak.device)
    x = peak % width + steps.repeat(len(steps))
    y = peak // width + steps.repeat_interleave(len(steps))
    on_map = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    indices = ((y * width + x) * on_map).flatten(probabilities.ndim - 1)
    weights = probabilities.gather(-1, indices).view_as(on_map) * on_map
    mass = weights.sum(-1)
    cells = torch.stack([(weights * x).sum(-1), (weights * y).sum(-1)], dim=-1) / mass[..., None]
    return (cells + 0.5) * stride - 0.5, mass.clamp(max=1)


def cell_centres(length: int, stride: int, device: torch.device) -> Tensor:
    """Return the pixel coordinates of `length` rows or columns that are `stride` pixels wide, on `device`."""
    return (torch.arange(length, device=device) + 0.5) * stride - 0.5


def mean_positions(logits: Tensor, *, stride: int) -> Tensor:
    """Return the centre of mass of each whole heatmap, as (..., K, 2) in the image's pixels.

    Args:
        logits: (..., K, h, w) heatmaps before the softmax.
        stride: The width of a cell in pixels.
    """
    probabilities = logits.float().flatten(-2).softmax(-1).view(logits.shape)
    x, y = (
        (probabilities.sum(across) * cell_centres(logits.shape[along], stride, logits.device)).sum(-1)
        for across, along in ((-2, -1), (-1, -2))
    )
    return torch.stack([x, y], dim=-1)
