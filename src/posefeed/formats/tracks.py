"""Reading a video's predictions, posefeed's or another tool's, as `PoseTracks`."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from posefeed.core.files import StrPath, describe_file, existing_file, expand_home, read_record
from posefeed.errors import InputError, PosefeedError
from posefeed.formats.keypoint_csv import read_blocks
from posefeed.formats.problems import Problems
from posefeed.formats.sheet import arrange, read_sheet
from posefeed.formats.table import from_text_cell
from posefeed.tracks import ONLY_ANIMAL, PER_FRAME, PREDICTION_COORDS, PoseTracks
from posefeed.video.index import frame_times, index_video

_FARTHEST = 10**7


def read_tracks(path: StrPath) -> PoseTracks:
    """Read a video's predictions into memory.

    Args:
        path: A CSV or H5 file in DeepLabCut's layout, of one animal or several. The `.json` that posefeed writes
            beside its own CSV adds the video and the skeleton.
    """
    return open_tracks(path).replace()


def open_tracks(path: StrPath) -> PoseTracks:
    """Like `read_tracks`, but leave the rows in the file at `path` until they are used."""
    path = existing_file(expand_home(Path(path)), "prediction file")
    record = read_record(path.with_suffix(".json"))
    if path.suffix == ".csv" and record.get("table_bytes") == path.stat().st_size:
        return StoredTracks(path, record)
    return _read_whole(path)


class StoredTracks(PoseTracks):
    """Tracks in a CSV of posefeed's. The arrays are loaded when one is first used, and `blocks` never loads them.

    Args:
        path: The CSV. Reading raises `InputError` if it has been replaced by other tracks meanwhile.
        record: What the `.json` beside it holds.
    """

    def __init__(self, path: Path, record: dict[str, Any]) -> None:
        self.path, self._contents = path.absolute(), _contents_of(path)
        with path.open(encoding="utf-8", newline="") as file:
            _, bodyparts = islice(csv.reader(file), 2)
        self.keypoint_names = [from_text_cell(cell) for cell in bodyparts[1::3]]
        self.individuals = [record.get("individual") or ONLY_ANIMAL]
        self.skeleton = [(a, b) for a, b in record.get("skeleton", [])]
        self.video, self._length, self._record = Path(record["video"]["path"]), record["frames"], record

    def __len__(self) -> int:
        return self._length

    def __getattr__(self, name: str) -> Any:
        if name not in PER_FRAME:
            raise AttributeError(name)
        return getattr(self._loaded, name)

    def blocks(self) -> Iterator[PoseTracks]:
        """Yield the frames in order, a few thousand at a time."""
        if "_loaded" in vars(self):
            yield from super().blocks()
            return
        if _contents_of(self.path) != self._contents:
            raise InputError(f"{self.path} has been replaced since these tracks were opened. Read it again.")
        for frames, values in read_blocks([self.path]):
            time = self._times_of(frames)
            yield self.replace(keypoints=values[..., :2], confidence=values[..., 2], frame_index=frames, time=time)

    @property
    def stride(self) -> int:
        """The step between frames."""
        return self._record["identity"]["frames"][2] if "identity" in self._record else super().stride

    def _times_of(self, frames: np.ndarray) -> np.ndarray | None:
        if rate := self._record.get("frame_rate"):
            return frames / rate
        return None if self._video_times is None else self._video_times[frames]

    @cached_property
    def _video_times(self) -> np.ndarray | None:
        """Frames that are not evenly spaced have their times in the video alone, which may be gone."""
        recorded = self._record["video"].get("bytes"), self._record["video"].get("sampled_xxh3")
        with suppress(OSError, PosefeedError):
            if self.video and _contents_of(self.video) == recorded:
                return frame_times(index_video(self.video))
        return None

    @cached_property
    def _loaded(self) -> PoseTracks:
        blocks = list(self.blocks())
        arrays = (name for name in PER_FRAME if getattr(blocks[0], name) is not None)
        return blocks[0].replace(**{name: np.concatenate([getattr(each, name) for each in blocks]) for name in arrays})


def _contents_of(path: Path) -> tuple[int, str]:
    facts = describe_file(path)
    return facts["bytes"], facts["sampled_xxh3"]


def _read_whole(path: Path) -> PoseTracks:
    problems = Problems()
    sheet = read_sheet(path, "prediction file", problems)
    problems.report_and_raise()
    individuals = list(dict.fromkeys(individual for individual, _, _ in sheet.columns))
    names = list(dict.fromkeys(name for _, name, _ in sheet.columns))
    if not sheet.keys:
        raise InputError(f"{path} has no rows.")
    for key, origin in zip(sheet.keys, sheet.origins, strict=True):
        if not (key.isdecimal() and len(key) < 18):
            raise InputError(f"{origin}: {key!r} is not a frame number, so this is not a video's prediction file.")
    values = arrange(sheet, individuals, names, PREDICTION_COORDS, path)
    for row in np.flatnonzero((np.abs(values) > _FARTHEST).any(axis=(1, 2, 3)))[:1]:
        raise InputError(f"{sheet.origins[row]}: a number beyond {_FARTHEST:,} cannot be a place in a picture.")
    has_likelihoods = any(coord == "likelihood" for _, _, coord in sheet.columns)
    absent = np.isnan(values[..., :2]).any(axis=-1)
    return PoseTracks(
        keypoints=np.where(absent[..., None], np.nan, values[..., :2]),
        confidence=np.where(absent, np.nan, np.nan_to_num(values[..., 2], nan=0 if has_likelihoods else 1)),
        frame_index=np.array(sheet.keys, dtype=np.int64),
        keypoint_names=names,
        individuals=[name or ONLY_ANIMAL for name in individuals],
    )
