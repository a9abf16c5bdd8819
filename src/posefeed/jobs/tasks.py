"""From the inputs to a list of what to predict, each with output names of its own."""

import glob
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from posefeed.core.files import existing_file, prefixes_for
from posefeed.errors import InputError
from posefeed.formats.boxes import BOX_SUFFIX
from posefeed.formats.records import Record, RecordedVideo
from posefeed.formats.sessions import Sessions, view_of
from posefeed.jobs.inputs import distinct_names, name_at
from posefeed.jobs.tables import PARTIAL_TABLE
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
class Recording:
    """One animal in one video, or in the videos of one session.

    Attributes:
        name: The name of the session's own files, and of its line in the log.
        cameras: The video of each camera.
        calibration: The cameras' calibration file, if there is one.
    """

    name: str
    cameras: list[CameraVideo]
    calibration: Path | None = None

    @property
    def boxes(self) -> list[Path | None]:
        """The box file of each camera, if it has one."""
        return [camera.boxes for camera in self.cameras]


def recordings_of_videos(videos: list[Path], views: Sequence[str]) -> list[Recording]:
    """Return a recording for each of the `videos` by itself. If its name has one of the `views`, that is noted."""
    return [
        Recording(name, [CameraVideo(video, name, view_of(video.stem, views) or "")])
        for video, name in zip(videos, distinct_names(videos), strict=True)
    ]


def recordings_of_sessions(sessions: Sessions, views: Sequence[str]) -> list[Recording]:
    """Return a recording for each of the `sessions`, whose videos are in the order of `views`."""

    def camera(session: str, view: str, video: Path) -> CameraVideo:
        return CameraVideo(video, video.stem if video.stem == f"{session}-{view}" else f"{session}_{view}", view)

    return [
        Recording(session, [camera(session, view, video) for view, video in zip(views, videos, strict=True)])
        for session, videos in sessions.items()
    ]


def with_boxes(recordings: list[Recording], bbox: Path) -> list[Recording]:
    """Give the `recordings` their box files from `bbox`. Files `<video>_<individual>_bbox.csv` make one per animal."""
    cameras = [camera for recording in recordings for camera in recording.cameras]
    if not bbox.is_dir():
        existing_file(bbox, "box file")
        if len(cameras) > 1:
            raise InputError(
                f"bbox={bbox} is one file for {len(cameras)} videos. Give a folder of <video>_bbox.csv files."
            )
        return [replace(recording, cameras=[replace(recording.cameras[0], boxes=bbox)]) for recording in recordings]
    folders = {camera.video.parent for camera in cameras if camera.video.parent.is_dir()}
    known = {video.stem for folder in folders for video in videos_in(folder)} | {camera.name for camera in cameras}
    boxed = []
    for recording in recordings:
        stems = [camera.name if len(recording.cameras) > 1 else camera.video.stem for camera in recording.cameras]
        for animal in dict.fromkeys(animal for stem in stems for animal in _individuals(bbox, stem, known)):
            cropped = [
                replace(
                    camera,
                    name=camera.name + animal,
                    boxes=bbox / f"{stem}{animal}{BOX_SUFFIX}",
                    individual=animal[1:] or None,
                )
                for camera, stem in zip(recording.cameras, stems, strict=True)
            ]
            boxed.append(replace(recording, name=recording.name + animal, cameras=cropped))
    return boxed


def with_unique_names(recording: Recording, folder: Path) -> Recording:
    """Return `recording`, with its videos' folders before its names if other results in `folder` have those names.

    A video that already has results there keeps their name, whichever other videos it now comes with.
    """
    if earlier := _earlier_name(recording, folder):
        return Recording(earlier, [replace(recording.cameras[0], name=earlier)])
    for prefix in prefixes_for(recording.cameras[0].video.absolute()):
        if not any(
            _is_another_video(_video_recorded(folder, prefix + camera.name), camera.video)
            for camera in recording.cameras
        ):
            return replace(
                recording,
                name=prefix + recording.name,
                cameras=[replace(each, name=prefix + each.name) for each in recording.cameras],
            )
    raise InputError(
        f"{folder} already holds the results of other videos called {recording.name}. Choose another output_dir."
    )


def _earlier_name(recording: Recording, folder: Path) -> str | None:
    video, *others = (camera.video for camera in recording.cameras)
    names = [name_at(video, level) for level in range(len(video.absolute().parts))]
    if others or recording.name not in names:
        return None
    return next((name for name in names if _lies_at(_video_recorded(folder, name), video)), None)


def _video_recorded(folder: Path, name: str) -> RecordedVideo | None:
    """Return the video of the results called `name` in `folder`, whether they are finished or not."""
    return Record.of(folder / f"{name}.csv").video or Record.of(folder / f"{name}{PARTIAL_TABLE}").video


def _lies_at(recorded: RecordedVideo | None, video: Path) -> bool:
    return recorded is not None and Path(recorded.path).resolve() == video.resolve()


def _is_another_video(recorded: RecordedVideo | None, video: Path) -> bool:
    """A video that was changed in place, or moved, is the same one."""
    return bool(recorded and video.is_file() and not _lies_at(recorded, video) and not recorded.has_contents_of(video))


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
