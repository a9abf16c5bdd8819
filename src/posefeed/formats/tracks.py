"""Reading a video's predictions, posefeed's or another tool's, as `PoseTracks` that can have any length."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from posefeed.core.files import StrPath, describe_file, existing_file, expand_home
from posefeed.errors import InputError, PosefeedError, Problems, some_of
from posefeed.formats.pandas_h5 import H5_SUFFIXES
from posefeed.formats.records import Record
from posefeed.formats.sheet import SheetFile
from posefeed.formats.sleap_tracks import read_sleap_tracks
from posefeed.formats.track_kinds import Kind, kind_of
from posefeed.formats.track_tables import CandidatesFile, std_table, tracks_of
from posefeed.tracks import BLOCK_FRAMES, ONLY_ANIMAL, PER_FRAME, PoseTracks, joined
from posefeed.video.index import frame_times, index_video

# A reader takes a file, and whether it must keep the identities in it. It returns the tracks of each of its videos.
Reader = Callable[[Path, bool], dict[Path, PoseTracks]]


def _read_table(path: Path, _identities: bool) -> dict[Path, PoseTracks]:
    return {path: TableTracks(path)}


SUFFIXES = (".csv", *H5_SUFFIXES, ".slp", ".nwb")
_TRACK_KINDS = (Kind.TABLE, Kind.SLEAP, Kind.SLEAP_ANALYSIS, Kind.SLEAP_CSV, Kind.NWB, Kind.DAMAGED)
READERS: dict[str, Reader] = {".csv": _read_table, ".h5": _read_table, ".slp": read_sleap_tracks}


def read_tracks(path: StrPath) -> PoseTracks:
    """Read a video's predictions into memory.

    Args:
        path: A CSV or H5 file in DeepLabCut's layout, or a SLEAP file of one video. The `.json` that posefeed
            writes beside its own CSV adds the video and the skeleton.
    """
    return open_tracks(path).replace()


def open_tracks(path: StrPath) -> PoseTracks:
    """Like `read_tracks`, but leave the rows of a table at `path` in the file until they are used."""
    videos = _read(path, identities=True)
    if len(videos) > 1:
        raise InputError(f"{path} must hold the tracks of one video, but has {some_of(sorted(videos), 3)}.")
    return videos.popitem()[1]


def open_poses(path: StrPath) -> dict[Path, PoseTracks]:
    """Return the poses of each video in the file at `path`, whose order within a frame may mean nothing."""
    return _read(path, identities=False)


def holds_tracks(path: Path, *, or_images: bool = False) -> bool:
    """Return whether the file at `path` looks like 2D tracks. A damaged one does, so that it gets its error.

    With `or_images`, so does a table of the poses that were predicted in still images.
    """
    if not (path.suffix.lower() in SUFFIXES and path.is_file()):
        return False
    kind = kind_of(path)
    return kind in _TRACK_KINDS or (or_images and kind is Kind.IMAGE_POSES)


def record_of(tracks: PoseTracks) -> Record:
    """Return the record of the table that `tracks` are read from. It is empty unless that is posefeed's."""
    return tracks.record if isinstance(tracks, TableTracks) else Record()


def _read(path: StrPath, *, identities: bool) -> dict[Path, PoseTracks]:
    path = existing_file(expand_home(Path(path)), "prediction file")
    return READERS.get(path.suffix.lower(), _read_table)(path, identities)


class LazyTracks(PoseTracks):
    """The arrays are loaded when one is first used, and `blocks` never loads them. A subclass gives `read_blocks`."""

    def __len__(self) -> int:
        return sum(map(len, self.read_blocks()))

    def __getattr__(self, name: str) -> Any:
        if name not in PER_FRAME:
            raise AttributeError(name)
        return getattr(self._loaded, name)

    def blocks(self) -> Iterator[PoseTracks]:
        """Yield the frames in order, a few thousand at a time."""
        is_in_memory = vars(self).keys() & {"_loaded", *PER_FRAME}  # The caller may then have changed the arrays.
        return super().blocks() if is_in_memory else self.read_blocks()

    def read_blocks(self) -> Iterator[PoseTracks]:
        """Yield the frames as the files have them."""
        raise NotImplementedError

    @cached_property
    def _loaded(self) -> PoseTracks:
        return joined(list(self.read_blocks()))


class TableTracks(LazyTracks):
    """The tracks in any tool's CSV or H5 file at `path`. Reading raises `InputError` at a block that has a bad row.

    Attributes:
        record: Empty unless the table is posefeed's. It then gives the video, the times and the skeleton, and leads to
            the candidates and the standard deviations.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._contents, record = path.absolute(), describe_file(path), Record.of(path)
        is_ours = path.suffix == ".csv" and record.table_bytes == self._contents["bytes"]
        self.record = record = record if is_ours else Record()
        self._is_as_written = record.describes(path)
        self._file, self._warned = SheetFile(self.path, "prediction file", strip=not is_ours), set[str]()
        first = next(self._table_blocks(1))
        self.keypoint_names, self.unique_parts = first.keypoint_names, first.unique_parts
        is_unnamed = first.individuals == [ONLY_ANIMAL]
        self.individuals = [record.individual] if record.individual and is_unnamed else first.individuals
        self.skeleton, self.model, self.model_error = record.skeleton or [], record.model, record.model_error
        self.video = Path(record.video.path) if record.video else None

    def __len__(self) -> int:
        return self.record.frames or super().__len__()

    def read_blocks(self, frames: int = BLOCK_FRAMES) -> Iterator[PoseTracks]:
        """Yield the tracks as the files have them, so many `frames` at a time."""
        if describe_file(self.path)["sampled_xxh3"] != self._contents["sampled_xxh3"]:
            raise InputError(f"{self.path} has been replaced since these tracks were opened. Read it again.")
        kept = CandidatesFile(self.path, self.record.identity, self.record.frames, len(self.keypoint_names))
        candidates = kept.blocks(frames) if self.record.identity and kept.is_finished() else iter(())
        deviations = self._deviations(frames)
        for block in self._table_blocks(frames):
            arrays = {name: getattr(block, name) for name in PER_FRAME}
            beside = {"std": next(deviations, None), "candidates": next(candidates, None)}
            yield self.replace(**arrays | beside | {"time": self._times_of(block.frame_index)})

    def _table_blocks(self, frames: int) -> Iterator[PoseTracks]:
        problems = Problems()
        for sheet in chain(self._file.blocks(problems, frames), [None]):
            Problems(problems.errors, warnings=sorted(set(problems.warnings) - self._warned)).report_and_raise()
            self._warned.update(problems.warnings)
            if sheet:
                yield tracks_of(sheet, self.path, is_ours=self._is_as_written)

    def _deviations(self, frames: int) -> Iterator[np.ndarray]:
        if self.record.has_std and (path := std_table(self.path)).is_file():
            header, shape = list(range(len(self.columns.levels))), (len(self.individuals), len(self.keypoint_names), 2)
            try:
                with pd.read_csv(path, skiprows=header, header=None, dtype=float, chunksize=frames) as blocks:
                    yield from (block.to_numpy()[:, 1:].reshape(len(block), *shape) for block in blocks)
            except ValueError as error:
                raise InputError(f"{path} has been changed ({error}). overwrite=true makes it again.") from None

    def _times_of(self, frames: np.ndarray) -> np.ndarray | None:
        if rate := self.record.frame_rate:
            return frames / rate
        return None if self._video_times is None else self._video_times[frames]

    @cached_property
    def _video_times(self) -> np.ndarray | None:
        """Frames that are not evenly spaced have their times in the video alone, which may be gone."""
        with suppress(OSError, PosefeedError):
            if self.video and self.record.video and self.record.video.has_contents_of(self.video):
                return frame_times(index_video(self.video))
        return None
