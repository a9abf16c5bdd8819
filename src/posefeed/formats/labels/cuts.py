"""Finding the region of a video that its labelled images were cut from, as DeepLabCut's `crop:` does."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import cv2

from posefeed.errors import InputError, PosefeedError, some_of
from posefeed.formats.images import ImageRef, image_size, read_image
from posefeed.formats.labels.model import Cut, Labels, Region
from posefeed.geometry.spaces import Size
from posefeed.video.container import open_video

_SAMPLES = 3
_SAME_PICTURE = 0.98  # The correlation that compression leaves between an image and its part of the frame.


def with_cuts(labels: Labels, videos: Sequence[Path], stated: Mapping[str, Region]) -> Labels:
    """Return the `labels` with a `cut` for each instance whose image shows only a part of its video's frame.

    Args:
        labels: Their images lie in folders that are named after the videos.
        videos: The videos that are at hand.
        stated: By a video's name, the region that the project says its frames were cut from. DeepLabCut states one
            whether or not it was used, so it counts only for images of its size. Other images are looked for in
            their frames.
    """
    by_name, cuts = {video.stem: video for video in videos}, dict[ImageRef, Cut | None]()
    folders = defaultdict[tuple[str, Size], list[ImageRef]](list)
    for image in dict.fromkeys(each.image for each in labels.instances):
        if image.recording in by_name or image.recording in stated:
            with suppress(PosefeedError):  # An image that cannot be read is reported when the dataset is checked.
                folders[image.recording, image_size(image)].append(image)
    for (name, size), images in folders.items():
        cuts |= dict.fromkeys(images, _cut_of(images, size, by_name.get(name), stated.get(name)))
    return replace(labels, instances=[replace(each, cut=cuts.get(each.image)) for each in labels.instances])


def region_for(
    cuts: Mapping[str, Cut],
    name: str,
    frame_size: Size,
    labelled_sizes: Collection[Size] = (),
    *,
    remedy: str = "Give its region with bbox=FILE.",
) -> Region | None:
    """Return the region of a video that looks like the labelled images, or None if its whole frames do.

    Args:
        cuts: What the labelled images were cut from, by the names of their videos.
        name: This video's name without its suffix. One that was not labelled is cut like those of its size.
        frame_size: The height and width of its frames.
        labelled_sizes: Those of the labelled images. A video of such a size needs no cutting, unless it was cut before.
        remedy: Ends the error that is raised if the videos of this size were cut in different places.
    """

    def fits(cut: Cut) -> bool:
        x, y, h, w = cut.region
        return cut.frame_size == frame_size if cut.frame_size else y + h <= frame_size[0] and x + w <= frame_size[1]

    regions = {video: cut.region for video, cut in cuts.items() if fits(cut)}
    if name in regions or frame_size in labelled_sizes:
        return regions.get(name)
    if len(set(regions.values())) > 1:
        raise InputError(
            f"The labelled frames were cut from different regions of {some_of(regions)}, and nothing says which "
            f"region of {name} to look at. {remedy}"
        )
    return next(iter(regions.values()), None)


def is_whole_frame(size: Size, video: Path) -> bool:
    """Return whether this height and width are those of the frames of `video`, which a rotation tag may swap."""
    container, stream = open_video(video)
    with container:
        return sorted(size) == sorted((stream.codec_context.height, stream.codec_context.width))


def _cut_of(images: list[ImageRef], size: Size, video: Path | None, stated: Region | None) -> Cut | None:
    if video:
        with suppress(PosefeedError, OSError):  # A video that cannot be read is as good as absent.
            if is_whole_frame(size, video):
                return None
            frame_size = image_size(ImageRef(video, 0))
            if size[0] > frame_size[0] or size[1] > frame_size[1]:
                return None
            region = stated if stated and stated[2:] == size else _find_in_frames(images, video)
            return Cut(region, frame_size) if region else None
    return Cut(stated, None) if stated and stated[2:] == size and any(stated[:2]) else None


def _find_in_frames(images: list[ImageRef], video: Path) -> Region | None:
    """Return the one region in which a few of the `images` are found, each in the frame of its number."""
    regions = set[Region]()
    for image in images[:: len(images) // _SAMPLES + 1]:
        if image.number is None:
            return None
        part, frame = read_image(image), read_image(ImageRef(video, image.number))
        _, likeness, _, (x, y) = cv2.minMaxLoc(cv2.matchTemplate(frame, part, cv2.TM_CCOEFF_NORMED))
        if likeness < _SAME_PICTURE:
            return None
        regions.add((x, y, part.shape[0], part.shape[1]))
    return regions.pop() if len(regions) == 1 else None
