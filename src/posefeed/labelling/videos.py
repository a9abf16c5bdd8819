"""A project's videos. Frames are filed under their video's name, so two with one name would share their labels."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from posefeed.core.files import describe_file
from posefeed.errors import InputError, some_of
from posefeed.formats.images import ImageRef, read_image
from posefeed.labelling.protocols import Contents
from posefeed.labelling.rounds import images_of
from posefeed.video.container import videos_in
from posefeed.video.index import index_video

log = logging.getLogger(__name__)

_SAME_FRAME = 3  # The mean difference, in levels of 255, that compression may leave between an image and its frame.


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
            link.symlink_to(video.resolve())
        except OSError as error:
            log.warning("%s cannot be linked (%s). To train on video, copy it to %s.", video, error.strerror, folder)


def _shows(video: Path, frame: int, image: ImageRef) -> bool:
    if frame >= index_video(video).frame_count:
        return False
    ours, theirs = read_image(image), read_image(ImageRef(video, frame))
    return ours.shape == theirs.shape and np.abs(ours.astype(int) - theirs).mean() < _SAME_FRAME
