"""A video's CSV while it is being written: rows go straight to disk, and a later command carries on from them."""

import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from posefeed.core.files import describe_file, read_record, remove_partials, write_json
from posefeed.errors import InputError
from posefeed.formats.keypoint_csv import header_text, rows_text
from posefeed.tracks import SCORER, Columns

FORMAT_VERSION = 1
PARTIAL_TABLE = ".partial.csv"
_OUR_START = f"scorer,{SCORER},".encode()
_SECONDS_BETWEEN_SYNCS = 30


def video_recorded(folder: Path, name: str) -> dict[str, Any]:
    """Return what the results called `name` in `folder`, finished or not, say of their video. It may be empty."""
    records = (read_record(folder / f"{name}{suffix}") for suffix in (".json", ".partial.json"))
    return next((record["video"] for record in records if isinstance(record.get("video"), dict)), {})


def written_from(record_path: Path) -> dict[str, Any]:
    """Return the files that writers made from the CSV whose record is at `record_path`, each with its settings.

    The settings are None for a file that was made from an earlier CSV of the same name.
    """
    written = read_record(record_path).get("companions")
    return written if isinstance(written, dict) else {}


class ResumableCsv:
    """`<name>.partial.csv` and `.partial.json`, which become `<name>.csv` and `.json` once every row is there.

    Args:
        folder: Where the files are.
        name: Their name, without suffixes.
        video: What the record says of the video.
        identity: All that decides the rows. Results with another stay as they are until the new ones are complete.

    Attributes:
        table: The path of the finished CSV.
        rows: How many rows the partial CSV holds, once it is open.
    """

    def __init__(self, folder: Path, name: str, video: dict[str, Any], identity: dict[str, Any]) -> None:
        self.table, self.partial_table = folder / f"{name}.csv", folder / f"{name}{PARTIAL_TABLE}"
        self.record_path, self._note_path = folder / f"{name}.json", folder / f"{name}.partial.json"
        self.rows, self.identity = 0, identity
        self._common: dict[str, Any] = {"format_version": FORMAT_VERSION, "video": video, "identity": identity}
        self._file: BinaryIO | None = None

    def is_finished(self) -> bool:
        """Return whether the finished CSV is there, whole, and with this identity."""
        return self._holds_table(read_record(self.record_path))

    def foreign_files(self) -> list[Path]:
        """Return those files of this name for which nothing shows that posefeed wrote them."""
        record, note = read_record(self.record_path), read_record(self._note_path)
        is_ours = {
            self.table: "identity" in record or "table_bytes" in note,  # The note has that while the CSV is renamed.
            self.record_path: "identity" in record,
            self.partial_table: "identity" in note or _begins_as_ours(self.partial_table),
        }
        return [path for path, ours in is_ours.items() if not ours and path.exists()]

    def check_nothing_is_lost(self, frames: range) -> None:
        """Raise `InputError` if predicting these `frames` would replace another's file, an edit, or other frames."""
        remedy = "Choose another output_dir, or give overwrite=true."
        if foreign := self.foreign_files():
            raise InputError(f"{foreign[0]} is not posefeed's, or its record is gone. {remedy}")
        record, held = read_record(self.record_path), {}
        if self.table.is_file() and not self._holds_table(read_record(self._note_path)):
            if (
                any(record.get(key, value) != value for key, value in _contents(self.table).items())
                and not self.is_finished()
            ):
                raise InputError(f"{self.table} has been changed since posefeed wrote it. {remedy}")
            held[self.table] = _frames_of(record)
        if self.partial_table.is_file():
            with self.partial_table.open("rb") as file:
                rows = sum(line.endswith(b"\n") and line[:1].isdigit() for line in file)
            held[self.partial_table] = _frames_of(read_record(self._note_path))[:rows]
        for table, earlier in held.items():
            if not all(frame in frames for frame in (*earlier[:2], *earlier[-1:])):
                raise InputError(
                    f"{table} holds {len(earlier):,} frames, from {earlier[0]} to {earlier[-1]}, and the new "
                    f"prediction would lose some of them. {remedy}"
                )

    def open(self, names: Sequence[str] | Columns, frames: range) -> None:
        """Begin the CSV of these `names` of points and these `frames`, and keep an earlier command's good rows."""
        for path in (self.record_path, self._note_path):
            remove_partials(path)
        note, header = read_record(self._note_path), header_text(names).encode()
        if self._holds_table(note) and not self.partial_table.exists():  # It was killed while finishing.
            self.record_path.unlink(missing_ok=True)
            self.table.rename(self.partial_table)
        self.table.parent.mkdir(parents=True, exist_ok=True)
        self._file = file = self.partial_table.open("ab+", buffering=0)
        self._synced = time.monotonic()
        self.rows, size = self._whole_rows(header, frames, 3 * len(names)) if self._is_ours(note) else (0, 0)
        file.truncate(size)
        if not size:
            self._append(header)
        self._note()

    def write(self, frames: list[int], values: np.ndarray) -> None:
        """Append the (T, K, 3) `values` of these T `frames`."""
        self._append(rows_text(frames, values).encode())
        self.rows += len(frames)

    def finish(self, record: dict[str, Any]) -> None:
        """Give the CSV its final name, and write its record with the further entries in `record`."""
        self._sync()
        self.close()  # Windows renames no open file.
        contents = _contents(self.partial_table)
        outdated = dict.fromkeys(written_from(self.record_path))
        self._note(**contents)
        self.record_path.unlink(missing_ok=True)
        self.partial_table.replace(self.table)
        complete = {"status": "complete", **contents, "companions": outdated}
        write_json(self.record_path, self._common | complete | record)

    def discard(self) -> None:
        """Remove the partial CSV, because its rows cannot be trusted."""
        self.close()
        self.rows = 0
        self.partial_table.unlink(missing_ok=True)
        self.forget_progress()

    def forget_progress(self) -> None:
        """Remove the note of the partial CSV. Call it once all the views of a session are finished."""
        if not self.partial_table.exists():
            self._note_path.unlink(missing_ok=True)

    def close(self, error: str | None = None) -> None:
        """Close the file. If an `error` ended it, note that beside the rows, or remove the files if there are none."""
        if self._file:
            self._file.close()
            self._file = None
            with suppress(OSError):
                if error and not self.rows:
                    self.partial_table.unlink()
                    self.forget_progress()
                elif error and self.partial_table.exists():
                    self._note(frames=self.rows, error=error)

    def _is_ours(self, record: dict[str, Any]) -> bool:
        return all(record.get(key) == self._common[key] for key in ("format_version", "identity"))

    def _holds_table(self, record: dict[str, Any]) -> bool:
        return self._is_ours(record) and self.table.is_file() and record.get("table_bytes") == self.table.stat().st_size

    def _whole_rows(self, header: bytes, frames: range, cells: int) -> tuple[int, int]:
        """Return how many rows are in order and hold only numbers, and where they end. A crash can leave anything."""
        numbers = re.compile(rb"(\d+)(?:,(?:-?\d+\.\d{4})?){%d}\n" % cells)
        with self.partial_table.open("rb") as file:
            if file.read(len(header)) != header:
                return 0, 0
            rows, size = 0, len(header)
            for frame, line in zip(frames, file, strict=False):
                if not (row := numbers.fullmatch(line)) or row[1] != b"%d" % frame:
                    break
                rows, size = rows + 1, size + len(line)
        return rows, size

    def _note(self, **more: Any) -> None:
        write_json(self._note_path, self._common | {"status": "partial"} | more, durable=bool(more))

    def _append(self, data: bytes) -> None:
        """Append `data`. If the disk fills up, the file is cut back to its last whole row."""
        assert self._file is not None
        size = self._file.seek(0, os.SEEK_END)
        try:
            while data:
                data = data[self._file.write(data) :]
            if time.monotonic() > self._synced + _SECONDS_BETWEEN_SYNCS:
                self._sync()
        except OSError as error:
            with suppress(OSError):
                self._file.truncate(size)
            error.filename = str(self.partial_table)
            raise

    def _sync(self) -> None:
        assert self._file is not None
        os.fsync(self._file.fileno())
        self._synced = time.monotonic()


def _frames_of(record: dict[str, Any]) -> range:
    with suppress(LookupError, TypeError, ValueError):
        first, last, step = record["identity"]["frames"]
        return range(first, last + 1, step)
    return range(0)


def _contents(table: Path) -> dict[str, Any]:
    facts = describe_file(table)
    return {"table_bytes": facts["bytes"], "table_xxh3": facts["sampled_xxh3"]}


def _begins_as_ours(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return _OUR_START.startswith(file.read(len(_OUR_START)))
    return False
