"""From the inputs to a list of what to predict, each with output names of its own."""

import glob
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from posefeed.errors import InputError, MissingFileError
from posefeed.files import existing_file
from posefeed.formats.boxes import BOX_SUFFIX
from posefeed.formats.sessions import Sessions, view_of
from posefeed.video.container import videos_in

OVERLAY_SUFFIX = "_overlay.mp4"
DRAWING_SUFFIX = "_3d.mp4"


@dataclass(frozen=True)
class Shot:
    """One camera's video."""

    video: Path
    name: str  # Of the output files, without their suffixes.
    view: str = ""
    boxes: Path | None = None


@dataclass(frozen=True)
class Task:
    """One animal in one video, or in the videos of one session."""

    name: str
    shots: list[Shot]
    calibration: Path | None = None


def find_videos(inputs: Sequence[Path]) -> list[Path]:
    return list(dict.fromkeys(video for path in inputs for video in _videos(path)))


def video_tasks(videos: list[Path], views: Sequence[str]) -> list[Task]:
    """A task for each video by itself. Its view is noted if its name has one."""
    return [
        Task(name, [Shot(video, name, view_of(video.stem, views) or "")])
        for video, name in zip(videos, _output_names(videos), strict=True)
    ]


def session_tasks(sessions: Sessions, views: Sequence[str]) -> list[Task]:
    """Outputs are named after their video; or `<session>_<view>`, where a table gave videos with other names."""

    def shot(session: str, view: str, video: Path) -> Shot:
        return Shot(video, video.stem if video.stem == f"{session}-{view}" else f"{session}_{view}", view)

    return [
        Task(session, [shot(session, view, video) for view, video in zip(views, videos, strict=True)])
        for session, videos in sessions.items()
    ]


def with_boxes(tasks: list[Task], bbox: Path) -> list[Task]:
    """The tasks with their box files; one task per individual, where there are `<video>_<individual>_bbox.csv`."""
    shots = [shot for task in tasks for shot in task.shots]
    if not bbox.is_dir():
        existing_file(bbox, "box file")
        if len(shots) > 1:
            raise InputError(
                f"bbox={bbox} is one file for {len(shots)} videos. Give a folder of <video>_bbox.csv files."
            )
        return [replace(task, shots=[replace(task.shots[0], boxes=bbox)]) for task in tasks]
    folders = {shot.video.parent for shot in shots if shot.video.parent.is_dir()}
    known = {video.stem for folder in folders for video in videos_in(folder)} | {shot.name for shot in shots}
    boxed = []
    for task in tasks:
        stems = [shot.name if len(task.shots) > 1 else shot.video.stem for shot in task.shots]
        for animal in dict.fromkeys(animal for stem in stems for animal in _individuals(bbox, stem, known)):
            cropped = [
                replace(shot, name=shot.name + animal, boxes=bbox / f"{stem}{animal}{BOX_SUFFIX}")
                for shot, stem in zip(task.shots, stems, strict=True)
            ]
            boxed.append(replace(task, name=task.name + animal, shots=cropped))
    return boxed


def _individuals(folder: Path, stem: str, known: set[str]) -> list[str]:
    """What each of a video's box files adds to its name."""
    # `a_b_bbox.csv` belongs to the video `a_b` if there is one, and otherwise to the individual `b` of the video `a`.
    longer = tuple(f"{other}_" for other in known if other.startswith(f"{stem}_"))
    each = [
        path.name
        for path in sorted(folder.glob(f"{glob.escape(stem)}_*{BOX_SUFFIX}"))
        if not path.name.startswith(longer)
    ]
    if (folder / f"{stem}{BOX_SUFFIX}").exists() or not each:
        return [""]
    return [name.removeprefix(stem).removesuffix(BOX_SUFFIX) for name in each]


def _videos(path: Path) -> list[Path]:
    if not path.exists():
        raise MissingFileError(f"input {path} does not exist. Give a video, or a folder of videos.")
    found = (
        [video for video in videos_in(path) if not video.name.endswith((OVERLAY_SUFFIX, DRAWING_SUFFIX))]
        if path.is_dir()
        else [path]
    )
    if not found:
        raise MissingFileError(f"input {path} holds no video. Folders inside it are not searched.")
    return found


def _output_names(videos: list[Path]) -> list[str]:
    """Each video's stem; with its extension or folder too where stems are alike, whatever their case."""
    names = [video.stem for video in videos]
    for longer in (
        lambda video: f"{video.stem}_{video.suffix[1:]}",
        lambda video: f"{video.absolute().parent.name}_{video.stem}_{video.suffix[1:]}",
    ):
        uses = Counter(name.lower() for name in names)
        names = [longer(video) if uses[name.lower()] > 1 else name for video, name in zip(videos, names, strict=True)]
    if len({name.lower() for name in names}) < len(names):
        raise InputError("Some of the videos have the same name and folder name. Predict them into separate folders.")
    return names
