"""Finding the two frames before and the two after each labelled frame."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Literal

import numpy as np

from posefeed.data.alike import are_neighbours, thumbnail
from posefeed.data.splits import HeldOut
from posefeed.errors import InputError, PosefeedError
from posefeed.formats.images import IMAGE_SUFFIXES, ImageRef, image_size
from posefeed.formats.labels import Instance, Labels
from posefeed.formats.labels.model import Region
from posefeed.video.index import index_video
from posefeed.video.plan import CONTEXT

log = logging.getLogger(__name__)

ContextSource = Literal["auto", "images", "video", "repeat"]
_Lookup = Callable[[int], ImageRef | None]  # Returns a recording's image of this number, if it has one.

_SAME_FRAME = 6.0  # The mean difference, in levels of 255, that compression leaves between an image and its frame.


class ContextFinder:
    """Finds the neighbouring frames that a context model sees with each labelled frame.

    Args:
        source: `"images"` takes them from numbered image files, `"video"` from the recording's video, and `"auto"` from
            whichever really holds neighbours. `"repeat"` repeats the labelled frame.
        videos: The project's videos, each named like its folder of labelled frames.
        labelled: All the project's labels. Their poses show whether numbered images are consecutive frames.
    """

    def __init__(self, source: ContextSource, videos: Sequence[Path], labelled: Iterable[Labels]) -> None:
        self._source, self._videos = source, videos
        self._recordings: dict[str, dict[ImageRef, np.ndarray]] = defaultdict(dict)
        self._views: set[str] = set()
        self._regions: dict[ImageRef, Region] = {}
        for labels in labelled:
            self._views |= {instance.view for instance in labels.instances if instance.view}
            self._regions |= {each.image: each.cut.region for each in labels.instances if each.cut}
            for instance, points in zip(labels.instances, labels.keypoints, strict=True):
                self._recordings[instance.image.session].setdefault(instance.image, points)
        self._lookups = cache(self._find_lookups)

    def __call__(self, labels: Labels, title: str, *, barred: Iterable[Instance] = ()) -> Labels:
        """Return the labels with each instance's `context` set.

        A neighbour that is missing or barred is replaced by the next one towards the labelled frame.

        Args:
            labels: The instances that need context.
            title: What the log calls these frames, such as "training".
            barred: Instances whose frames must not be shown, because they are held out.
        """
        held_out = HeldOut(barred, self._views)
        instances, counts = [], Counter[str]()
        for instance in labels.instances:
            image = instance.image
            options = {"none": (image,) * 2 * CONTEXT}
            options |= {name: _around(image, find, held_out) for name, find in self._lookups(image.session).items()}
            best = max(options, key=lambda name: len({image, *options[name]}))
            counts[best] += 1
            instances.append(replace(instance, context=options[best]))
        if self._source != "repeat" and labels.instances:
            log.log(
                logging.WARNING if counts["none"] == len(labels) else logging.INFO,
                "Context of the %s frames: %d from numbered images, %d from video; %d had none, and are repeated.",
                *(title, counts["images"], counts["video"], counts["none"]),
            )
        return replace(labels, instances=instances)

    def _find_lookups(self, session: str) -> dict[str, _Lookup]:
        labelled = self._recordings[session]
        first, lookups = next(iter(labelled)), dict[str, _Lookup]()
        if first.frame is None and self._source in ("auto", "images"):
            numbered = _numbered_images(first)
            if self._source == "images" or are_neighbours(numbered, labelled):
                lookups["images"] = numbered.get
            else:
                log.info("The numbered images of %s are not neighbouring frames, and give no context.", session)
        if self._source in ("auto", "video"):
            try:
                video = self._video_of(list(labelled))
                lookups["video"] = partial(_frame_of, video, index_video(video).frame_count)
            except PosefeedError as error:
                if self._source == "video":
                    raise InputError(f"dataset.context=video cannot be used: {error}") from None
                log.log(
                    logging.INFO if self._video_named_like(first) else logging.DEBUG,
                    "No context from video: %s",
                    error,
                )
        return lookups

    def _video_named_like(self, image: ImageRef) -> Path | None:
        """Joined projects may each have a video of that name. The image's own is the nearest in the tree of folders."""
        named = [video for video in self._videos if video.stem == image.recording]
        above = set(image.path.absolute().parents)
        return max(reversed(named), key=lambda video: len(above & set(video.absolute().parents)), default=None)

    def _video_of(self, images: list[ImageRef]) -> Path:
        first = images[0]
        if first.frame is not None and first.dataset is None:
            return first.path
        if (video := self._video_named_like(first)) is None:
            raise InputError(f"{first.session} has no video named {first.recording} in videos/.")
        for image in images:
            if image not in self._regions and image_size(image) != image_size(ImageRef(video, 0)):
                raise InputError(f"{video} and {image} differ in size.")
        if self._source == "auto" and not _are_frames_of(video, images, self._regions):
            raise InputError(f"the images of {first.session} are not the frames of their numbers in {video}.")
        return video


def _around(image: ImageRef, lookup: _Lookup, held_out: HeldOut) -> tuple[ImageRef, ...]:
    def side(direction: int) -> list[ImageRef]:
        found = [image]
        for step in range(1, CONTEXT + 1):
            neighbour = None if image.number is None else lookup(image.number + direction * step)
            found.append(neighbour if neighbour and neighbour not in held_out else found[-1])
        return found[1:]

    return (*side(-1)[::-1], *side(1))


def _frame_of(video: Path, count: int, number: int) -> ImageRef | None:
    return ImageRef(video, number) if 0 <= number < count else None


def _numbered_images(first: ImageRef) -> dict[int, ImageRef]:
    """Return the images in an image's folder by their numbers. A number that two images share is left out."""
    paths = first.path.parent.glob("[!.]*")
    images = [first._replace(path=path) for path in paths if path.suffix.lower() in IMAGE_SUFFIXES]
    uses = Counter(image.number for image in images)
    return {image.number: image for image in images if image.number is not None and uses[image.number] == 1}


def _are_frames_of(video: Path, images: list[ImageRef], regions: dict[ImageRef, Region]) -> bool:
    """Return whether a few images look like the video's frames of the same numbers, and less like distant frames."""
    count, own, other = index_video(video).frame_count, list[float](), list[float]()
    for image in images[:: len(images) // 3 + 1]:
        if image.number is None or image.number >= count:
            return False
        for differences, number in ((own, image.number), (other, (image.number + count // 2) % count)):
            differences.append(np.abs(thumbnail(image) - thumbnail(ImageRef(video, number), regions.get(image))).mean())
    return bool(max(own) <= _SAME_FRAME and sum(own) <= sum(other))
