"""Calibrated cameras, in OpenCV's and Anipose's model."""

from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

# OpenCV's own five steps leave a wide lens several pixels off towards the edges.
_UNTIL_CONVERGED = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 500, 1e-7


@dataclass(frozen=True)
class Camera:
    """A calibrated camera.

    Attributes:
        name: The name of its view.
        size: The width and height of its images in pixels.
        matrix: The (3, 3) intrinsic matrix, in pixels.
        distortions: The coefficients k1, k2, p1, p2 and k3, or k1 to k4 for a fisheye.
        rotation: The (3,) Rodrigues vector from the world's frame to the camera's, in radians.
        translation: The (3,) shift that follows the rotation, in world units.
        fisheye: Whether the lens follows OpenCV's fisheye model.
    """

    name: str
    size: tuple[int, int]
    matrix: np.ndarray
    distortions: np.ndarray
    rotation: np.ndarray
    translation: np.ndarray
    fisheye: bool = False

    def depth(self, points: np.ndarray) -> np.ndarray:
        """Return how far (..., 3) world `points` lie along the optical axis, as (...) in world units."""
        return points @ cv2.Rodrigues(self.rotation)[0][2] + self.translation[2]

    def project(self, points: np.ndarray) -> np.ndarray:
        """Return where (..., 3) world `points` appear in the image, as (..., 2) source pixels."""
        flat = np.ascontiguousarray(points, dtype=float).reshape(-1, 1, 3)
        project = cv2.fisheye.projectPoints if self.fisheye else cv2.projectPoints
        pixels, _ = project(flat, self.rotation, self.translation, self.matrix, self.distortions)
        return pixels.reshape(*points.shape[:-1], 2)

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        """Return the directions of (..., 2) source `pixels` without distortion, as x / z and y / z from the camera."""
        flat = np.ascontiguousarray(pixels, dtype=float).reshape(-1, 1, 2)
        if self.fisheye:
            return cv2.fisheye.undistortPoints(flat, self.matrix, self.distortions).reshape(pixels.shape)
        straight = cv2.undistortImagePoints(flat, self.matrix, self.distortions, None, _UNTIL_CONVERGED)
        return (straight.reshape(pixels.shape) - self.matrix[:2, 2]) / self.matrix.diagonal()[:2]

    def resized(self, size: tuple[int, int]) -> Self:
        """Return the camera whose whole picture has been scaled to this width and height."""
        x, y = np.divide(size, self.size)
        scaling = np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])
        return replace(self, size=size, matrix=scaling @ self.matrix)

    def cropped(self, corner: tuple[float, float], size: tuple[int, int]) -> Self:
        """Return the camera that keeps a part of its picture, with this top left `corner` and `size` in pixels."""
        shift = np.array([[1, 0, -corner[0]], [0, 1, -corner[1]], [0, 0, 1]])
        return replace(self, size=size, matrix=shift @ self.matrix)

    @property
    def extrinsics(self) -> np.ndarray:
        """The (3, 4) matrix that takes homogeneous world points to the camera's frame."""
        return np.c_[cv2.Rodrigues(self.rotation)[0], self.translation]
