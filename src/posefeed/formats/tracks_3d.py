"""3D tracks in Anipose's CSV, which holds one animal."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from posefeed.errors import InputError
from posefeed.formats.records import Record
from posefeed.formats.text import Table, as_text_cell, from_text_cell
from posefeed.formats.track_kinds import keypoints_3d
from posefeed.tracks import BLOCK_FRAMES, ONLY_ANIMAL, LazyTracks, PoseTracks, in_groups

SUFFIX = "_3d.csv"
_PARTS = "x", "y", "z", "error", "ncams", "score"
_OWN_WORD = re.compile(rf"_({'|'.join(_PARTS)})$|^fnum$", re.IGNORECASE)
_AXES = [*(f"M_{i}{j}" for i in range(3) for j in range(3)), *(f"center_{i}" for i in range(3))]


class AniposeTracks(LazyTracks):
    """The tracks in the 3D file at `path`. It needs only `_x`, `_y` and `_z` columns for each keypoint.

    Attributes:
        record: Empty unless the table is posefeed's. It then gives the animal's name, the skeleton and the frame rate.
    """

    dimensions = 3

    def __init__(self, path: Path) -> None:
        self.path, self.record = path.absolute(), Record.of(path)
        self._table = Table(
            path, "3D file", lambda cells: bool(keypoints_3d(cells)), "it needs <keypoint>_x, _y and _z"
        )
        self._header_line, cells = next(self._table.rows())
        self._titles = [_OWN_WORD.sub(lambda word: word[0].lower(), from_text_cell(cell)) for cell in cells]
        self.keypoint_names = names = keypoints_3d(self._titles)
        if len(set(names)) < len(names):
            raise InputError(f"{path} has a keypoint twice. Give each keypoint a name of its own.")
        wanted = ["fnum", *_AXES, *(f"{name}_{part}" for name in names for part in _PARTS)]
        self._wanted, self._columns = wanted, [at for at, title in enumerate(self._titles) if title in wanted]
        self.individuals, self.model = [self.record.individual or ONLY_ANIMAL], self.record.model
        self.skeleton = [edge for edge in self.record.skeleton or [] if set(edge) <= set(names)]
        if (first := next(self._rows(1), None)) is None:
            raise InputError(f"{path} has no rows.")
        if np.isfinite(axes := first[_AXES].to_numpy()[0]).all():
            self.axes = np.c_[axes[:9].reshape(3, 3), -axes[9:]]

    def read_blocks(self) -> Iterator[PoseTracks]:
        """Yield the tracks as the file has them. A point without a score has 0, or 1 if no point has one."""
        unscored = 0 if any(f"{name}_score" in self._titles for name in self.keypoint_names) else 1
        for rows in self._rows(BLOCK_FRAMES):
            if "fnum" in self._titles and (rows := rows.dropna(how="all")).empty:
                continue
            frames = (rows["fnum"] if "fnum" in self._titles else rows.index).to_numpy(float)
            if len(wrong := frames[~((frames >= 0) & (frames < 2**53)) | (frames % 1 > 0)]):
                raise InputError(f"{self.path}: fnum is {wrong[0]:g}, which is not a frame number.")
            values = rows.to_numpy()[:, 1 + len(_AXES) :].reshape(len(rows), 1, -1, len(_PARTS))
            points = np.concatenate([values[..., :3], np.nan_to_num(values[..., 5:], nan=unscored)], axis=-1)
            points[np.isnan(points).any(axis=-1)] = np.nan
            time = frames / self.record.frame_rate if self.record.frame_rate else None
            yield self.with_values(points, frames.astype(np.int64), time=time, reprojection=values[..., 3:5].copy())

    def _rows(self, size: int) -> Iterator[pd.DataFrame]:
        """Plain rows are read in bulk. From the first block that has any other, they are read one by one."""
        titles, done = [self._titles[at] for at in self._columns], 0

        def as_block(values: object) -> pd.DataFrame:
            table = pd.DataFrame(np.asarray(values), columns=titles)
            return table.loc[:, ~table.columns.duplicated()].reindex(columns=self._wanted).set_axis(table.index + done)

        for _, values in self._table.plain_blocks(self._header_line, len(self._titles), size):
            yield as_block(values[:, self._columns])
            done += len(values)
        for rows in in_groups(self._table.rows(width=len(self._titles), after_line=self._header_line + done), size):
            yield as_block([self._numbers(*row) for row in rows])
            done += len(rows)

    def _numbers(self, line: int, cells: list[str]) -> list[float]:
        try:
            return self._table.numbers(cells, self._columns, self._titles)
        except InputError as error:
            raise InputError(f"{self.path}, line {line}: {error}") from None


def session_of_3d(path: Path) -> str:
    """Return the name of the session that the 3D file at `path` is named after."""
    return path.stem.removesuffix(Path(SUFFIX).stem).removesuffix(f"_{Record.of(path).individual}")


def write_tracks_3d(path: Path, blocks: Iterator[PoseTracks]) -> None:
    """Write consecutive `blocks` of one animal's 3D tracks to `path`."""
    first = next(blocks)
    axes = np.eye(3, 4) if first.axes is None else first.axes
    reference = np.append(axes[:, :3], 0 - axes[:, 3])

    def rows_of(block: PoseTracks) -> np.ndarray:
        reprojection = np.nan * block.keypoints[..., :2] if block.reprojection is None else block.reprojection
        points = np.concatenate([block.keypoints, reprojection, block.confidence[..., None]], axis=-1)
        return np.c_[points.reshape(len(block), -1), block.frame_index, np.tile(reference, (len(block), 1))]

    titles = [f"{name}_{part}" for name in first.keypoint_names for part in _PARTS]
    write_numbers(path, [*titles, "fnum", *_AXES], map(rows_of, chain([first], blocks)))


def write_numbers(path: Path, titles: list[str], blocks: Iterable[np.ndarray]) -> None:
    """Write one of Anipose's tables to `path`, from `blocks` of rows with a number for each of the `titles`."""
    # One format for a whole block is several times faster than pandas, which formats each cell.
    row_format = ",".join("%d" if title == "fnum" else "%.8g" for title in titles) + "\n"
    with path.open("w", encoding="utf-8", newline="") as file:
        pd.DataFrame(columns=list(map(as_text_cell, titles))).to_csv(file, index=False, lineterminator="\n")
        for rows in blocks:
            file.write((row_format * len(rows) % tuple(rows.ravel().tolist())).replace("nan", ""))
