"""Which frames of the videos a teacher looks at."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from posefeed.formats.sessions import Sessions
from posefeed.video.index import index_video

_LENGTH = 250  # Frames. This is long enough to smooth, and is the most work that a kill can lose.


@dataclass(frozen=True)
class Stretch:
    """Consecutive `frames` of one session, which has one of the `videos` for each camera."""

    videos: tuple[Path, ...]
    frames: range


def choose_stretches(sessions: Sessions, most_frames: int) -> list[Stretch]:
    """Return stretches that cover the `sessions`, or if those have over `most_frames`, are spread evenly over them."""
    every = []
    for videos in sessions.values():
        count = min(index_video(video).frame_count for video in videos)
        edges = np.linspace(0, count, -(-count // _LENGTH) + 1).round().astype(int).tolist()
        every += [Stretch(tuple(videos), range(start, stop)) for start, stop in pairwise(edges)]
    total = sum(len(stretch.frames) * len(stretch.videos) for stretch in every)
    wanted = min(len(every), max(1, len(every) * most_frames // total))
    return [every[int((number + 0.5) * len(every) / wanted)] for number in range(wanted)]
