"""The one pose that a model of two stages gives for a frame of one animal.

The detector is small, and a hand or a shadow may fool it. So it only proposes places, and the network that poses the
crops decides between them. In a video, the detector is spared wherever the animal can be followed.
"""

from collections.abc import Callable

import numpy as np

from posefeed.geometry.detection import Detection
from posefeed.geometry.spaces import Size

SURE = 0.5  # Of a peak's score, of a point's confidence, and of the mean confidence of a pose.
FAINT = 0.02  # A peak with a lower score is posed only if it is the best.
_PEAKS = 3
_STILL_THERE = 0.8  # Of the mean confidence that the animal had where it was searched for.
_APART, _OFF_CENTRE = 1 / 4, 1 / 8  # Of a crop's side.

PoseCrops = Callable[[np.ndarray, np.ndarray], np.ndarray]


def surest_poses(
    peaks: np.ndarray, pose: PoseCrops, detection: Detection, frame_size: Size, anchor: int | None, min_detection: float
) -> np.ndarray:
    """Return the (T, K, C, 4) candidates of one pose in each of T frames.

    The best peak is always posed. So are the next two, if they are sure or might win, or if its pose is unsure. The
    pose with the highest product of score and confidence wins. If it lies off the middle of its crop, the crop is moved
    there and posed once more. The points of the runner-up become the last candidates, for the smoother.

    Args:
        peaks: (T, P, 3) x and y in source pixels, and the detector's score, best first.
        pose: Returns (D, K, C, 4) candidates, given the (D,) rows of some frames and a (D, 4) crop of each.
        detection: Places the crops.
        frame_size: The height and width of the frames.
        anchor: The number of the keypoint that the detector looks for, or None for the middle of the animal.
        min_detection: Below this score, a pose's confidence falls in proportion, since the frame may be empty.
    """
    every = np.arange(len(peaks))
    crops, scores = _distinct(peaks, detection, frame_size)
    first = pose(every, crops[:, 0])
    poses = np.zeros((*scores.shape, *first.shape[1:]), first.dtype)
    poses[:, 0] = first
    to_beat = np.where(_sureness(first) < SURE, 0, scores[:, 0] * _sureness(first))
    is_posed = scores >= to_beat.clip(FAINT, SURE)[:, None]
    is_posed[:, 0] = False
    poses[is_posed] = pose(np.nonzero(is_posed)[0], crops[is_posed])
    order = every[:, None], np.argsort(-scores * _sureness(poses), axis=1, kind="stable")
    poses, crops, scores = poses[order], crops[order], scores[order]

    middles = _middles(poses[:, 0], anchor)
    rows = every[_shifts(middles, crops[:, 0], detection, frame_size) > _OFF_CENTRE]
    again = pose(rows, detection.crops(middles[rows], frame_size))
    is_surer = _sureness(again) > _sureness(poses[rows, 0])
    poses[rows[is_surer], 0] = again[is_surer]

    is_weak = scores < min_detection
    poses[is_weak, :, :, 2] *= scores[is_weak, None, None] / min_detection
    has_rival = is_posed.any(axis=1)
    poses[has_rival, 0, :, -1] = poses[has_rival, 1, :, 0]
    return poses[:, 0]


def followed_poses(
    count: int,
    detect: Callable[[np.ndarray], np.ndarray],
    pose: PoseCrops,
    detection: Detection,
    frame_size: Size,
    anchor: int | None,
    min_detection: float,
) -> np.ndarray:
    """Return the (count, K, C, 4) candidates of one pose in each of so many consecutive frames.

    The first and the last frame are searched. If the animal is clearly in one place in each, the crops between them
    move evenly from the one peak to the other. A frame is searched after all if its pose is less sure than those two,
    or lies off the middle of its crop. `detect` returns the peaks in some rows, and the rest is as in `surest_poses`.
    """

    def search(rows: np.ndarray, peaks: np.ndarray) -> np.ndarray:
        return surest_poses(
            peaks, lambda some, crops: pose(rows[some], crops), detection, frame_size, anchor, min_detection
        )

    ends, lost = np.unique([0, count - 1]), np.arange(1, count - 1)
    found = search(ends, peaks := detect(ends))
    poses = np.empty((count, *found.shape[1:]), found.dtype)
    poses[ends], (first, last) = found, peaks[[0, -1], 0, :2]
    best, second, _ = _distinct(peaks, detection, frame_size)[1].T
    is_clear = (best >= np.maximum(min_detection, 2 * second)) & (np.maximum(best, _sureness(found)) >= SURE)
    if is_clear.all() and np.abs(last - first).max() <= detection.crop_side:
        crops = detection.crops(np.linspace(first, last, count)[lost], frame_size)
        poses[lost] = between = pose(lost, crops)
        is_centred = _shifts(_middles(between, anchor), crops, detection, frame_size) <= _OFF_CENTRE
        lost = lost[~(is_centred & (_sureness(between) >= _STILL_THERE * _sureness(found).min()))]
    if len(lost):
        poses[lost] = search(lost, detect(lost))
    return poses


def _shifts(middles: np.ndarray, crops: np.ndarray, detection: Detection, frame_size: Size) -> np.ndarray:
    """Return how far (T, 4) `crops` are from those around the (T, 2) `middles`, in crops' sides. NaN stays NaN."""
    shifts = np.abs(detection.crops(np.nan_to_num(middles), frame_size) - crops).max(axis=1) / detection.crop_side
    return np.where(np.isnan(middles[:, 0]), np.nan, shifts)


def _distinct(peaks: np.ndarray, detection: Detection, frame_size: Size) -> tuple[np.ndarray, np.ndarray]:
    """Return the (T, 3, 4) crops and (T, 3) scores of the best peaks that lie apart. One that is lacking scores 0."""
    every, left, taken = np.arange(len(peaks)), peaks[..., 2].copy(), []
    crops = detection.crops(peaks[..., :2].reshape(-1, 2), frame_size).reshape(len(peaks), -1, 4)
    for _ in range(_PEAKS):
        best = crops[every, left.argmax(axis=1)]
        taken.append((best, left.max(axis=1)))
        left[np.abs(crops - best[:, None]).max(axis=-1) <= _APART * detection.crop_side] = 0
    crops, scores = (np.stack(each, axis=1) for each in zip(*taken, strict=True))
    return crops, scores


def _middles(candidates: np.ndarray, anchor: int | None) -> np.ndarray:
    """Return the (T, 2) places that the detector should have given, by the sure points. Without any, they are NaN."""
    points = np.where(candidates[:, :, 0, 2:3] >= SURE, candidates[:, :, 0, :2], np.nan)
    return (
        (np.fmin.reduce(points, axis=1) + np.fmax.reduce(points, axis=1)) / 2 if anchor is None else points[:, anchor]
    )


def _sureness(candidates: np.ndarray) -> np.ndarray:
    return candidates[..., 0, 2].mean(axis=-1)
