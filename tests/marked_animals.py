"""Generated animals with a mark on the back, which all hide now and then, and come out in any order."""

import cv2
import numpy as np

from posefeed.tracks import PoseTracks, animal_names
from tests.marked_videos import H264, write_frames

SIZE, NAMES = (160, 224), ["head", "middle", "tail"]
MARKS = [(230, 60, 60), (60, 200, 60), (70, 70, 240), (220, 220, 60), (240, 240, 240)]
VISIT, HIDDEN = 70, 10


def hiding(animals, visits, seed=0, *, in_any_order=True):
    """Return (T, A, 3, 2) points. The animals go round a ring, and may come out at any place on it."""
    random, time = np.random.default_rng(seed), np.arange(VISIT + HIDDEN)[:, None]
    parts, places = [], 2 * np.pi * np.arange(animals) / animals
    for _ in range(visits):
        places = random.permutation(places) + random.uniform(0, 7) if in_any_order else places
        turns = places + random.uniform(-0.03, 0.03) * time
        places = turns[VISIT]
        centres = complex(*SIZE[::-1]) / 2 + 56 * np.exp(1j * turns)
        headings = np.exp(1j * (turns + np.pi / 2 + 0.4 * np.sin(time / 9 + random.uniform(0, 7, animals))))
        points = (centres[..., None] + headings[..., None] * [12, 0, -12])[..., None].view(float)
        points[VISIT:] = np.nan
        parts.append(points + random.normal(0, 0.4, points.shape))
    return np.concatenate(parts)


def picture(poses, marks=MARKS):
    """The floor is lighter to the right, which says where an animal is and not who it is."""
    image = np.tile(np.linspace(120, 200, SIZE[1]).astype(np.uint8)[:, None], (SIZE[0], 1, 3))
    for pose, mark in zip(poses, marks, strict=False):
        if np.isfinite(pose).all():
            head, middle, tail = (16 * pose).round().astype(int).tolist()
            cv2.line(image, head, tail, (50, 50, 50), 10, cv2.LINE_AA, 4)
            cv2.circle(image, middle, 48, mark, -1, cv2.LINE_AA, 4)
    return image


def as_poses(truth, video=None, marks=MARKS):
    """Return the poses in another order in each frame, and film them if a `video` is named."""
    if video:
        write_frames(video, [picture(poses, marks) for poses in truth], **H264)
    points = np.random.default_rng(0).permuted(np.tile(np.arange(truth.shape[1]), (len(truth), 1)), axis=1)
    points = truth[np.arange(len(truth))[:, None], points]
    confidence, names = np.where(np.isnan(points[..., 0]), np.nan, 0.9), animal_names(truth.shape[1])
    return PoseTracks(
        keypoints=points,
        confidence=confidence,
        frame_index=np.arange(len(truth)),
        keypoint_names=NAMES,
        individuals=names,
        video=video,
    )
