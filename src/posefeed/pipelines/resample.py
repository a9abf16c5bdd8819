"""Cropping and resizing, for labelled frames and video frames alike."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch.nn.functional import interpolate, pad

from posefeed.geometry.spaces import Size


def resample(image: np.ndarray, size: Size, region: Sequence[int] | None = None) -> np.ndarray:
    """Cut a region from an image and resize it with antialiasing. Return (height, width, 3) uint8.

    Args:
        image: (H, W, 3) uint8, or with a fourth channel, which is left out.
        size: The result's height and width.
        region: x, y, h, w in whole pixels of the image. What lies beyond the image is black. None is the whole image.
    """
    whole = region is None or tuple(region) == (0, 0, *image.shape[:2])
    pixels = _crop(image, *region) if region is not None and not whole else np.require(image, requirements=["C", "W"])
    # Torch resizes channels-last uint8 in fixed point, several times faster than OpenCV's or DALI's antialiasing.
    if pixels.shape[:2] != tuple(size):
        planes = torch.from_numpy(pixels)[None].permute(0, 3, 1, 2)
        pixels = interpolate(planes, size, mode="bilinear", antialias=True)[0].permute(1, 2, 0).numpy()
    return cv2.cvtColor(pixels, cv2.COLOR_RGBA2RGB) if pixels.shape[2] == 4 else pixels


def resample_on_device(image: torch.Tensor, size: Size, region: Sequence[int] | None = None) -> torch.Tensor:
    """Cut a `region` (x, y, h, w) from an (H, W, 3) uint8 `image`, and resize it to `size` on the image's device."""
    if image.is_cpu:
        return torch.from_numpy(resample(image.numpy(), size, region))
    return resample_in_float(image, size, region)


def resample_in_float(image: torch.Tensor, size: Size, region: Sequence[int] | None = None) -> torch.Tensor:
    """Cut and resize in floating point, because a GPU cannot resize uint8. The `region` must touch the image."""
    x, y, height, width = region or (0, 0, *image.shape[:2])
    cut = pad(image.permute(2, 0, 1), (-x, x + width - image.shape[1], -y, y + height - image.shape[0]))
    return interpolate(cut[None].float(), size, mode="bilinear", antialias=True)[0].round().byte().permute(1, 2, 0)


def _crop(image: np.ndarray, x: int, y: int, height: int, width: int) -> np.ndarray:
    crop = np.zeros((height, width, image.shape[2]), np.uint8)
    top, left = max(y, 0), max(x, 0)
    seen = image[top : max(y + height, 0), left : max(x + width, 0)]
    crop[top - y : top - y + seen.shape[0], left - x : left - x + seen.shape[1]] = seen
    return crop
