"""Writing finished tracks in another format."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from posefeed.core.files import visible
from posefeed.core.ownership import OutputFolder
from posefeed.errors import InputError
from posefeed.formats.in_step import in_step
from posefeed.formats.recordings import VideoFinder
from posefeed.formats.records import Record
from posefeed.formats.sessions import session_of, video_name
from posefeed.formats.track_kinds import kind_of
from posefeed.formats.tracks import READERS_3D, open_tracks
from posefeed.formats.tracks_3d import session_of_3d
from posefeed.tracks import MadeTracks, PoseTracks
from posefeed.video.index import VideoIndex, frame_times, index_video
from posefeed.writers.protocols import Writer, takes_3d


class Converter:
    """Converts files of tracks.

    Args:
        video: The tracks' video, or a folder of videos. None takes the one that they name, or that lies beside them.
        frames_per_second: The camera's rate. None takes the video's own times.
    """

    def __init__(self, video: Path | None = None, frames_per_second: float | None = None) -> None:
        self._find_video, self.frames_per_second = VideoFinder(video), frames_per_second

    def __call__(self, file: Path, folder: OutputFolder, stem: str, writer: Writer) -> Path:
        """Have `writer` write the tracks in `file` to `folder` under the name `stem`, and return the result's path."""
        name = stem + writer.suffix
        folder.check_spares([file], [name])
        if writer.suffix == ".csv":  # A table that has a record is another command's result.
            folder.check_free([f"{stem}.json"], keep_own=True)
        with folder.writing(name) as staged:
            tracks = open_tracks(file, or_3d=True)
            if tracks.dimensions == 3 and not takes_3d(writer):
                raise InputError(f"{file} holds 3D points, which only to=nwb, h5 or csv can store.")
            if tracks.dimensions == 3:
                video = self._add_session(tracks, file)
            else:
                video = tracks.video = self._find_video(tracks, file)
            blocks = partial(_fitted, tracks, file, _index_of(video), self.frames_per_second)
            writer.write(MadeTracks(tracks, blocks), staged)
        return folder.path / name

    def _add_session(self, tracks: PoseTracks, file: Path) -> Path | None:
        """Complete 3D `tracks` from their session's 2D ones, if those lie beside `file`. Return a video of theirs."""
        name = _session_in(file)
        records = (each for each in visible(file.parent, "*.json") if each.stem.rpartition("_")[0] == name)
        tables = (record.with_suffix(".csv") for record in records)
        if views := [open_tracks(table) for table in tables if table.is_file() and Record.of(table).video]:
            tracks.skeleton, tracks.model = tracks.skeleton or views[0].skeleton, tracks.model or views[0].model
            tracks.cameras_videos = [view.video for view in views if view.video]
        return self._find_video.named({name}, file) or next(iter(tracks.cameras_videos), None)


def _fitted(tracks: PoseTracks, file: Path, video: VideoIndex | None, rate: float | None) -> Iterator[PoseTracks]:
    """Yield the blocks of the `tracks` in `file`, with their times by the `rate` or the `video`.

    Raise `InputError`, at the latest after the last of them, if they are of another video.
    """
    outside, found = 0, 0
    for (block,) in in_step([tracks]):
        if video and block.dimensions == 2:
            outside += (block.keypoints > [1.1 * video.width, 1.1 * video.height]).any(axis=-1).sum()
            found += np.isfinite(block.keypoints[..., 0]).sum()
        times = _times(block.frame_index, rate, video, file)
        yield block.replace(time=times) if rate or block.time is None else block
    if video and outside > found / 4:
        raise InputError(f"Many points of {file} lie outside {video.path}, which is {video.width}x{video.height}.")


def recording_names(files: Iterable[Path]) -> list[str]:
    """Return a name for each recording whose tracks the `files` hold. A session's views and 3D points are one."""
    sessions = dict.fromkeys((file.parent.resolve(), _session_in(file)) for file in files)
    return [name for _, name in sessions]


def _session_in(file: Path) -> str:
    if kind_of(file) in READERS_3D:
        return session_of_3d(file)
    view = Record.of(file).view
    return (view and session_of(file.stem, view)) or video_name(file)


def _index_of(video: Path | None) -> VideoIndex | None:
    return index_video(video) if video and video.is_file() else None


def _times(frames: np.ndarray, rate: float | None, video: VideoIndex | None, file: Path) -> np.ndarray | None:
    """Return the seconds of the `frames` of `file`, by a `rate` or else by the `video`, which must have them all."""
    if video and frames.max() >= video.frame_count:
        raise InputError(f"{file} has a frame {frames.max()}, but {video.path} has only {video.frame_count} frames.")
    if rate:
        return frames / rate
    times = frame_times(video) if video else None
    return None if times is None else times[frames]
