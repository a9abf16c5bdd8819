"""One round of the labelling loop: from videos, and perhaps a model, to the frames that a person labels next."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from posefeed.core.console import ProgressBar
from posefeed.errors import InputError
from posefeed.formats.images import ImageRef, read_image
from posefeed.inference.predictor import Predictor
from posefeed.labelling.choosing import Moment, choose_unsure, choose_varied, look_of
from posefeed.labelling.protocols import Anatomy
from posefeed.labelling.sampling import images_of, read_moments, sample_frames
from posefeed.video.index import index_video

Session = Sequence[Path]  # A video for each camera.


@dataclass(frozen=True)
class Prefiller:
    """A model that places a project's points.

    Attributes:
        predictor: The model.
        anatomy: What the project labels. A keypoint that the model lacks stays empty.
        min_confidence: A point with less is not handed to the labelling tool.
    """

    predictor: Predictor
    anatomy: Anatomy
    min_confidence: float

    def predict(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Return (N, A, K, 3) x, y and confidence in N RGB `images`, for the project's animals and keypoints."""
        names, animals = self.predictor.keypoint_names, max(1, len(self.anatomy.individuals))
        found = self.predictor.predict(images).table().reshape(len(images), -1, len(names), 3)
        # The padding stands for animals that were not found, and as column -1 for keypoints that the model lacks.
        padded = np.pad(found, [(0, 0), (0, animals), (0, 1), (0, 0)], constant_values=np.nan)
        return padded[:, :animals, [names.index(name) if name in names else -1 for name in self.anatomy.keypoint_names]]

    def __call__(self, image: ImageRef) -> np.ndarray:
        """Return the (A, K, 3) points to fill in for an `image`."""
        (poses,) = self.predict([read_image(image)])
        return np.where(poses[..., 2:] >= self.min_confidence, poses, np.nan)


def choose_frames(
    sessions: Sequence[Session], present: Sequence[ImageRef], count: int, candidates: int, model: Prefiller | None
) -> list[ImageRef]:
    """Return the frames to label next, in every view.

    Args:
        sessions: The videos.
        present: The frames that the project has. The new ones differ from them.
        count: How many moments to choose.
        candidates: How many moments to look at, in all the sessions together.
        model: If there is one, the moments that it is least sure of are chosen. Otherwise each session gets its share.
    """

    def moment(images: Sequence[np.ndarray]) -> Moment:
        progress.advance()
        return Moment(look_of(images), model.predict(images) if model else None)

    taken = [sorted({number for video in videos for number in images_of(present, video)}) for videos in sessions]
    each = -(-max(candidates, 2 * count) // len(sessions))
    sampled = [sample_frames(videos, each, own) for videos, own in zip(sessions, taken, strict=True)]
    if not any(sampled):
        raise InputError("Every frame of these videos is in the project already. Give other videos as input.")
    # A labelled image can only stand for a whole moment where there is one view.
    stills = list(present) if model and len(sessions[0]) == 1 else []
    before = [[] if stills else _within(videos, own) for videos, own in zip(sessions, taken, strict=True)]
    with ProgressBar("Looking at frames", len(stills) + sum(map(len, sampled + before)), "frames") as progress:
        moments = [list(map(moment, read_moments(*pair))) for pair in zip(sessions, sampled, strict=True)]
        known = [list(map(moment, read_moments(*pair))) for pair in zip(sessions, before, strict=True)]
        known[0] += [moment([read_image(image)]) for image in stills if image.path.is_file()]

    if model:
        places = [(session, frame) for session, frames in enumerate(sampled) for frame in frames]
        chosen = [places[row] for row in choose_unsure(_joined(moments), _joined(known), count)]
    else:
        shares = _shares(count, list(map(len, sampled)), list(map(len, taken)))
        chosen = [
            (session, sampled[session][row])
            for session in np.flatnonzero(shares).tolist()
            for row in choose_varied(moments[session], known[session], shares[session])
        ]
    return sorted(ImageRef(video.absolute(), frame) for session, frame in chosen for video in sessions[session])


def _shares(count: int, available: list[int], present: list[int]) -> list[int]:
    """Deal out `count` moments, each to the session that has the fewest so far and still has one to give."""
    shares = np.zeros(len(available), int)
    order = np.arange(len(available)) * 0.618 % 1  # Of many sessions, those that come first are spread over the list.
    for _ in range(min(count, sum(available))):
        shares[np.where(shares < available, shares + present + order, np.inf).argmin()] += 1
    return shares.tolist()


def _within(videos: Session, frames: list[int]) -> list[int]:
    length = min(index_video(video).frame_count for video in videos)
    return [frame for frame in frames if frame < length]


def _joined(moments: list[list[Moment]]) -> list[Moment]:
    return [moment for own in moments for moment in own]
