"""From frames as they come to their poses."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, TypedDict, TypeVar

import numpy as np
import torch
from torch import Tensor

from posefeed.core.components import build
from posefeed.errors import InputError
from posefeed.inference.live.filters import OneEuroFilter
from posefeed.inference.live.following import Follower
from posefeed.inference.live.headcount import Headcount
from posefeed.inference.poses import Poses, as_rgb_images
from posefeed.inference.runner import ModelRunner
from posefeed.inference.second_animal import OneAnimal, on_one_animal
from posefeed.models.card import ModelCard
from posefeed.tracking.tracker import Identify, LiveTracker, Tracker

Numbered = Iterator[tuple[int, Any]]
T = TypeVar("T")

_PATIENCE = 1  # Seconds to wait for the source's last frame, so that its owner can then close the camera.


class LiveOptions(TypedDict, total=False):
    """The keywords of `Predictor.stream` for frames.

    Attributes:
        newest: Read the frames in a thread, and always take the newest. The others are dropped, and counted.
        smooth: True for a `OneEuroFilter` with its defaults, or any function from a frame's number and its points to
            steadier points.
        animals: For a multi-animal model, how many there are. By default, there is a row for as many as a labelled
            frame had, and posefeed's tracker adds rows when more animals appear.
        tracker: For such a model, what keeps who is who: a `LiveTracker`, or its config node.
        detector: For a model of crops, a model of whole frames that finds the animal at first, and when it is lost.
        bbox: For a model of crops, the animal's box in the first frame, as x, y, h, w.
    """

    newest: bool
    smooth: bool | Callable[[int, np.ndarray], np.ndarray]
    animals: int | None
    tracker: LiveTracker | Mapping[str, Any]
    detector: ModelRunner | None
    bbox: Sequence[float] | None


@dataclass(frozen=True)
class LivePose:
    """What was found in one frame.

    Attributes:
        keypoints: (K, 2) x and y in the frame's pixels. A multi-animal model gives (A, K, 2), with each animal always
            in the same row, and NaN while it is not found. A multiview model gives (V, K, 2).
        confidence: (K,), (A, K) or (V, K), from 0 to 1.
        frame_index: The frame's place in the source, counted from 0.
        frame: The frame itself, as the source gave it.
        dropped: How many frames have been dropped so far.
    """

    keypoints: np.ndarray
    confidence: np.ndarray
    frame_index: int
    frame: Any
    dropped: int = 0


def stream_frames(
    predictor: ModelRunner, frames: Iterable[Any], options: LiveOptions
) -> Generator[LivePose, None, None]:
    """Check the `options`, get `predictor` ready, and return what yields the pose in each of the `frames`."""
    card, detector = predictor.card, options.get("detector")
    _check(predictor, frames, options)
    tracker = build(LiveTracker, "tracker", options.get("tracker") or Tracker())
    quick = predictor.for_single_frames()
    quick_detector = detector and detector.for_single_frames()

    def poses() -> Generator[LivePose, None, None]:
        smooth = OneEuroFilter() if options.get("smooth") is True else options.get("smooth")
        source = newest_only(frames) if options.get("newest") else (each for each in enumerate(frames))
        with closing(source):
            if card.detection:
                identify = _identifier(tracker, card, options.get("animals")) if card.finds_several else None
                found = _of_two_stages(quick, source, identify)
            else:
                found = _of_one_stage(quick, source, quick_detector, options.get("bbox"))
            for taken, pose in enumerate(found):
                points = smooth(pose.frame_index, pose.keypoints) if callable(smooth) else pose.keypoints
                yield replace(pose, keypoints=points, dropped=pose.frame_index - taken)

    return poses()


def _check(predictor: ModelRunner, frames: Any, options: LiveOptions) -> None:
    card, detector, bbox = predictor.card, options.get("detector"), options.get("bbox")
    animals, smooth = options.get("animals"), options.get("smooth")
    most = 1000 if card.finds_several else 1
    if unknown := options.keys() - LiveOptions.__annotations__.keys():
        raise InputError(f"stream has no option {min(unknown)}. It has {', '.join(LiveOptions.__annotations__)}.")
    if isinstance(frames, str) or not isinstance(frames, Iterable):
        raise InputError(f"stream takes an iterable of images, and not {frames!r}. predict_video takes a path.")
    if isinstance(frames, np.ndarray) and frames.ndim == 3 and frames.shape[-1] == 3:
        raise InputError("stream takes an iterable of images, and this is one image. Put it in a list.")
    if animals is not None and not (isinstance(animals, Integral) and 1 <= animals <= most):
        raise InputError("animals must be a whole number from 1 to 1000, and above 1 needs a model=multi_animal.")
    if options.get("tracker") and not card.finds_several:
        raise InputError("tracker is for a model=multi_animal.")
    if not (smooth is None or isinstance(smooth, bool) or callable(smooth)):
        raise InputError(f"smooth is {smooth!r}, but must be True, False or a OneEuroFilter.")
    if (detector or bbox is not None) and not card.needs_boxes:
        raise InputError("detector and bbox are for a model of one animal that was trained on crops.")
    if detector and (not hasattr(detector, "card") or detector.card.needs_boxes or detector.card.finds_several):
        raise InputError("detector must be a Predictor with a model of whole frames.")
    if bbox is not None and not (np.shape(bbox) == (4,) and np.isfinite(bbox).all() and min(bbox[2:]) > 0):
        raise InputError(f"bbox is {bbox}, but must be x, y, height and width.")
    if bbox is not None and predictor.stages.num_views > 1:
        raise InputError("bbox is for one camera. For a multiview model, give a detector.")


def _checked_images(images: Any) -> list[np.ndarray]:
    try:
        return as_rgb_images(images)
    except ValueError:
        raise InputError("A frame must be uint8, and RGB (height, width, 3) or mono (height, width).") from None


def _identifier(tracker: LiveTracker, card: ModelCard, animals: int | None) -> Identify:
    assert card.detection is not None
    keypoints, side = len(card.keypoint_names), card.detection.crop_side
    if animals or not isinstance(tracker, Tracker):  # A user's tracker may allow only one number.
        return tracker.live(animals or card.detection.most_animals, keypoints, side)
    return Headcount(lambda count: tracker.live(count, keypoints, side), card.detection.most_animals)


def _of_two_stages(predictor: ModelRunner, frames: Numbered, identify: Identify | None) -> Iterator[LivePose]:
    for number, frame in frames:
        values = predictor.predict(_checked_images([frame])).table()[0]
        values = identify(number, values) if identify else values
        yield LivePose(values[..., :2], values[..., 2], number, frame)


def _of_one_stage(
    predictor: ModelRunner, frames: Numbered, detector: ModelRunner | None, bbox: Sequence[float] | None
) -> Iterator[LivePose]:
    """A context model answers for a frame once it has the two after it. The first and last frames are repeated."""
    views, margin, rule = predictor.stages.num_views, predictor.stages.margin, predictor.card.box_rule

    def in_regions(image: np.ndarray, regions: np.ndarray) -> Poses:
        return predictor.predict_regions([image] * len(regions), regions)

    followers = (
        [Follower(rule, in_regions, detector.predict if detector else None, bbox) for _ in range(views)] if rule else []
    )
    menders = [OneAnimal(predictor.card, "The camera") for _ in range(views)]
    window: deque[Tensor] = deque(maxlen=2 * margin + 1)
    waiting: deque[tuple[int, Any, np.ndarray]] = deque()

    def answer() -> LivePose:
        number, frame, regions = waiting.popleft()
        poses = predictor.decode(torch.stack(list(window)) if margin else window[0][None], regions, are_views=True)
        poses = Poses.concatenate(on_one_animal(poses[[n]], regions[[n]], mend) for n, mend in enumerate(menders))
        for view, follower in enumerate(followers):
            follower.update(poses[view])
        own = poses if views > 1 else poses[0]
        return LivePose(own.keypoints, own.confidence, number, frame)

    for number, frame in frames:
        images = _checked_images(frame if views > 1 else [frame])
        if len(images) != views:
            raise InputError(f"This model needs a list with an image for each of {', '.join(predictor.card.views)}.")
        followed = [follower.region(image) for follower, image in zip(followers, images, strict=False)]
        regions = np.array(followed) if followed else predictor.regions_in(images)
        window.extend([predictor.encode(images, regions)] * (1 if window else margin + 1))
        waiting.append((number, frame, regions))
        if len(window) == window.maxlen:
            yield answer()
    while waiting:
        window.append(window[-1])
        if len(window) == window.maxlen:
            yield answer()


def newest_only(source: Iterable[T]) -> Generator[tuple[int, T], None, None]:
    """Read `source` in a thread, and yield its newest item with that one's number. Its last item is never dropped."""
    changed, stop = threading.Condition(), threading.Event()
    waiting: list[tuple[int, T]] = []
    errors: list[BaseException] = []

    def read() -> None:
        try:
            for number, item in enumerate(source):
                own = deepcopy(item)  # A camera may fill the same array again.
                with changed:
                    waiting[:] = [(number, own)]
                    changed.notify()
                if stop.is_set():
                    break
        except BaseException as error:
            errors.append(error)
        with changed:
            stop.set()
            changed.notify()

    reader = threading.Thread(target=read, name="posefeed-camera", daemon=True)
    reader.start()
    try:
        while True:
            with changed:
                changed.wait_for(lambda: waiting or stop.is_set())
                if not waiting:
                    break
                newest = waiting.pop()
            yield newest
    finally:
        stop.set()
        reader.join(_PATIENCE)
    if errors:
        raise errors[0]
