"""The DALI graph's twin in plain torch, for machines without DALI and as the reference that DALI is held to."""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d, grid_sample, pad

from posefeed.geometry.spaces import apply_affine, invert_affine, to_corner_origin
from posefeed.pipelines.augment import BLUR_WINDOW, CONTRAST_CENTRE, MEAN, NOISE_UNIT, STD, Draws


class PortableGraph:
    """A `Graph` in plain torch, which runs on `device` and leaves its output there."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def __call__(self, frames: Tensor, draws: Draws) -> Tensor:
        """Turn (N, H, W, 3) uint8 `frames` into normalised (N, 3, H, W) float32 ones, augmented as `draws` says."""
        if not draws and self._device.type == "cpu":
            return _normalise_on_host(frames.cpu().numpy())
        drawn = {name: torch.from_numpy(values).to(self._device) for name, values in draws.items()}

        def factor(name: str) -> Tensor:
            return drawn[name][:, None, None, None]

        images = frames.to(self._device).permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
        if "affine" in draws:
            images = warp(images, draws["affine"])
        if "gamma" in draws:
            images = (255 * (images / 255) ** factor("gamma") * drawn["colour"].permute(0, 3, 1, 2)).clamp_(0, 255)
        if "brightness" in draws:
            images = factor("brightness") * (CONTRAST_CENTRE + factor("contrast") * (images - CONTRAST_CENTRE))
            images = images.clamp_(0, 255)
        if "blur" in draws:
            images = _blur(images, drawn["blur"])
        if "patch_corner" in draws:
            images = _blank(images, drawn["patch_corner"], drawn["patch_size"])
        if "noise" in draws:
            deviation = (images * factor("shot") + factor("read_noise")).sqrt()
            images = (images + drawn["noise"].permute(0, 3, 1, 2) * deviation / NOISE_UNIT).clamp_(0, 255)
        return normalise(images)


def normalise(images: Tensor) -> Tensor:
    """Apply ImageNet's normalisation in place to `images`, which are (..., 3, H, W) floats from 0 to 255."""
    return images.sub_(images.new_tensor(MEAN)[:, None, None]).div_(images.new_tensor(STD)[:, None, None])


def to_images(frames: Tensor) -> np.ndarray:
    """Turn normalised (..., 3, H, W) `frames` back into (..., H, W, 3) uint8 images on the host."""
    pixels = frames.movedim(-3, -1).float().cpu().numpy() * STD + MEAN
    return np.ascontiguousarray(pixels.round().clip(0, 255).astype(np.uint8))


def _normalise_on_host(frames: np.ndarray) -> Tensor:
    """Turn (N, H, W, 3) uint8 `frames` into normalised (N, 3, H, W) floats in a third of the time that torch takes."""
    images = np.empty((len(frames), 3, *frames.shape[1:3]), np.float32)
    for frame, image in zip(frames, images, strict=True):
        for plane, target, mean, std in zip(cv2.split(frame), image, MEAN, STD, strict=True):
            cv2.addWeighted(plane, 1 / std, plane, 0, -mean / std, target, cv2.CV_32F)
    return torch.from_numpy(images)


def warp(images: Tensor, affines: np.ndarray) -> Tensor:
    """Move the pixels of (N, C, H, W) float `images` by (N, 2, 3) `affines`. What that uncovers is 0."""
    count, _, height, width = images.shape
    x, y = (torch.arange(length, device=images.device) + 0.5 for length in (width, height))
    targets = torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=-1).reshape(-1, 2)
    sources = apply_affine(images.new_tensor(invert_affine(to_corner_origin(affines))), targets)
    grid = sources * images.new_tensor([2 / width, 2 / height]) - 1
    return grid_sample(images, grid.reshape(count, height, width, 2), align_corners=False)


def _blur(images: Tensor, sigmas: Tensor) -> Tensor:
    radius = BLUR_WINDOW // 2
    taps = torch.arange(-radius, radius + 1, device=images.device)
    kernels = (-0.5 * (taps / sigmas[:, None]) ** 2).softmax(-1).repeat_interleave(3, dim=0)
    planes = pad(images, [radius] * 4, mode="reflect").flatten(0, 1)
    planes = conv2d(planes, kernels[:, None, :, None], groups=len(kernels))
    return conv2d(planes, kernels[:, None, None, :], groups=len(kernels)).reshape(images.shape)


def _blank(images: Tensor, corners: Tensor, sizes: Tensor) -> Tensor:
    def covered(axis: int) -> Tensor:
        offsets = torch.arange(images.shape[2 + axis], device=images.device) - corners[:, axis::2, None]
        return ((offsets >= 0) & (offsets < sizes[:, axis::2, None])).float()

    return images * (covered(0).mT @ covered(1) == 0)[:, None]
