"""The one pose that a model of two stages gives for a frame of one animal.

The detector is small, and a hand or a shadow may fool it. So it only proposes places, and the network that poses the
crops decides between them. A frame's pose depends on no other frame.
"""

from collections.abc import Callable

import numpy as np

from posefeed.geometry.detection import Detection
from posefeed.geometry.spaces import Size

_SURE = 0.5  # Of a peak's score, of a point's confidence, and of the mean confidence of a pose.
FAINT = 0.02  # A peak with a lower score is posed only if it is the best.
_FURTHER_PEAKS = 2
_APART, _OFF_CENTRE = 1 / 4, 1 / 8  # Of a crop's side.

PoseCrops = Callable[[np.ndarray, np.ndarray], np.ndarray]


def surest_poses(
    peaks: np.ndarray, pose: PoseCrops, detection: Detection, frame_size: Size, anchor: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (T, K, C, 4) candidates of one pose for each of T frames, and the (T,) scores of their peaks.

    The best peak is always posed. If it or its pose is unsure, so are the next two. If the surest of those poses lies
    off the middle of its crop, the crop is moved there and posed once more.

    Args:
        peaks: (T, P, 3) x and y in source pixels, and the detector's score, best first.
        pose: Returns (D, K, C, 4) candidates, given the (D,) rows of some frames and a (D, 4) crop of each.
        detection: Places the crops.
        frame_size: The height and width of the frames.
        anchor: The number of the keypoint that the detector looks for, or None for the middle of the animal.
    """
    every = np.arange(len(peaks))
    crops, scores = detection.crops(peaks[:, 0, :2], frame_size), peaks[:, 0, 2].copy()
    best = pose(every, crops)

    def keep_if_surer(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        if not len(rows):
            return rows
        found = pose(rows, others)
        is_surer = _sureness(found) > _sureness(best[rows])
        best[rows[is_surer]], crops[rows[is_surer]] = found[is_surer], others[is_surer]
        return rows[is_surer]

    def shift(from_crops: np.ndarray, to_crops: np.ndarray) -> np.ndarray:
        return np.abs(to_crops - from_crops).max(axis=-1) / detection.crop_side

    of_peaks = detection.crops(peaks[..., :2].reshape(-1, 2), frame_size).reshape(len(peaks), -1, 4)
    is_unsure = np.minimum(scores, _sureness(best)) < _SURE
    is_open, taken = is_unsure[:, None] & (peaks[..., 2] >= FAINT), np.zeros_like(every)
    for _ in range(_FURTHER_PEAKS):
        is_open &= shift(of_peaks[every, taken, None], of_peaks) > _APART
        taken, rows = is_open.argmax(axis=1), every[is_open.any(axis=1)]
        rows = keep_if_surer(rows, of_peaks[rows, taken[rows]])
        scores[rows] = peaks[rows, taken[rows], 2]

    points = np.where(best[:, :, 0, 2:3] >= _SURE, best[:, :, 0, :2], np.nan)
    points = points if anchor is None else points[:, [anchor]]
    middles = (np.fmin.reduce(points, axis=1) + np.fmax.reduce(points, axis=1)) / 2
    rows = every[np.isfinite(middles[:, 0])]
    centred = detection.crops(middles[rows], frame_size)
    is_off = shift(crops[rows], centred) > _OFF_CENTRE
    keep_if_surer(rows[is_off], centred[is_off])
    return best, scores


def _sureness(candidates: np.ndarray) -> np.ndarray:
    return candidates[:, :, 0, 2].mean(axis=1)
