"""A table while it is being written: rows go straight to disk, and a later command carries on from them."""

import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import count, islice
from pathlib import Path
from typing import Any

from posefeed import __version__
from posefeed.core import migrations
from posefeed.core.files import check_can_be_moved, digest_of, move, remove_partials, std_table
from posefeed.core.ownership import OutputFolder, has_same_bytes
from posefeed.errors import InputError
from posefeed.formats.records import Record
from posefeed.formats.track_tables import CandidatesFile, header_text, rows_text
from posefeed.tracks import STD_COORDS, Columns, PoseTracks

PARTIAL_TABLE = ".partial.csv"
_OTHER_FORMATS = ".h5", ".slp", ".nwb"
_SECONDS_BETWEEN_SYNCS = 30
_REMEDY = "Choose another output_dir, or give overwrite=true."


class GrowingTable:
    """`<name>.partial.csv` and `.partial.json`, which become `<name>.csv` and `.json` once every row is there.

    Standard deviations and candidates grow beside it. Making one writes nothing.

    Args:
        folder: Where the files are.
        name: Their name, without suffixes.
        record: Its `identity` or its `made_from` is all that decides the rows. A table with another stays as it is
            until the new one is complete.
        frames: The numbers of all the table's frames, if they are known beforehand.
        candidates: The number of keypoints whose candidates are kept too. With 0, none are.

    Attributes:
        path: The finished CSV.
        partial: The CSV until then.
    """

    def __init__(
        self, folder: OutputFolder, name: str, record: Record, frames: range = range(0), *, candidates: int = 0
    ) -> None:
        self.path, self.partial = folder.path / f"{name}.csv", folder.path / f"{name}{PARTIAL_TABLE}"
        self.folder, self.record, self._frames = folder, record, frames
        self._candidates = CandidatesFile(self.path, record.identity, len(frames), candidates) if candidates else None
        self._rows: dict[Path, int] = {}  # Of each file that is still growing.
        self._synced = time.monotonic()

    @property
    def is_finished(self) -> bool:
        """Whether the finished CSV is there and up to date, and need not be made again."""
        stored = Record.of(self.path)
        is_whole = self.path.exists() and (std_table(self.path).exists() or not stored.has_std)
        is_intact = not stored.identity or stored.describes(self.path)
        return is_whole and is_intact and self._has_same_rows(stored) and not self.folder.overwrite

    @property
    def lacks_candidates(self) -> bool:
        """Whether candidates are wanted, and are not all there."""
        return bool(self._candidates and not self._candidates.is_finished())

    @property
    def rows(self) -> int:
        """How many rows the partial CSV holds, once it is open."""
        return self._rows.get(self.partial, 0)

    def check_nothing_is_lost(self) -> None:
        """Raise `InputError` if it would replace another's file, an edit, or more frames than it has itself."""
        folder, stored, note = self.folder, Record.of(self.path), Record.of(self.partial)
        is_recorded = any(each.identity and each.describes(self.path) for each in (stored, note))
        if is_recorded:
            folder.adopt([self.path], despite_notes=True)
        folder.adopt(migrations.unnoted_files(self.path, stored.entries()))
        for table, record in ((self.path, stored), (self.partial, note)):
            if not (record.identity if self.record.identity else record.made_from):
                folder.check_free([table.name, table.with_suffix(".json").name], keep_own=bool(record.status))
        # Without its record, nothing says which video or model a prediction is of, so it may be the only one of them.
        folder.check_free([self.path.name], keep_own=bool(self.record.identity) and not (is_recorded or stored.status))
        if not folder.overwrite:
            self._check_frames_are_kept(stored, note)
        if stored.status and not self.is_finished:
            folder.check_no_edit_depends_on(self.path.name)

    def open(self, most: int = sys.maxsize) -> int:
        """Begin the table, and return how many good rows of an earlier command it keeps, up to `most`."""
        for table in (self.path, self.partial):
            remove_partials(table.with_suffix(".json"))
        note, csvs = Record.of(self.partial), [self.partial, std_table(self.partial)]
        if note.status == "complete" and note.describes(self.path) and not self.partial.exists():
            self._move_record()  # The command was killed between its two renames.
            note = Record()
        self._rows = {}
        if not self.is_finished:
            if not self._has_same_rows(note):
                if self.partial.is_file() and _are_two_recordings(note, self.record) and not self.folder.overwrite:
                    self.folder.set_aside([self.partial])
                for path in csvs:
                    path.unlink(missing_ok=True)
                (note := self.record.updated(status="partial")).save(self.partial)
            self._rows = {path: _cut_to_good_rows(path, self._frames, most) for path in csvs[: 1 + note.has_std]}
        if self._candidates:
            self._rows[self._candidates.path] = self._candidates.cut_to(self._rows.get(self.partial, most))
        return min(self._rows.values(), default=min(most, len(self._frames) or most))

    def append(self, block: PoseTracks) -> None:
        """Add those frames of a `block` that the files do not have yet."""
        if not len(block):
            return
        first = self._frames.index(int(block.frame_index[0])) if self._frames else self.rows
        if self._rows.get(self.partial) == 0 and block.std is not None:
            self._rows[std_table(self.partial)] = _cut_to_good_rows(std_table(self.partial), self._frames, 0)
        is_due = time.monotonic() > self._synced + _SECONDS_BETWEEN_SYNCS
        for path, rows in self._rows.items():
            new = block.rows(slice(rows - first, None))
            _append_whole(path, self._encoded(path, new, with_header=not rows), sync=is_due)
            self._rows[path] += len(new)
        self._synced = time.monotonic() if is_due else self._synced

    def note(self, **progress: Any) -> None:
        """Record beside the partial CSV what decides its rows, and its `progress`."""
        if self.partial in self._rows:
            entries = {"status": "partial", "frames": self.rows, "has_std": std_table(self.partial) in self._rows}
            self.record.updated(**entries | progress).save(self.partial)

    def finish(self, **facts: Any) -> None:
        """Give the CSV its final name, and a record with these further `facts`, unless it was finished already."""
        if self.partial not in self._rows:
            return
        check_can_be_moved(file for table in (self.path, self.partial) for file in (table, std_table(table)))
        self._make_room(self.record.updated(**facts))
        if std_table(self.partial) in self._rows:
            self.folder.check_free([name := std_table(Path(self.path.name))])
            self.folder.publish(std_table(self.partial), name)
        elif Record.of(self.path).has_std:
            self.folder.set_aside([std_table(self.path)])
        facts |= {"table_bytes": self.partial.stat().st_size, "table_digest": digest_of(self.partial)}
        facts["companions"] = dict.fromkeys(Record.of(self.path).companions)  # Each is now out of date.
        self.note(status="complete", posefeed=__version__, **facts)
        self.path.with_suffix(".json").unlink(missing_ok=True)
        self.folder.publish(self.partial, Path(self.path.name))
        self._move_record()
        self._rows = {}

    def give_up(self, error: str, *, keep_rows: bool = True) -> None:
        """Note the `error` that ended the work beside the rows. If none are kept, remove the partial files."""
        if self.partial in self._rows:
            with suppress(OSError):
                if keep_rows and self.rows:
                    self.note(error=error)
                else:
                    self._rows = {}
                    self.partial.unlink(missing_ok=True)
                    self.partial.with_suffix(".json").unlink()

    def _encoded(self, path: Path, block: PoseTracks, *, with_header: bool) -> bytes:
        if path == self.partial:
            header, values = header_text(block.columns) if with_header else "", block.points()
        elif path == std_table(self.partial):
            assert block.std is not None
            animals = Columns(block.keypoint_names, block.columns.individuals)
            header, values = header_text(animals, STD_COORDS) if with_header else "", block.std
        else:
            return CandidatesFile.encoded(block)
        return (header + rows_text(block.frame_index, values)).encode()

    def _move_record(self) -> None:
        move(self.partial.with_suffix(".json"), self.path.with_suffix(".json"))

    def _has_same_rows(self, other: Record) -> bool:
        return (other.identity, other.made_from) == (self.record.identity, self.record.made_from)

    def _make_room(self, new: Record) -> None:
        """Set aside the table that is about to be replaced, if it is of other inputs, and all that was made from it."""
        folder, stored = self.folder, Record.of(self.path)
        if not (stored.status or self.path.exists()) or has_same_bytes(self.partial, self.path):
            return
        twins = (self.path.with_suffix(suffix) for suffix in _OTHER_FORMATS)
        unnoted = [twin for twin in twins if _are_two_recordings(stored, new) or folder.is_ours(twin.name)]
        unnoted += migrations.files_made_from(self.path, stored.entries())
        folder.set_aside(folder.outdated_by(self.path.name, unnoted))

    def _check_frames_are_kept(self, stored: Record, note: Record) -> None:
        for table, record in ((self.path, stored), (self.partial, note)):
            if not table.is_file() or _are_two_recordings(record, self.record):  # That is set aside, and not lost.
                continue
            earlier = _frames_of(record)
            if table == self.partial:
                earlier = earlier[: sum(1 for _ in _row_ends(table, earlier))]
            if not all(frame in self._frames for frame in (*earlier[:2], *earlier[-1:])):
                raise InputError(
                    f"{table} holds {len(earlier):,} frames, from {earlier[0]} to {earlier[-1]}, and the new "
                    f"prediction would lose some of them. {_REMEDY}"
                )


def _are_two_recordings(one: Record, other: Record) -> bool:
    digests = {record.video and record.video.sampled_xxh3 for record in (one, other)}
    return len(digests - {None}) == 2


def _frames_of(record: Record) -> range:
    with suppress(LookupError, TypeError, ValueError):
        first, last, step = (record.identity or {})["frames"]
        return range(first, last + 1, step)
    return range(0)


def _row_ends(table: Path, frames: range) -> Iterator[int]:
    """Yield where each row ends, while rows hold only numbers and have these `frames`. A crash can leave anything."""
    with table.open("rb") as file:
        coords = next((line for line in file if line.startswith(b"coords,") or b"\0" in line), b"")
        if not re.fullmatch(rb"coords(,\w+)+\n", coords):
            return
        numbers, end = re.compile(rb"(\d+)(?:,(?:-?\d+\.\d{4})?){%d}\n" % coords.count(b",")), file.tell()
        for frame, line in zip(frames or count(), file, strict=False):
            if not (row := numbers.fullmatch(line)) or (frames and row[1] != b"%d" % frame):
                return
            yield (end := end + len(line))


def _cut_to_good_rows(table: Path, frames: range, most: int) -> int:
    table.parent.mkdir(parents=True, exist_ok=True)
    table.touch()
    rows, end = max(enumerate(islice(_row_ends(table, frames), most), 1), default=(0, 0))
    os.truncate(table, end)
    return rows


def _append_whole(path: Path, data: bytes, *, sync: bool) -> None:
    """Append `data`. If the disk fills up, the file is cut back to its last whole row."""
    with path.open("ab", buffering=0) as file:
        size = file.tell()
        try:
            while data:
                data = data[file.write(data) :]
            if sync:
                os.fsync(file.fileno())
        except OSError as error:
            with suppress(OSError):
                file.truncate(size)
            error.filename = str(path)
            raise
