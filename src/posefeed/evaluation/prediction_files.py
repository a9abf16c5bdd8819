"""Setting any tool's prediction files beside labels, or beside true tracks."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path, PurePosixPath

import numpy as np

from posefeed.errors import InputError, Problems, some_of
from posefeed.evaluation.comparison import Comparison
from posefeed.formats.images import ImageRef
from posefeed.formats.labels import Instance, Labels, read_labels
from posefeed.formats.labels.model import concatenate
from posefeed.formats.labels.sleap import UNTRACKED
from posefeed.formats.listed_poses import ListedTracks
from posefeed.formats.records import Record
from posefeed.formats.sessions import video_name
from posefeed.formats.sheet import SheetFile
from posefeed.formats.text import from_text_cell
from posefeed.formats.track_kinds import Kind, has_placed_poses, kind_of
from posefeed.formats.track_tables import points_of
from posefeed.formats.tracks import READERS_3D, SUFFIXES, open_poses
from posefeed.formats.tracks_3d import AniposeTracks, session_of_3d
from posefeed.tracks import BLOCK_FRAMES, PoseTracks

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PredictedPoses:
    """What one file predicts for one labelled image.

    Attributes:
        image: The labelled image.
        keypoint_names: The file's K keypoints.
        poses: (A, K, 3) x and y in source pixels, and confidence, for A animals. An absent point is NaN.
        individuals: The name of each animal's track, which is empty or None where it has none.
    """

    image: ImageRef
    keypoint_names: list[str]
    poses: np.ndarray
    individuals: Sequence[str | None]


def predicted_poses(path: Path, labels: Labels, *, is_alone: bool) -> Iterator[PredictedPoses]:
    """Yield what a file of any length predicts for the labelled images, even where it has found nothing.

    A row that names an image belongs to the labelled one with that name and folder name. A row with a frame number
    belongs to the labelled image with that number, in the recording that the file names or is named after.

    Args:
        path: A file in any format of tracks, or a table whose rows name images.
        labels: The labelled frames.
        is_alone: Whether this is the only file. It may then have any name, if the labels are of one recording.
    """
    finder = _ImageFinder([instance.image for instance in labels.instances])
    if kind_of(path) in (Kind.IMAGE_POSES, Kind.LABELS) and path.suffix.lower() != ".slp":
        yield from _in_table_of_images(path, finder)
        return
    videos = open_poses(path, "predictions", or_3d=True)
    if any(tracks.dimensions != labels.keypoints.shape[-1] for tracks in videos.values()):
        raise InputError(f"{path} and the labels must both be 2D, or both 3D. `posefeed triangulate` makes 3D tracks.")
    # A video's tracks are in its frame's pixels, and a label may be in those of a part that was cut from the frame.
    corners = {each.image: (*each.cut.region[:2], 0) for each in labels.instances if each.cut}
    for video, tracks in videos.items():
        names = [video_name(video), *([tracks.video.stem] if tracks.video else [])]
        if len(videos) == 1:
            names += [_recording_of(path), *(finder.recordings if is_alone and len(finder.recordings) == 1 else [])]
        recording = next((name for name in names if name in finder.recordings), names[0])
        stills = tracks.images if isinstance(tracks, ListedTracks) else ()
        images = dict(enumerate(map(finder.named, stills))) or finder.frames(recording)
        for image, poses in _poses_in(tracks, images, path):
            is_found, corner = np.isfinite(poses).any(axis=(1, 2)), 0 if stills else corners.get(image, 0)
            individuals = list(compress(tracks.columns.individuals or [""], is_found))
            yield PredictedPoses(image, tracks.keypoint_names, poses[is_found] - corner, individuals)


def _recording_of(path: Path) -> str:
    return session_of_3d(path) if kind_of(path) in READERS_3D else video_name(path)


def _poses_in(
    tracks: PoseTracks, images: Mapping[int, ImageRef | None], path: Path
) -> Iterator[tuple[ImageRef, np.ndarray]]:
    """Yield those `images`, given by frame number, that the `tracks` at `path` cover, and their (A, K, 3) poses."""
    unseen = {number: image for number, image in images.items() if image}
    for block in tracks.blocks():
        for number, poses in zip(block.frame_index.tolist(), block.table(), strict=True):
            if images.get(number):
                if number not in unseen:
                    raise InputError(f"{path}: frame {number} is repeated. Keep one row for each frame.")
                yield unseen.pop(number), poses
    if tracks.omits_empty_frames:
        yield from ((image, np.empty((0, len(tracks.keypoint_names), len(tracks.coords)))) for image in unseen.values())


def _in_table_of_images(path: Path, finder: "_ImageFinder") -> Iterator[PredictedPoses]:
    problems = Problems()
    for sheet in SheetFile(path, "prediction file").blocks(problems, rows=BLOCK_FRAMES):
        problems.report_and_raise()
        problems.warnings.clear()
        sheet = sheet.animals_only()
        for key, poses in zip(sheet.keys, points_of(sheet, path), strict=True):
            if image := finder.named(from_text_cell(key)):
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

    def frames(self, recording: str) -> dict[int, ImageRef | None]:
        return {
            number: _only(images, f"Frame {number} of {recording}")
            for (name, number), images in self._by_number.items()
            if name == recording and number is not None
        }


def _tail(text: str) -> tuple[str, ...]:
    return PurePosixPath(text.replace("\\", "/")).parts[-2:]


def _only(images: list[ImageRef], what: str) -> ImageRef | None:
    if len(images) > 1:
        raise InputError(f"{what} could be any of the labelled images {some_of(images, 3)}. Evaluate them apart.")
    return images[0] if images else None


def compare_files(files: Sequence[Path], labels: Labels) -> Comparison:
    """Return the predictions in the `files` beside those frames and keypoints of the `labels` that they cover."""
    found = _read(files, labels)
    predicted_names = {name for each in found for name in each.keypoint_names}
    names = [name for name in labels.keypoint_names if name in predicted_names]
    if not names:
        raise InputError(
            f"{some_of(files)} has the keypoints {some_of(sorted(predicted_names), 20)}, and the labels have "
            f"{some_of(labels.keypoint_names, 20)}. They must share at least one name."
        )
    if others := predicted_names.symmetric_difference(labels.keypoint_names):
        log.warning("Only one of the predictions and the labels has %s, which go unmeasured.", some_of(sorted(others)))
    covered = {each.image for each in found}
    if lacking := {instance.image for instance in labels.instances} - covered:
        log.warning(
            "%d labelled frames have no prediction, and go unmeasured: %s.",
            len(lacking),
            some_of(sorted(map(str, lacking)), 2),
        )
    labels = labels.take(row for row, instance in enumerate(labels.instances) if instance.image in covered)
    poses = np.concatenate([_with_keypoints(each, names) for each in found])
    images = [each.image for each in found for _ in each.poses]
    tracks, there = [name for each in found for name in each.individuals], np.isfinite(poses).any(axis=(1, 2))
    paired = Comparison.nearest_first(labels.with_keypoints(names), poses[there], list(compress(images, there)))
    return replace(paired, individuals=[name or "" for name in compress(tracks, there)] if any(tracks) else ())


def _read(files: Sequence[Path], labels: Labels) -> list[PredictedPoses]:
    images, found = [instance.image for instance in labels.instances], []
    sources: dict[tuple[ImageRef, str | None], Path] = {}
    is_alone = len(files) == 1 or len(set(map(_recording_of, files))) == 1
    for file in files:
        animal = Record.of(file).individual if kind_of(file) is Kind.ANIPOSE_3D else None  # Each has its own file.
        for each in predicted_poses(file, labels, is_alone=is_alone):
            if (first := sources.setdefault((each.image, animal), file)) != file:
                raise InputError(f"Both {first} and {file} predict {each.image}. Evaluate them apart.")
            found.append(each)
    if not found:
        raise InputError(
            f"{some_of(files)} has no prediction for a labelled frame, such as {images[0]}. Rows must name the images, "
            "or the file must be named after its recording: "
            f"{some_of(dict.fromkeys(image.recording for image in images))}."
        )
    return found


def _with_keypoints(predicted: PredictedPoses, names: list[str]) -> np.ndarray:
    columns = [predicted.keypoint_names.index(name) if name in predicted.keypoint_names else -1 for name in names]
    return np.pad(predicted.poses, [(0, 0), (0, 1), (0, 0)], constant_values=np.nan)[:, columns]


def read_labels_or_tracks(path: Path) -> Labels:
    """Read the label file at `path`, or the tracks in it. A SLEAP file is tracks if nobody has placed a pose in it."""
    kind = kind_of(path) if path.is_file() and path.suffix.lower() in SUFFIXES else Kind.LABELS
    if kind in (Kind.LABELS, Kind.IMAGE_POSES, Kind.DAMAGED) or (kind is Kind.SLEAP and has_placed_poses(path)):
        return read_labels(path)
    return concatenate(
        [_as_labels(tracks, video, path) for video, tracks in open_poses(path, "predictions", or_3d=True).items()]
    )


def check_same_axes(predictions: Sequence[Path], labels: Sequence[Path]) -> None:
    """3D points are compared as they are written. Raise `InputError` if their files say that the axes differ."""
    ours, theirs = (
        {
            tuple(axes.round(4).flat)
            for file in files
            if kind_of(file) is Kind.ANIPOSE_3D and (axes := AniposeTracks(file).axes) is not None
        }
        for files in (predictions, labels)
    )
    if ours and theirs and ours.isdisjoint(theirs):
        raise InputError(
            f"{some_of(predictions)} and {some_of(labels)} have different axes, by their M_ and center_ columns. "
            "Triangulate both in the same axes, or delete those columns if they are wrong."
        )


def _as_labels(tracks: PoseTracks, video: Path, path: Path) -> Labels:
    """Tracks that name no `video` belong to the one that their file at `path` is named after."""
    video, instances, points = path.with_name(f"{_recording_of(path)}.mp4") if video == path else video, [], []
    names = [name or f"{UNTRACKED}{place}" for place, name in enumerate(tracks.individuals)]
    for block in tracks.blocks():
        is_there = np.isfinite(block.keypoints).any(axis=(2, 3))
        for row, animal in np.argwhere(is_there):
            frame = int(block.frame_index[row])
            instances.append(Instance(ImageRef(video, frame), f"{path}, frame {frame}", names[animal]))
        points.append(block.keypoints[is_there])
    keypoints = np.concatenate(points)
    labels = Labels(tracks.keypoint_names, instances, keypoints, np.zeros(keypoints.shape[:2], bool))
    return labels.noting_blanks("hidden")
