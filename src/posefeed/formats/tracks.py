"""Reading a video's predictions, posefeed's or another tool's, as `PoseTracks`."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BaseModel, PositiveFloat, PositiveInt, ValidationError

from posefeed.core.files import StrPath, describe_file, existing_file, expand_home, read_record
from posefeed.errors import InputError, PosefeedError
from posefeed.formats.candidates import CandidatesFile
from posefeed.formats.keypoint_csv import read_blocks
from posefeed.formats.lazy_tracks import LazyTracks, TableTracks
from posefeed.formats.sleap_tracks import read_sleap_tracks
from posefeed.formats.table import from_text_cell
from posefeed.formats.track_tables import track_blocks
from posefeed.tracks import ONLY_ANIMAL, PoseTracks
from posefeed.video.index import frame_times, index_video


def _as_path(text: Any) -> Path:
    if not isinstance(text, str) or "\0" in text:
        raise ValueError("This is not a path.")
    return Path(text)


class _Video(BaseModel):
    path: Annotated[Any, AfterValidator(_as_path)]  # Pydantic's own text refuses a name that is not UTF-8.
    bytes: int | None = None
    sampled_xxh3: str | None = None


class _Record(BaseModel):
    """What tracks take from the `.json` beside a CSV of posefeed's."""

    table_bytes: int
    frames: PositiveInt
    video: _Video | None
    identity: Any = None
    has_std: bool = False
    model_error: PositiveFloat | None = None
    individual: str | None = None
    individuals: list[str] = []
    unique_parts: list[str] = []
    skeleton: list[tuple[str, str]] | None = None
    frame_rate: PositiveFloat | None = None
    model: dict[str, Any] | None = None


def read_tracks(path: StrPath) -> PoseTracks:
    """Read a video's predictions into memory.

    Args:
        path: A CSV or H5 file in DeepLabCut's layout, or a SLEAP file of one video. The `.json` that posefeed
            writes beside its own CSV adds the video and the skeleton.
    """
    return open_tracks(path).replace()


def open_tracks(path: StrPath) -> PoseTracks:
    """Like `read_tracks`, but leave the rows in the file at `path` until they are used."""
    path = existing_file(expand_home(Path(path)), "prediction file")
    stored = _stored(path)
    return next(track_blocks(path, frames=None)) if stored is None else stored


def stream_tracks(path: Path) -> PoseTracks:
    """Like `open_tracks`, but leave another tool's rows in the file at `path` too. A bad row raises when it is used."""
    stored = _stored(path)
    return TableTracks(path) if stored is None else stored


def std_table(table: Path) -> Path:
    """Return where the standard deviations of the smoothed tracks in `table` are kept."""
    return table.parent / "std" / table.name


def _stored(path: Path) -> PoseTracks | None:
    if path.suffix.lower() == ".slp":
        return read_sleap_tracks(path)
    record = read_record(path.with_suffix(".json"))
    if path.suffix == ".csv" and record.get("table_bytes") == path.stat().st_size:
        with suppress(ValidationError, UnicodeError):  # Anyone may have edited the record, and the CSV does without it.
            return StoredTracks(path, record)
    return None


class StoredTracks(LazyTracks):
    """Tracks in a CSV of posefeed's, with their candidates and standard deviations if those lie beside it.

    Args:
        path: The CSV. Reading raises `InputError` if it has been replaced by other tracks meanwhile.
        record: What the `.json` beside it holds.
    """

    def __init__(self, path: Path, record: dict[str, Any]) -> None:
        self.path, self._contents = path.absolute(), _contents_of(path)
        self._record = facts = _Record.model_validate(record)
        self.individuals, self.unique_parts = facts.individuals or [facts.individual or ONLY_ANIMAL], facts.unique_parts
        self._header_rows, self.skeleton = 4 if facts.individuals else 3, facts.skeleton or []
        with path.open(encoding="utf-8", newline="") as file:
            _, *rows, _ = (
                [from_text_cell(cell) for cell in row[1::3]] for row in islice(csv.reader(file), self._header_rows)
            )
        of_animals = len(rows[-1]) - len(self.unique_parts)
        self.keypoint_names = rows[-1][: of_animals // len(self.individuals)]
        if facts.individuals:  # A person may have renamed them.
            self.individuals = rows[0][: of_animals : len(self.keypoint_names)]
        self.video, self.model_error = self._record.video.path if self._record.video else None, self._record.model_error
        self.model = facts.model

    def __len__(self) -> int:
        return self._record.frames

    def read_blocks(self) -> Iterator[PoseTracks]:
        """Yield the frames as the files have them."""
        if _contents_of(self.path) != self._contents:
            raise InputError(f"{self.path} has been replaced since these tracks were opened. Read it again.")
        kept = CandidatesFile(self.path, self._record.identity, len(self), len(self.keypoint_names))
        candidates = kept.blocks() if kept.is_finished() else iter(())
        has_std = self._record.has_std and std_table(self.path).is_file()
        spreads = read_blocks([std_table(self.path)] if has_std else [], 2, self._header_rows)
        deviations = (self.columns.split(values[:, 0])[0] for _, values in spreads)
        for frames, points in read_blocks([self.path], 3, self._header_rows):
            values, unique = self.columns.split(points[:, 0])
            yield self.replace(
                unique_points=unique,
                keypoints=values[..., :2],
                confidence=values[..., 2],
                frame_index=frames,
                time=self._times_of(frames),
                std=next(deviations, None),
                candidates=next(candidates, None),
            )

    @property
    def stride(self) -> int:
        """The step from the first frame to the second, or 1 if there is only one."""
        with self.path.open(encoding="utf-8", newline="") as file:
            numbers = [int(row[0]) for row in islice(csv.reader(file), self._header_rows, self._header_rows + 2)]
        return numbers[-1] - numbers[0] or 1

    def _times_of(self, frames: np.ndarray) -> np.ndarray | None:
        if rate := self._record.frame_rate:
            return frames / rate
        return None if self._video_times is None else self._video_times[frames]

    @cached_property
    def _video_times(self) -> np.ndarray | None:
        """Frames that are not evenly spaced have their times in the video alone, which may be gone."""
        recorded = self._record.video
        with suppress(OSError, PosefeedError):
            if self.video and recorded and _contents_of(self.video) == (recorded.bytes, recorded.sampled_xxh3):
                return frame_times(index_video(self.video))
        return None


def _contents_of(path: Path) -> tuple[int, str]:
    facts = describe_file(path)
    return facts["bytes"], facts["sampled_xxh3"]
