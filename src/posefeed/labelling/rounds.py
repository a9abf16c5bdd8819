"""One round of the labelling loop: from videos, and perhaps a model, to the frames that a person labels next."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import scipy

from posefeed.core.console import ProgressBar
from posefeed.core.files import describe_file
from posefeed.errors import InputError, some_of
from posefeed.formats.images import ImageRef, read_image
from posefeed.geometry.variety import most_varied, pose_features
from posefeed.inference.predictor import Predictor
from posefeed.labelling.protocols import Anatomy, Contents
from posefeed.video.container import videos_in
from posefeed.video.index import index_video
from posefeed.video.reader import VideoReader

log = logging.getLogger(__name__)

_THUMBNAIL = 32, 32
_NEIGHBOURS = 5
Session = Sequence[Path]  # A video for each camera.
_SAME_FRAME = 3  # The mean difference, in levels of 255, that compression may leave between an image and its frame.


class Pick(NamedTuple):
    """A moment to label: the place of its `session` in a list of those, and its `frame` in each of the videos."""

    session: int
    frame: int


@dataclass(frozen=True)
class Moment:
    """What is known of one moment in V views.

    Attributes:
        look: Its pictures, as one vector of small grey thumbnails.
        poses: A model's (V, A, K, 3) x, y and confidence, NaN if absent. It is None without a model.
    """

    look: np.ndarray
    poses: np.ndarray | None = None


def look_of(images: Sequence[np.ndarray]) -> np.ndarray:
    """Return the `look` of a moment's (H, W, 3) uint8 `images`. A change of the light counts for little in it."""
    small = np.array([cv2.resize(image, _THUMBNAIL, interpolation=cv2.INTER_AREA).mean(axis=-1) for image in images])
    return (small - small.mean(axis=(1, 2), keepdims=True)).astype(np.float32).ravel()


def choose_varied(moments: Sequence[Moment], known: Sequence[Moment], count: int) -> list[int]:
    """Return the places of `count` `moments` that look unlike each other and the `known` ones.

    A moment that resembles no other, such as one with a hand before the lens, is not preferred for that.
    """
    looks = np.array([each.look for each in moments])
    loneliness = np.sort(scipy.spatial.distance.cdist(looks, looks), axis=1)[:, min(_NEIGHBOURS, len(looks) - 1)]
    usual = np.percentile(loneliness, 75) + 1e-6
    weights = 1 / np.maximum(loneliness / usual, 1) ** 2
    return most_varied(looks, count, known=np.array([each.look for each in known]), weights=weights)


def choose_unsure(moments: Sequence[Moment], known: Sequence[Moment], count: int) -> list[int]:
    """Return the places of `count` `moments` that a model is unsure of, unlike each other and the `known` ones.

    One animal's moments are compared by their poses. Those of several are compared by their looks.
    """
    poses = np.array([each.poses for each in (*moments, *known)])
    if poses.shape[2] == 1:
        features = np.hstack([pose_features(poses[:, view, 0, :, :2]) for view in range(poses.shape[1])])
    else:
        features = np.array([each.look for each in (*moments, *known)])
    confidence = np.nan_to_num(poses[: len(moments), ..., 2])
    # A point that is seldom in sight has little confidence for a good reason, so it counts for little.
    doubt = ((1 - confidence) * confidence.mean(axis=0)).sum(axis=(1, 2, 3))
    weights = (scipy.stats.rankdata(doubt) / len(doubt)) ** 2
    return most_varied(features[: len(moments)], count, known=features[len(moments) :], weights=weights)


@dataclass(frozen=True)
class Prefiller:
    """A model that places a project's points. One that it lacks, or has less than `min_confidence` in, stays empty."""

    predictor: Predictor
    anatomy: Anatomy
    min_confidence: float

    def predict(self, image: np.ndarray, video: str) -> np.ndarray:
        """Return the project's (A, K, 3) x, y and confidence in an RGB `image` from the `video` of this name."""
        names, animals = self.predictor.keypoint_names, max(1, len(self.anatomy.individuals))
        found = self.predictor.predict([image], video=video).table().reshape(-1, len(names), 3)
        # The padding stands for animals that were not found, and as column -1 for keypoints that the model lacks.
        padded = np.pad(found, [(0, animals), (0, 1), (0, 0)], constant_values=np.nan)
        return padded[:animals, [names.index(name) if name in names else -1 for name in self.anatomy.keypoint_names]]

    def __call__(self, image: ImageRef) -> np.ndarray:
        """Return the (A, K, 3) points to fill in for an `image`."""
        poses = self.predict(read_image(image), image.recording)
        return np.where(poses[..., 2:] >= self.min_confidence, poses, np.nan)


def choose_moments(
    sessions: Sequence[Session], present: Sequence[ImageRef], count: int, candidates: int, model: Prefiller | None
) -> list[Pick]:
    """Return the moments to label next. There are fewer than `count` if the videos have no more to give.

    Args:
        sessions: The videos.
        present: The frames that the project has. The new ones differ from them.
        count: How many moments to choose.
        candidates: How many moments to look at, in all the sessions together.
        model: If there is one, the moments that it is least sure of are chosen. Otherwise each session gets its share.
    """

    def moment(images: Sequence[np.ndarray], videos: Sequence[str]) -> Moment:
        progress.advance()
        return Moment(look_of(images), np.array(list(map(model.predict, images, videos))) if model else None)

    def moments_in(videos: Session, frames: Sequence[int]) -> list[Moment]:
        return [moment(images, [video.stem for video in videos]) for images in read_moments(videos, frames)]

    taken = [sorted({number for video in videos for number in images_of(present, video)}) for videos in sessions]
    each = -(-max(candidates, 2 * count) // len(sessions))
    sampled = [sample_frames(videos, each, own) for videos, own in zip(sessions, taken, strict=True)]
    if not any(sampled):
        return []
    # A labelled image can only stand for a whole moment where there is one view.
    stills = list(present) if model and len(sessions[0]) == 1 else []
    before = [[] if stills else _within(videos, own) for videos, own in zip(sessions, taken, strict=True)]
    with ProgressBar("Looking at frames", len(stills) + sum(map(len, sampled + before)), "frames") as progress:
        moments = list(map(moments_in, sessions, sampled))
        known = list(map(moments_in, sessions, before))
        known[0] += [moment([read_image(image)], [image.recording]) for image in stills if image.path.is_file()]

    if model:
        places = [Pick(session, frame) for session, frames in enumerate(sampled) for frame in frames]
        return [places[row] for row in choose_unsure(_joined(moments), _joined(known), count)]
    shares = _shares(count, list(map(len, sampled)), list(map(len, taken)))
    return [
        Pick(session, sampled[session][row])
        for session in np.flatnonzero(shares).tolist()
        for row in choose_varied(moments[session], known[session], shares[session])
    ]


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


def sample_frames(videos: Sequence[Path], count: int, taken: Collection[int]) -> list[int]:
    """Return about `count` frame numbers that are spread evenly over one session's `videos`, and are not `taken`.

    A frame moves to a keyframe that is near, because that is decoded many times faster.
    """
    indexes = list(map(index_video, videos))
    free = np.setdiff1d(np.arange(min(index.frame_count for index in indexes)), list(taken))
    if len(free) <= count:
        return free.tolist()
    step, keyframes = len(free) / count, np.intersect1d([0, *indexes[0].keyframes["frame"]], free)
    frames = free[((np.arange(count) + 0.5) * step).astype(int)]
    if len(keyframes):
        nearest = keyframes[np.searchsorted((keyframes[1:] + keyframes[:-1]) / 2, frames)]
        frames = np.where(np.abs(nearest - frames) < step / 2, nearest, frames)
    return np.unique(frames).tolist()


def read_moments(videos: Sequence[Path], frames: Sequence[int]) -> Iterator[list[np.ndarray]]:
    """Yield the (H, W, 3) uint8 picture in each of the `videos`, for each of these `frames`."""
    with ExitStack() as stack:
        readers = [stack.enter_context(VideoReader(video)) for video in videos]
        for frame in frames:
            yield [reader[frame] for reader in readers]


def images_of(images: Sequence[ImageRef], video: Path) -> dict[int, ImageRef]:
    """Return those of a project's `images` that come from `video`, by their frame's number."""
    return {image.number: image for image in images if image.recording == video.stem and image.number is not None}


def check_names(videos: Sequence[Path], contents: Contents, folder: Path) -> None:
    """Raise if one of the `videos` has the name of another, or of one in a project's `contents` or in its `folder`."""
    by_name: dict[str, list[Path]] = defaultdict(list)
    for video in dict.fromkeys([*videos, *contents.videos, *(videos_in(folder) if folder.is_dir() else [])]):
        by_name[video.stem.lower()] += [video] if video.is_file() else []
    for video in videos:
        twins = by_name[video.stem.lower()]
        if len({describe_file(each)["sampled_xxh3"] for each in twins}) > 1 or len(set(twins) & set(videos)) > 1:
            raise InputError(f"{some_of(twins)} have the same name, and a project tells videos by that. Rename one.")
        link, stills = folder / video.name, images_of([each for each in contents.images if each.frame is None], video)
        if link.is_symlink() and not link.exists() and stills and not _shows(video, *stills.popitem()):
            raise InputError(f"{video} is not the video that {link} led to, and they have the same name. Rename it.")


def link_videos(videos: Sequence[Path], folder: Path) -> None:
    """Link the `videos` into a project's `folder`, where distilling and context models look for them."""
    folder.mkdir(exist_ok=True)
    present = {video.stem for video in videos_in(folder) if video.exists()}
    for video in (video for video in videos if video.stem not in present):
        link = folder / video.name
        try:
            if link.is_symlink():
                link.unlink()
            try:
                link.symlink_to(video.resolve())
            except OSError:  # Windows allows most users only hard links.
                link.hardlink_to(video.resolve())
        except OSError as error:
            log.warning("%s cannot be linked (%s). To train on video, copy it to %s.", video, error.strerror, folder)


def _shows(video: Path, frame: int, image: ImageRef) -> bool:
    if frame >= index_video(video).frame_count:
        return False
    ours, theirs = read_image(image), read_image(ImageRef(video, frame))
    h, w = ours.shape[:2]
    if h > theirs.shape[0] or w > theirs.shape[1]:
        return False
    x, y = cv2.minMaxLoc(cv2.matchTemplate(theirs, ours, cv2.TM_SQDIFF))[2]  # The image may have been cut.
    return np.abs(ours.astype(int) - theirs[y : y + h, x : x + w]).mean() < _SAME_FRAME
