"""Finding the poses that any tool's prediction file has for labelled images."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from posefeed.errors import InputError, some_of
from posefeed.formats.images import ImageRef
from posefeed.formats.labels.sleap import read_sleap_predictions
from posefeed.formats.problems import Problems
from posefeed.formats.sessions import video_name
from posefeed.formats.sheet import SheetFile
from posefeed.formats.table import from_text_cell
from posefeed.formats.track_tables import points_of
from posefeed.tracks import BLOCK_FRAMES


@dataclass(frozen=True)
class PredictedPoses:
    """What one file predicts for one labelled image.

    Attributes:
        image: The labelled image.
        keypoint_names: The file's K keypoints.
        poses: (A, K, 3) x and y in source pixels, and confidence, for A animals. An absent point is NaN.
        individuals: The name of each animal's track, or None where it has none.
    """

    image: ImageRef
    keypoint_names: list[str]
    poses: np.ndarray
    individuals: Sequence[str | None]


def predicted_poses(path: Path, images: Sequence[ImageRef], *, is_alone: bool) -> Iterator[PredictedPoses]:
    """Yield what a file predicts for some images. A table may have any length.

    A row that names an image belongs to the labelled one with that name and folder name. A row with a frame number
    belongs to the labelled image with that number, in the recording that the file is named after.

    Args:
        path: A SLEAP file, or a CSV or H5 in DeepLabCut's layout.
        images: The labelled images.
        is_alone: Whether this is the only file. It may then have any name, if the labels are of one recording.
    """
    finder = _ImageFinder(images)
    only = finder.recordings[0] if is_alone and len(finder.recordings) == 1 else None
    return _in_sleap_file(path, finder, only) if path.suffix.lower() == ".slp" else _in_table(path, finder, only)


def _in_sleap_file(path: Path, finder: "_ImageFinder", only: str | None) -> Iterator[PredictedPoses]:
    instances = list(read_sleap_predictions(path))
    has_one_video = len({shown.recording for shown, *_ in instances}) == 1
    for shown, skeleton, pose, track, _ in instances:
        recording = only if only and has_one_video else shown.recording
        if image := finder.named(str(shown)) if shown.frame is None else finder.frame(recording, shown.frame):
            yield PredictedPoses(image, skeleton.node_names, pose[None], [track])


def _in_table(path: Path, finder: "_ImageFinder", only: str | None) -> Iterator[PredictedPoses]:
    problems, recording = Problems(), only or video_name(path)
    numbered: set[ImageRef] = set()
    for sheet in SheetFile(path, "prediction file").blocks(problems, rows=BLOCK_FRAMES):
        problems.report_and_raise()
        problems.warnings.clear()
        sheet = sheet.animals_only()
        for key, poses in zip(sheet.keys, points_of(sheet, path), strict=True):
            if image := finder.frame(recording, int(key)) if key.isdecimal() else finder.named(from_text_cell(key)):
                if image in numbered:
                    raise InputError(f"{path}: frame {key} is repeated. Keep one row for each frame.")
                numbered |= {image} if key.isdecimal() else set()
                yield PredictedPoses(image, sheet.keypoint_names, poses, sheet.individuals)
    problems.report_and_raise()


class _ImageFinder:
    def __init__(self, images: Sequence[ImageRef]) -> None:
        self.recordings = list(dict.fromkeys(image.recording for image in images))
        self._by_name: dict[tuple[str, ...], list[ImageRef]] = defaultdict(list)
        self._by_number: dict[tuple[str, int | None], list[ImageRef]] = defaultdict(list)
        for image in dict.fromkeys(images):
            for parts in {_tail(str(image)), _tail(str(image))[-1:]}:
                self._by_name[parts].append(image)
            self._by_number[image.recording, image.number].append(image)

    def named(self, text: str) -> ImageRef | None:
        return _only(self._by_name.get(_tail(text), []), text)

    def frame(self, recording: str, number: int) -> ImageRef | None:
        return _only(self._by_number.get((recording, number), []), f"Frame {number} of {recording}")


def _tail(text: str) -> tuple[str, ...]:
    return PurePosixPath(text.replace("\\", "/")).parts[-2:]


def _only(images: list[ImageRef], what: str) -> ImageRef | None:
    if len(images) > 1:
        raise InputError(f"{what} could be any of the labelled images {some_of(images, 3)}. Evaluate them apart.")
    return images[0] if images else None
