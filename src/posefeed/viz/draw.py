"""Drawing keypoints on images."""

import colorsys
from collections.abc import Sequence

import cv2
import numpy as np

_SUBPIXEL_BITS = 4


def keypoint_colours(count: int) -> list[tuple[int, ...]]:
    """Return `count` bright RGB colours. Neighbours in the list are far apart in hue."""
    return [tuple(round(255 * value) for value in colorsys.hsv_to_rgb(k * 0.382 % 1, 0.8, 1)) for k in range(count)]


def web_colours(count: int) -> list[str]:
    """Return the `count` colours of `keypoint_colours` as text, such as #ff3333."""
    return [f"#{bytes(colour).hex()}" for colour in keypoint_colours(count)]


def draw_pose(
    image: np.ndarray,
    points: np.ndarray,
    names: Sequence[str],
    skeleton: Sequence[tuple[str, str]] = (),
    colour: tuple[int, ...] | None = None,
) -> np.ndarray:
    """Return a copy of an image with one pose drawn on it.

    Args:
        image: (H, W, 3) uint8 RGB.
        points: (K, 2) x and y in its pixels. Those that are NaN are left out.
        names: The K keypoints.
        skeleton: Pairs of names that are joined by a line.
        colour: One RGB colour for the whole pose. None gives each keypoint its own.
    """
    canvas = np.array(image, order="C")
    scale = 1 << _SUBPIXEL_BITS
    radius = max(2, max(image.shape[:2]) / 130)
    places = {
        name: (round(x * scale), round(y * scale))
        for name, (x, y) in zip(names, points.clip(-1e5, 1e5).tolist(), strict=True)
        if x == x
    }
    for a, b in skeleton:
        if a in places and b in places:
            cv2.line(
                canvas,
                places[a],
                places[b],
                colour or (255, 255, 255),
                max(1, round(radius / 3)),
                cv2.LINE_AA,
                _SUBPIXEL_BITS,
            )
    for name, own in zip(names, keypoint_colours(len(names)), strict=True):
        if name in places:
            cv2.circle(canvas, places[name], round((radius + 0.7) * scale), (0, 0, 0), -1, cv2.LINE_AA, _SUBPIXEL_BITS)
            cv2.circle(canvas, places[name], round(radius * scale), colour or own, -1, cv2.LINE_AA, _SUBPIXEL_BITS)
    return canvas


def draw_name(image: np.ndarray, name: str, points: np.ndarray, colour: tuple[int, ...]) -> None:
    """Write an animal's `name` in its RGB `colour` above its (K, 2) `points`, on the (H, W, 3) `image` itself."""
    size = max(0.35, max(image.shape[:2]) / 1200)
    place = np.clip([np.nanmean(points[:, 0]) - 9 * size * len(name), np.nanmin(points[:, 1]) - 16 * size], 0, 1e5)
    _write(image, name, place, size, colour)


def draw_frame_number(image: np.ndarray, number: int) -> None:
    """Write a frame's `number` into the bottom left corner of the (H, W, 3) `image` itself."""
    size = max(0.3, min(image.shape[:2]) / 1000)
    _write(image, str(number), np.array([8 * size, len(image) - 10 * size]), size, (255, 255, 255))


def _write(image: np.ndarray, text: str, place: np.ndarray, size: float, colour: tuple[int, ...]) -> None:
    for ink, shadow in (((0, 0, 0), 1), (colour, 0)):
        origin, thickness = (place.astype(int) + shadow).tolist(), max(1, round(2.5 * size))
        cv2.putText(image, text, origin, cv2.FONT_HERSHEY_SIMPLEX, size, ink, thickness, cv2.LINE_AA)
