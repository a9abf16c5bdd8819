"""Which frames of the videos a teacher looks at, and which of them a student may not see."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from posefeed.errors import InputError
from posefeed.formats.labels import Instance
from posefeed.formats.sessions import Sessions, session_of, view_of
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


def without_sessions_of(sessions: Sessions, held_out: Sequence[Instance], views: Sequence[str]) -> Sessions:
    """Return the `sessions` that none of the `held_out` instances comes from. `views` are the cameras' names."""
    kept = {name: videos for name, videos in sessions.items() if not labelled_frames(held_out, videos[0], views)}
    if not kept:
        raise InputError("dataset.split=session holds out every video. Name others with unlabelled.input.")
    return kept


def labelled_frames(instances: Iterable[Instance], video: Path, views: Sequence[str]) -> list[int]:
    """Return the numbers of the frames of `video` that these labelled `instances` may show, from any of the `views`.

    An image belongs to the video that its folder is named after. A SLEAP package does not say which video a frame was
    cut from, so its frames count for every video.
    """

    def session(name: str) -> str | None:
        view = view_of(name, views)
        return session_of(name, view) if view else name

    images = (each.image for each in instances)
    return [
        image.number
        for image in images
        if image.number is not None and (image.dataset or session(image.recording) == session(video.stem))
    ]
