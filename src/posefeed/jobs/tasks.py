"""From the inputs to a list of what to predict, each with output names of its own."""

import glob
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from posefeed.core.files import describe_file, existing_file
from posefeed.errors import InputError
from posefeed.formats.boxes import BOX_SUFFIX
from posefeed.formats.sessions import Sessions, view_of
from posefeed.jobs.inputs import distinct_names, name_at
from posefeed.jobs.resumable_csv import video_recorded
from posefeed.video.container import videos_in


@dataclass(frozen=True)
class CameraVideo:
    """One camera's video.

    Attributes:
        video: Its path.
        name: The name of its output files, without their suffixes.
        view: The camera's name, or "" if that is unknown.
        boxes: The box file that it is cropped by, if any.
        individual: The name of the animal in those boxes, if the file's name has one.
    """

    video: Path
    name: str
    view: str = ""
    boxes: Path | None = None
    individual: str | None = None


@dataclass(frozen=True)
class Task:
    """One animal in one video, or in the videos of one session.

    Attributes:
        name: The name of the session's own files, and of its line in the log.
        shots: The video of each camera.
        calibration: The cameras' calibration file, if there is one.
    """

    name: str
    shots: list[CameraVideo]
    calibration: Path | None = None


def video_tasks(videos: list[Path], views: Sequence[str]) -> list[Task]:
    """Return a task for each of the `videos` by itself. If its name has one of the `views`, that is noted."""
    return [
        Task(name, [CameraVideo(video, name, view_of(video.stem, views) or "")])
        for video, name in zip(videos, distinct_names(videos), strict=True)
    ]


def session_tasks(sessions: Sessions, views: Sequence[str]) -> list[Task]:
    """Return a task for each of the `sessions`, whose videos are in the order of `views`."""

    def shot(session: str, view: str, video: Path) -> CameraVideo:
        return CameraVideo(video, video.stem if video.stem == f"{session}-{view}" else f"{session}_{view}", view)

    return [
        Task(session, [shot(session, view, video) for view, video in zip(views, videos, strict=True)])
        for session, videos in sessions.items()
    ]


def with_boxes(tasks: list[Task], bbox: Path) -> list[Task]:
    """Give the `tasks` their box files from `bbox`. Files `<video>_<individual>_bbox.csv` make one per animal."""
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
                replace(
                    shot,
                    name=shot.name + animal,
                    boxes=bbox / f"{stem}{animal}{BOX_SUFFIX}",
                    individual=animal[1:] or None,
                )
                for shot, stem in zip(task.shots, stems, strict=True)
            ]
            boxed.append(replace(task, name=task.name + animal, shots=cropped))
    return boxed


def with_unique_names(task: Task, folder: Path) -> Task:
    """Return `task`, with its videos' folders before its names if other videos' results in `folder` have those names.

    A video that already has results there keeps their name, whichever other videos it now comes with.
    """
    if earlier := _earlier_name(task, folder):
        return Task(earlier, [replace(task.shots[0], name=earlier)])
    for prefix in prefixes_for(task.shots[0].video.absolute()):
        if not any(_is_another_video(video_recorded(folder, prefix + shot.name), shot.video) for shot in task.shots):
            return replace(task, name=prefix + task.name, shots=[replace(s, name=prefix + s.name) for s in task.shots])
    raise InputError(
        f"{folder} already holds the results of other videos called {task.name}. Choose another output_dir."
    )


def prefixes_for(path: Path) -> list[str]:
    """Return what may go before a name to tell the absolute `path` from others: nothing, then more and more folders."""
    folders = path.parent.parts[1:]
    return ["".join(f"{name}_" for name in folders[start:]) for start in range(len(folders), -1, -1)]


def _earlier_name(task: Task, folder: Path) -> str | None:
    video, *others = (shot.video for shot in task.shots)
    names = [name_at(video, level) for level in range(len(video.absolute().parts))]
    if others or task.name not in names:
        return None
    return next(
        (name for name in names if Path(video_recorded(folder, name).get("path", "")).resolve() == video.resolve()),
        None,
    )


def _is_another_video(recorded: dict[str, Any], video: Path) -> bool:
    """A video that was changed in place, or moved, is the same one."""
    if not recorded or Path(recorded.get("path", "")).resolve() == video.resolve() or not video.is_file():
        return False
    return recorded.get("sampled_xxh3") != describe_file(video)["sampled_xxh3"]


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
