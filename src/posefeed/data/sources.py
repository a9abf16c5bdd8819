"""Warnings about labels whose pictures may not be the ones that posefeed trains or predicts on."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from posefeed.data.project import Project
from posefeed.errors import PosefeedError, some_of
from posefeed.formats.image_files import is_turned
from posefeed.formats.images import ImageRef
from posefeed.formats.labels import Instance
from posefeed.geometry.spaces import Size
from posefeed.video.container import open_video
from posefeed.video.gaps import describe_gaps
from posefeed.video.index import frame_times, index_video


def turned_images(instances: Sequence[Instance]) -> list[str]:
    """Return a warning if some of the `instances` lie on images with an EXIF rotation that is not applied to them."""
    images = dict.fromkeys(
        i.image for i in instances if i.image.frame is None and not (i.image.upright or i.stated_size)
    )
    if turned := [image.path for image in images if is_turned(image.path)]:
        return [
            f"{some_of(turned, 2)}: the EXIF rotation is not applied, since the labels do not say whether it was when "
            "they were made. If `posefeed preview` shows them off the animal, save the images upright, as with "
            "`mogrify -auto-orient`."
        ]
    return []


def frames_after_gaps(images: Iterable[ImageRef]) -> list[str]:
    """Return a warning for each video that dropped frames before one of these readable, labelled `images`."""
    last: dict[Path, int] = {}
    for image in images:
        if image.frame is not None and image.dataset is None:
            last[image.path] = max(image.frame, last.get(image.path, 0))
    warnings = []
    for path, frame in last.items():
        times = frame_times(video := index_video(path))
        if times is not None and (gaps := describe_gaps(times[: frame + 1], video.container)):
            warnings.append(
                f"{path} has labels after a gap between its frames: {gaps}. SLEAP finds a frame by its time, so the "
                "labels may belong to other pictures. If `posefeed preview` shows them off the animal, replace the "
                "video with the result of `ffmpeg -i IN -fps_mode cfr OUT`, and look again."
            )
    return warnings


def cropped_frames(project: Project, sizes: dict[ImageRef, Size]) -> list[str]:
    """Return a warning for each folder of labelled images that show their video's frames only in part, or rescaled.

    Args:
        project: Gives the videos, and the regions that DeepLabCut cut from them.
        sizes: The height and width of each labelled image.
    """
    shapes = defaultdict(set)
    for image, size in sizes.items():
        if image.frame is None:
            shapes[image.recording].add(size)
    videos, warnings = {video.stem: video for video in project.videos}, []
    for name, found in shapes.items():
        sides = None  # Sorted, since a rotation tag may swap them.
        with suppress(KeyError, PosefeedError):
            container, stream = open_video(videos[name])
            with container:
                sides = sorted((stream.height, stream.width))
        x, y, h, w = project.crops.get(name, (0, 0, 0, 0))
        others = [size for size in found if sides and sorted(size) != sides]
        if (h, w) in others or ((h, w) in found and not sides and (x or y)):
            warnings.append(
                f"The labelled frames of {name} were cut from its video by `crop: {x}, {x + w}, {y}, {y + h}` in "
                "config.yaml, so the model would see whole frames at another scale. Predict with bbox=FILE, a box "
                f"file with x={x}, y={y}, h={h}, w={w} for every frame."
            )
        elif others:
            warnings.append(
                f"{videos[name]} is not of the size of its labelled frames, which are {others[0][1]}x{others[0][0]}. "
                "If they were cropped from it, predict with bbox=FILE, a box file with that region for every frame."
            )
    return warnings
