"""Calibrated cameras, in OpenCV's and Anipose's model."""

from dataclasses import dataclass

import cv2
import numpy as np


@dataclass(frozen=True)
class Camera:
    name: str
    size: tuple[int, int]  # width, height
    matrix: np.ndarray  # 3, 3
    distortions: np.ndarray  # k1, k2, p1, p2, k3; or k1 to k4 for a fisheye
    rotation: np.ndarray  # Rodrigues vector, world to camera
    translation: np.ndarray
    fisheye: bool = False

    def depth(self, points: np.ndarray) -> np.ndarray:
        """How far (..., 3) world points lie along the optical axis."""
        return points @ cv2.Rodrigues(self.rotation)[0][2] + self.translation[2]

    def project(self, points: np.ndarray) -> np.ndarray:
        """(..., 3) world points as (..., 2) source pixels."""
        flat = np.ascontiguousarray(points, dtype=float).reshape(-1, 1, 3)
        project = cv2.fisheye.projectPoints if self.fisheye else cv2.projectPoints
        pixels, _ = project(flat, self.rotation, self.translation, self.matrix, self.distortions)
        return pixels.reshape(*points.shape[:-1], 2)

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        """(..., 2) source pixels without their distortion, as x / z and y / z in the camera's frame."""
        flat = np.ascontiguousarray(pixels, dtype=float).reshape(-1, 1, 2)
        undistort = cv2.fisheye.undistortPoints if self.fisheye else cv2.undistortPoints
        return undistort(flat, self.matrix, self.distortions).reshape(pixels.shape)

    @property
    def extrinsics(self) -> np.ndarray:
        """(3, 4), from world to camera."""
        return np.c_[cv2.Rodrigues(self.rotation)[0], self.translation]
