"""Writing finished tracks in another format."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from posefeed.core.files import existing_file, visible
from posefeed.core.ownership import OutputFolder
from posefeed.errors import InputError
from posefeed.formats.records import Record
from posefeed.formats.sessions import session_of, video_name
from posefeed.formats.track_kinds import Kind, kind_of
from posefeed.formats.tracks import open_tracks, read_tracks
from posefeed.formats.tracks_3d import read_tracks_3d
from posefeed.tracks import PoseTracks
from posefeed.video.container import videos_in
from posefeed.video.index import VideoIndex, frame_times, index_video
from posefeed.writers.protocols import Writer, Writer3D
from posefeed.writers.three_d import SUFFIX


@dataclass(frozen=True)
class Converter:
    """Converts files of tracks.

    Attributes:
        folder: Where the results go.
        video: The tracks' video, or a folder of videos. None takes the one that they name, or that lies beside them.
        frames_per_second: The camera's rate. None takes the video's own times.
    """

    folder: OutputFolder
    video: Path | None = None
    frames_per_second: float | None = None

    def __call__(self, file: Path, stem: str, writer: Writer) -> Path:
        """Have `writer` write the tracks in `file` under the name `stem`, and return the path of the result."""
        name = stem + writer.suffix
        self.folder.check_spares([file], [name])
        if writer.suffix == ".csv":  # A table that has a record is another command's result.
            self.folder.check_free([f"{stem}.json"], keep_own=True)
        with self.folder.writing(name) as staged:
            if kind_of(file) is not Kind.ANIPOSE_3D:
                writer.write(self._completed(read_tracks(file), file), staged)
            elif isinstance(writer, Writer3D):
                self._write_3d(file, writer, staged)
            else:
                raise InputError(f"{file} holds 3D points, which only to=nwb can store.")
        return self.folder.path / name

    def _completed(self, tracks: PoseTracks, file: Path) -> PoseTracks:
        if self.video or not (tracks.video and tracks.video.is_file()):
            names = {video_name(file), *([tracks.video.stem] if tracks.video else [])}
            tracks.video = self._find_video(names, file.parent) or tracks.video
        if (np.diff(tracks.frame_index) <= 0).any():
            raise InputError(f"{file} has frames that are repeated or out of order. Sort its rows.")
        if tracks.video and tracks.video.is_file():
            _check_fits(tracks, index_video(tracks.video), file)
        if self.frames_per_second or tracks.time is None:
            tracks.time = self._times(tracks.frame_index, tracks.video, file)
        return tracks

    def _write_3d(self, file: Path, writer: Writer3D, path: Path) -> None:
        """The 2D tracks of the session, if they lie beside `file`, know its videos, its skeleton and its model."""
        points, name = read_tracks_3d(file), _session_in(file)
        records = (each for each in visible(file.parent, "*.json") if each.stem.rpartition("_")[0] == name)
        tables = (record.with_suffix(".csv") for record in records)
        views = [open_tracks(table) for table in tables if table.is_file() and Record.of(table).video]
        video = self._find_video({name}, file.parent) or (views[0].video if views else None)
        writer.write_3d({"": points}, self._times(points.frame_index, video, file), views, path)

    def _find_video(self, names: set[str], beside: Path) -> Path | None:
        if self.video and not self.video.is_dir():
            return existing_file(self.video, "video")
        return next((video for video in videos_in(self.video or beside) if video.stem in names), None)

    def _times(self, frames: np.ndarray, video: Path | None, file: Path) -> np.ndarray | None:
        if self.frames_per_second:
            return frames / self.frames_per_second
        if not (video and video.is_file()):
            return None
        _check_length(frames, index := index_video(video), file)
        times = frame_times(index)
        return None if times is None else times[frames]


def recording_names(files: Iterable[Path]) -> list[str]:
    """Return a name for each recording whose tracks the `files` hold. A session's views and 3D points are one."""
    sessions = dict.fromkeys((file.parent.resolve(), _session_in(file)) for file in files)
    return [name for _, name in sessions]


def _session_in(file: Path) -> str:
    if kind_of(file) is Kind.ANIPOSE_3D:
        return file.stem.removesuffix(Path(SUFFIX).stem)
    view = Record.of(file).view
    return (view and session_of(file.stem, view)) or video_name(file)


def _check_length(frames: np.ndarray, video: VideoIndex, file: Path) -> None:
    if frames.max() >= video.frame_count:
        raise InputError(f"{file} has a frame {frames.max()}, but {video.path} has only {video.frame_count} frames.")


def _check_fits(tracks: PoseTracks, video: VideoIndex, file: Path) -> None:
    _check_length(tracks.frame_index, video, file)
    is_outside = (tracks.keypoints > [1.1 * video.width, 1.1 * video.height]).any(axis=-1)
    if is_outside.sum() > np.isfinite(tracks.keypoints[..., 0]).sum() / 4:
        raise InputError(f"Many points of {file} lie outside {video.path}, which is {video.width}x{video.height}.")
