"""Calibrated cameras, in OpenCV's and Anipose's model."""

from dataclasses import dataclass

import cv2
import numpy as np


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
        undistort = cv2.fisheye.undistortPoints if self.fisheye else cv2.undistortPoints
        return undistort(flat, self.matrix, self.distortions).reshape(pixels.shape)

    @property
    def extrinsics(self) -> np.ndarray:
        """The (3, 4) matrix that takes homogeneous world points to the camera's frame."""
        return np.c_[cv2.Rodrigues(self.rotation)[0], self.translation]
