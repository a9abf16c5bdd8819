"""A video of 3D points, seen along each axis of the calibration's frame."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from posefeed.core.console import ProgressBar
from posefeed.video.writer import write_video
from posefeed.viz.draw import draw_pose

_SIDE = 400
_PANELS = ("xy", "xz", "yz")  # To the right, and upwards.


def write_3d_poses(
    path: Path,
    poses: Iterable[np.ndarray],
    names: Sequence[str],
    skeleton: Sequence[tuple[str, str]],
    timing: float | np.ndarray,
    *,
    count: int,
    sample: np.ndarray,
) -> None:
    """Write a video of poses, all at one scale.

    Args:
        path: The video.
        poses: Each frame's (K, 3) points, in the calibration's units.
        names: The K keypoints' names.
        skeleton: Pairs of names that are joined by a line.
        timing: The video's rate, or its frames' times, as `write_video` takes them.
        count: The number of poses, for the progress bar.
        sample: (..., 3) points that stand for all the poses. The scale fits nearly all of them.
    """
    low, high = np.nanpercentile(sample.reshape(-1, 3), [0.5, 99.5], axis=0)
    reach = max(1.15 * (high - low).max(), 1e-9)
    panels = [(_backdrop(axes, reach), ["xyz".index(axis) for axis in axes]) for axes in _PANELS]

    def frames() -> Iterator[np.ndarray]:
        for world in poses:
            pose = (world - (low + high) / 2) / reach * _SIDE
            yield np.hstack(
                [draw_pose(back, pose[:, axes] * [1, -1] + _SIDE / 2, names, skeleton) for back, axes in panels]
            )
            bar.advance()

    with ProgressBar(path.name, count, "frames") as bar:
        write_video(path, frames(), timing)


def _backdrop(axes: str, reach: float) -> np.ndarray:
    image = np.full((_SIDE, _SIDE, 3), 40, np.uint8)
    image[:: _SIDE // 8], image[:, :: _SIDE // 8], image[:, 0] = 60, 60, 160
    caption = f"{axes[0]} right, {axes[1]} up, grid {reach / 8:.3g}"
    cv2.putText(image, caption, (10, 22), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (220, 220, 220), 1, cv2.LINE_AA)
    return image
