"""Calibrated cameras over a floor, and what they see of the animal."""

import cv2
import numpy as np

from posefeed.demo.animal import KEYPOINTS
from posefeed.geometry.cameras import Camera

_SIZE = (320, 256)  # width, height
_POSITIONS = {"top": (0.0, -7.0, 40.0), "left": (-24.0, -12.0, 30.0), "right": (22.0, 16.0, 30.0)}
_SUBPIXEL_BITS = 4

_FUR, _HEAD, _SKIN, _DARK, _PALE = (120, 92, 70), (150, 120, 95), (228, 150, 150), (35, 25, 25), (245, 235, 215)
_LEAF = (70, 110, 60)
# Each part of the body is a row of balls between two keypoints: from, to, the radius at each end, and its colour.
_PARTS = [
    ("neck", "hips", 1.25, 1.5, _FUR),
    ("neck", "nose", 1.15, 0.4, _HEAD),
    ("hips", "tail_tip", 0.4, 0.22, _SKIN),
    *((f"{side}_front_paw", "neck", 0.3, 0.5, _FUR) for side in ("left", "right")),
    *((f"{side}_hind_paw", "hips", 0.3, 0.7, _FUR) for side in ("left", "right")),
    *((name, name, 0.6, 0.6, _SKIN) for name in ("left_ear", "right_ear")),
    *((name, name, 0.48, 0.48, _PALE) for name in KEYPOINTS if name.endswith("paw")),
    ("nose", "nose", 0.45, 0.45, _DARK),
]

VIEWS = list(_POSITIONS)


def camera_for(view: str, arena: int = 1) -> Camera:
    """Return a camera that looks at the middle of the floor.

    Args:
        view: One of `VIEWS`.
        arena: Multiplies the camera's distance and its image's size, so that the animal keeps its size in pixels.
    """
    position, width, height = arena * np.array(_POSITIONS[view]), arena * _SIZE[0], arena * _SIZE[1]
    forward = -position / np.linalg.norm(position)
    right = np.cross(forward, [0, 0, 1])
    right /= np.linalg.norm(right)
    rotation = np.stack([right, np.cross(forward, right), forward])
    matrix = np.array([[360 * arena, 0, (width - 1) / 2], [0, 360 * arena, (height - 1) / 2], [0, 0, 1]])
    return Camera(
        view,
        (width, height),
        matrix,
        np.array([-0.08, 0, 0, 0, 0]),
        cv2.Rodrigues(rotation)[0].ravel(),
        -rotation @ position,
    )


def render_floor(camera: Camera) -> np.ndarray:
    """Return the empty, tiled floor as `camera` sees it, as (H, W, 3) uint8 RGB."""
    width, height = camera.size
    pixels = np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1).reshape(-1, 1, 2).astype(float)
    rotation = cv2.Rodrigues(camera.rotation)[0]
    rays = np.insert(cv2.undistortPoints(pixels, camera.matrix, camera.distortions)[:, 0], 2, 1, axis=1) @ rotation
    origin = -camera.translation @ rotation
    x, y, _ = (origin - rays * origin[2] / rays[:, 2:]).T
    shade = 0.9 + 0.06 * np.tanh(8 * np.sin(x * 0.6) * np.sin(y * 0.6)) + 0.04 * np.sin(x * 1.7 + 2 * np.sin(y * 1.3))
    return (shade[:, None] * (132, 156, 168)).reshape(height, width, 3).astype(np.uint8)


def render_animal(floor: np.ndarray, camera: Camera, pose: np.ndarray) -> np.ndarray:
    """Return a copy of the floor with the animal on it, painted from the farthest ball to the nearest.

    Args:
        floor: (H, W, 3) uint8 RGB, from `render_floor`.
        camera: The camera that the floor was rendered for.
        pose: (keypoints, 3) world points, in the order of `KEYPOINTS`.
    """
    balls, colours = [], []
    for first, last, first_radius, last_radius, colour in _PARTS:
        ends = [*pose[KEYPOINTS.index(first)], first_radius], [*pose[KEYPOINTS.index(last)], last_radius]
        count = 1 if first == last else 16
        balls += list(np.linspace(*ends, count))
        colours += [colour] * count
    centres, radii = np.hsplit(np.array(balls), [3])
    depths, scale = camera.depth(centres), 1 << _SUBPIXEL_BITS
    places = np.round(camera.project(centres) * scale).astype(int).tolist()
    sizes = np.round(radii[:, 0] * camera.matrix[0, 0] / depths * scale).astype(int).tolist()
    image = floor.copy()
    for ball in np.argsort(radii[:, 0] - depths):
        light = 0.85 + 0.07 * centres[ball, 2]
        cv2.circle(
            image,
            places[ball],
            sizes[ball],
            [value * light for value in colours[ball]],
            -1,
            cv2.LINE_AA,
            _SUBPIXEL_BITS,
        )
    return image


def render_animals(floor: np.ndarray, camera: Camera, poses: np.ndarray) -> np.ndarray:
    """Draw (animals, keypoints, 3) `poses` on a `floor` as the `camera` sees them, the farthest first."""
    for animal in np.argsort(-camera.depth(poses.mean(axis=1))):
        floor = render_animal(floor, camera, poses[animal])
    return floor


def add_occluders(image: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Paint leaves, each about as large as the animal's head, over an (H, W, 3) uint8 `image`, and return it."""
    for _ in range(count):
        centre, axes = random.integers(image.shape[1::-1]).tolist(), random.integers((18, 12), (34, 22)).tolist()
        colour = (np.array(_LEAF) + random.uniform(-25, 25, 3)).tolist()
        cv2.ellipse(image, centre, axes, random.uniform(0, 180), 0, 360, colour, -1, cv2.LINE_AA)
    return image
