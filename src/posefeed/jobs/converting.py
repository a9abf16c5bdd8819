"""Writing finished tracks in another format."""

from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

import numpy as np

from posefeed.core.files import existing_file, visible
from posefeed.core.ownership import OutputFolder
from posefeed.errors import InputError
from posefeed.formats.in_step import in_step
from posefeed.formats.records import Record
from posefeed.formats.sessions import session_of, video_name
from posefeed.formats.track_kinds import Kind, kind_of
from posefeed.formats.tracks import open_tracks
from posefeed.formats.tracks_3d import read_tracks_3d
from posefeed.tracks import LazyTracks, PoseTracks
from posefeed.video.container import videos_in
from posefeed.video.index import VideoIndex, frame_times, index_video
from posefeed.writers.protocols import Writer, Writer3D
from posefeed.writers.three_d import SUFFIX


class Converter:
    """Converts files of tracks.

    Args:
        video: The tracks' video, or a folder of videos. None takes the one that they name, or that lies beside them.
        frames_per_second: The camera's rate. None takes the video's own times.
    """

    def __init__(self, video: Path | None = None, frames_per_second: float | None = None) -> None:
        self.video, self.frames_per_second = video, frames_per_second
        self._videos_in = cache(videos_in)

    def __call__(self, file: Path, folder: OutputFolder, stem: str, writer: Writer) -> Path:
        """Have `writer` write the tracks in `file` to `folder` under the name `stem`, and return the result's path."""
        name = stem + writer.suffix
        folder.check_spares([file], [name])
        if writer.suffix == ".csv":  # A table that has a record is another command's result.
            folder.check_free([f"{stem}.json"], keep_own=True)
        with folder.writing(name) as staged:
            if kind_of(file) is not Kind.ANIPOSE_3D:
                writer.write(self._completed(open_tracks(file), file), staged)
            elif isinstance(writer, Writer3D):
                self._write_3d(file, writer, staged)
            else:
                raise InputError(f"{file} holds 3D points, which only to=nwb can store.")
        return folder.path / name

    def _completed(self, tracks: PoseTracks, file: Path) -> PoseTracks:
        if self.video or not (tracks.video and tracks.video.is_file()):
            names = {video_name(file), *([tracks.video.stem] if tracks.video else [])}
            tracks.video = self._find_video(names, file.parent) or tracks.video
        return _FittedTracks(tracks, file, self.frames_per_second)

    def _write_3d(self, file: Path, writer: Writer3D, path: Path) -> None:
        """The 2D tracks of the session, if they lie beside `file`, know its videos, its skeleton and its model."""
        points, name = read_tracks_3d(file), _session_in(file)
        records = (each for each in visible(file.parent, "*.json") if each.stem.rpartition("_")[0] == name)
        tables = (record.with_suffix(".csv") for record in records)
        views = [open_tracks(table) for table in tables if table.is_file() and Record.of(table).video]
        video = self._find_video({name}, file.parent) or (views[0].video if views else None)
        times = _times(points.frame_index, self.frames_per_second, _index_of(video), file)
        writer.write_3d({"": points}, times, views, path)

    def _find_video(self, names: set[str], beside: Path) -> Path | None:
        if self.video and not self.video.is_dir():
            return existing_file(self.video, "video")
        return next((video for video in self._videos_in(self.video or beside) if video.stem in names), None)


class _FittedTracks(LazyTracks):
    """The `tracks` in `file`, which are checked against their video and given their times as they are read."""

    def __init__(self, tracks: PoseTracks, file: Path, frames_per_second: float | None) -> None:
        self.describe_like(tracks)
        self._tracks, self._file, self._rate, self._index = tracks, file, frames_per_second, _index_of(tracks.video)

    def read_blocks(self) -> Iterator[PoseTracks]:
        """Yield the frames. Raise `InputError`, at the latest after the last of them, if they are of another video."""
        video, outside, found = self._index, 0, 0
        for (block,) in in_step([self._tracks]):
            if video:
                outside += (block.keypoints > [1.1 * video.width, 1.1 * video.height]).any(axis=-1).sum()
                found += np.isfinite(block.keypoints[..., 0]).sum()
            times = _times(block.frame_index, self._rate, video, self._file)
            yield block.replace(time=times) if self._rate or block.time is None else block
        if video and outside > found / 4:
            size = f"{video.width}x{video.height}"
            raise InputError(f"Many points of {self._file} lie outside {video.path}, which is {size}.")


def recording_names(files: Iterable[Path]) -> list[str]:
    """Return a name for each recording whose tracks the `files` hold. A session's views and 3D points are one."""
    sessions = dict.fromkeys((file.parent.resolve(), _session_in(file)) for file in files)
    return [name for _, name in sessions]


def _session_in(file: Path) -> str:
    if kind_of(file) is Kind.ANIPOSE_3D:
        return file.stem.removesuffix(Path(SUFFIX).stem)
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
