"""Reading a video's predictions, posefeed's or another tool's, as `PoseTracks` that can have any length."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd

from posefeed.core.files import StrPath, describe_file, existing_file, expand_home, std_table
from posefeed.errors import InputError, PosefeedError, Problems, some_of
from posefeed.formats.in_step import in_step
from posefeed.formats.listed_poses import Layout
from posefeed.formats.nwb_tracks import read_nwb
from posefeed.formats.pandas_h5 import H5_SUFFIXES
from posefeed.formats.records import Record
from posefeed.formats.sheet import SheetFile
from posefeed.formats.sleap_exports import read_sleap_analysis, read_sleap_csv
from posefeed.formats.sleap_tracks import read_sleap_tracks
from posefeed.formats.track_kinds import Kind, kind_of
from posefeed.formats.track_tables import CandidatesFile, tracks_of
from posefeed.formats.tracks_3d import AniposeTracks
from posefeed.tracks import BLOCK_FRAMES, ONLY_ANIMAL, PER_FRAME, SCORER, LazyTracks, MadeTracks, PoseTracks
from posefeed.video.index import frame_times, index_video

# A reader takes a file and the layout that is wanted, and returns the tracks of each of the file's videos.
Reader = Callable[[Path, Layout], dict[Path, PoseTracks]]

_STITCHED = re.compile(r"DLC_.+_(el|bx|sk)(_filtered)?$")  # These tracks begin and end with the animals' tracklets.
_OF_THE_RECORDING = (
    "video",
    "view",
    "individual",
    "skeleton",
    "frame_rate",
    "model",
    "model_error",
    "baseline",
    "novelty",
)
SUFFIXES = (".csv", *H5_SUFFIXES, ".slp", ".nwb")


def _read_table(path: Path, _layout: Layout) -> dict[Path, PoseTracks]:
    return {path: TableTracks(path)}


def _read_by_suffix(path: Path, layout: Layout) -> dict[Path, PoseTracks]:
    """Where a glance does not tell, the reader for the suffix finds tracks or says what is wrong."""
    return {".slp": read_sleap_tracks, ".nwb": read_nwb}.get(path.suffix.lower(), _read_table)(path, layout)


READERS: dict[Kind, Reader] = {
    Kind.TABLE: _read_table,
    Kind.SLEAP: read_sleap_tracks,
    Kind.SLEAP_ANALYSIS: read_sleap_analysis,
    Kind.SLEAP_CSV: read_sleap_csv,
    Kind.NWB: read_nwb,
    Kind.DAMAGED: _read_by_suffix,
}
READERS_3D: dict[Kind, Reader] = {
    Kind.ANIPOSE_3D: lambda path, _: {path: AniposeTracks(path)},
    Kind.DEEPLABCUT_3D: _read_table,
    Kind.NWB_3D: read_nwb,
}


def read_tracks(path: StrPath | Sequence[StrPath]) -> PoseTracks:
    """Read a video's predictions, or a session's 3D tracks, into memory.

    Args:
        path: A CSV or H5 file in DeepLabCut's layout, a SLEAP file or its analysis H5 or CSV, an NWB file, or a 3D
            file in Anipose's layout. The `.json` that posefeed writes beside its own CSV adds the video and the
            skeleton. A list of files, such as those of a session's animals in 3D, gives all their animals together.
    """
    return (
        open_animals(path) if isinstance(path, list | tuple) else open_tracks(cast(StrPath, path), or_3d=True)
    ).replace()


def open_tracks(path: StrPath, *, or_3d: bool = False) -> PoseTracks:
    """Like `read_tracks`, but leave a table's rows in the file until they are used. Only `or_3d` allows 3D tracks."""
    videos = open_poses(path, "tracks", or_3d=or_3d)
    if len(videos) > 1:
        raise InputError(f"{path} must hold the tracks of one video, but has {some_of(sorted(videos), 3)}.")
    return videos.popitem()[1]


def open_animals(paths: Sequence[StrPath]) -> PoseTracks:
    """Open the files at these `paths` as one recording's animals. Files that name theirs alike lend their own names."""
    parts = [open_tracks(path, or_3d=True) for path in paths]
    if len({(part.dimensions, *sorted(part.keypoint_names)) for part in parts}) != 1:
        raise InputError(f"To be read together, files need the same keypoints and dimensions: {some_of(paths)}.")
    names = [name for part in parts for name in part.individuals]
    if len(set(names)) < len(names):
        pairs = zip((Path(path).stem for path in paths), parts, strict=True)
        names = [
            stem if len(own.individuals) == 1 else f"{stem}_{name}" for stem, own in pairs for name in own.individuals
        ]

    def blocks() -> Iterator[PoseTracks]:
        for first, *others in in_step(parts):
            tables = [each.in_axes(first.axes).table(first.keypoint_names) for each in (first, *others)]
            yield together.with_values(np.hstack(tables), first.frame_index, time=first.time)

    together = MadeTracks(parts[0], blocks, individuals=names, unique_parts=())
    return together


def open_poses(path: StrPath, layout: Layout = "poses", *, or_3d: bool = False) -> dict[Path, PoseTracks]:
    """Return the poses of each video in the file at `path`. By default, their order within a frame may mean nothing.

    A file that lists its poses one by one gives them in this `layout`. A table keeps its own. `or_3d` allows 3D ones.
    """
    path = existing_file(expand_home(Path(path)), "prediction file")
    if (kind := kind_of(path)) in READERS_3D and or_3d:
        return READERS_3D[kind](path, layout)
    if kind not in (*READERS, Kind.LABELS, Kind.IMAGE_POSES):
        raise InputError(
            f"{path} is {kind.value}, and not the 2D tracks of keypoints. Those can be a CSV or H5 table with the rows "
            "scorer, bodyparts and coords for a header, a SLEAP file or its analysis H5 or CSV, or an NWB file."
        )
    videos = READERS.get(kind, _read_by_suffix)(path, layout)
    if kind is Kind.SLEAP and len(videos) == 1:
        return {video: _with_what_sleap_lacks(own, path.with_suffix(".csv")) for video, own in videos.items()}
    return videos


def holds_tracks(path: Path, *, or_images: bool = False, or_3d: bool = False) -> bool:
    """Return whether the file at `path` looks like 2D tracks. A damaged one does, so that it gets its error.

    With `or_images`, so does a table of the poses that were predicted in still images, and with `or_3d` 3D tracks.
    """
    if not (path.suffix.lower() in SUFFIXES and path.is_file()):
        return False
    kind = kind_of(path)
    return kind in READERS or (or_images and kind is Kind.IMAGE_POSES) or (or_3d and kind in READERS_3D)


def record_of(tracks: PoseTracks) -> Record:
    """Return the record of the table that `tracks` are read from, or one of what another format says of them."""
    if isinstance(tracks, TableTracks | AniposeTracks):
        return tracks.record
    video = tracks.video and {
        "path": str(tracks.video),
        **(describe_file(tracks.video) if tracks.video.is_file() else {}),
    }
    entries = {"video": video, "skeleton": tracks.skeleton, "model": tracks.model}
    return Record().updated(**{key: value for key, value in entries.items() if value})


def _what_still_holds(record: Record, table: Path) -> Record:
    """A person who corrects posefeed's CSV changes its rows, but not its video, its model or its scorer."""
    with table.open("rb") as file:
        is_corrected = table.suffix == ".csv" and SCORER.encode() in file.readline(2**12)
    return Record().updated(**record.entries(*_OF_THE_RECORDING)) if is_corrected else Record()


def _with_what_sleap_lacks(tracks: PoseTracks, table: Path) -> PoseTracks:
    """Add the model's error and the unique body parts, if posefeed made the SLEAP file from the `table` beside it."""
    model = Record.of(table).model
    if not (model and tracks.model and model.get("xxh3") == tracks.model.get("xxh3") and table.is_file()):
        return tracks
    own = TableTracks(table)
    tracks.model_error = own.model_error
    if own.unique_parts and np.array_equal(own.frame_index, tracks.frame_index):
        return tracks.replace(unique_parts=own.unique_parts, unique_points=own.unique_points)
    return tracks


class TableTracks(LazyTracks):
    """The tracks in any tool's CSV or H5 file at `path`. Reading raises `InputError` at a block that has a bad row.

    Attributes:
        record: Empty unless the table is posefeed's. It then gives the video, the times and the skeleton, and leads to
            the candidates and the standard deviations.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._contents, record = path.absolute(), describe_file(path), Record.of(path)
        is_ours = path.suffix == ".csv" and record.table_bytes == self._contents["bytes"]
        self.record = record = record if is_ours else _what_still_holds(record, path)
        self._is_as_written = record.describes(path)
        self._file, self._warned = SheetFile(self.path, "prediction file", strip=not is_ours), set[str]()
        first = next(self._table_blocks(1))
        self.keypoint_names, self.unique_parts, self.is_named = first.keypoint_names, first.unique_parts, first.is_named
        self.dimensions = first.dimensions
        is_unnamed = first.individuals == [ONLY_ANIMAL]
        self.individuals = [record.individual] if record.individual and is_unnamed else first.individuals
        self.skeleton, self.model, self.model_error = record.skeleton or [], record.model, record.model_error
        self.omits_empty_frames = bool(_STITCHED.search(path.stem)) and not is_ours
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
        times = self._video_times
        return None if times is None or frames.max(initial=0) >= len(times) else times[frames]

    @cached_property
    def _video_times(self) -> np.ndarray | None:
        """Frames that are not evenly spaced have their times in the video alone, which may be gone."""
        with suppress(OSError, PosefeedError):
            if self.video and self.record.video and self.record.video.has_contents_of(self.video):
                return frame_times(index_video(self.video))
        return None
