"""A video's CSV while it is being written: rows go straight to disk, and a later command carries on from them."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from posefeed.core.files import read_record, remove_partials, write_json
from posefeed.formats.keypoint_csv import header_text, rows_text
from posefeed.tracks import SCORER

FORMAT_VERSION = 1
PARTIAL_TABLE = ".partial.csv"
_OUR_START = f"scorer,{SCORER},".encode()
_SECONDS_BETWEEN_SYNCS = 30


def video_recorded(folder: Path, name: str) -> dict[str, Any]:
    """What the results of that name, finished or not, say of their video; empty if there are none."""
    records = (read_record(folder / f"{name}{suffix}") for suffix in (".json", ".partial.json"))
    return next((record["video"] for record in records if isinstance(record.get("video"), dict)), {})


class ResumableCsv:
    """`<name>.partial.csv` and `.partial.json`, which become `<name>.csv` and `.json` once every row is there.

    `identity` is all that decides the rows. Results with another stay as they are until the new ones are complete.
    """

    def __init__(self, folder: Path, name: str, video: dict[str, Any], identity: dict[str, Any]) -> None:
        self.table, self.partial_table = folder / f"{name}.csv", folder / f"{name}{PARTIAL_TABLE}"
        self.record_path, self._note_path = folder / f"{name}.json", folder / f"{name}.partial.json"
        self.rows = 0
        self._common = {"format_version": FORMAT_VERSION, "video": video, "identity": identity}
        self._file: BinaryIO | None = None

    def is_finished(self) -> bool:
        return self._holds_table(read_record(self.record_path))

    def foreign_files(self) -> list[Path]:
        """The files of this name, if nothing shows that posefeed wrote them."""
        existing = [path for path in (self.table, self.record_path, self.table.with_suffix(".h5")) if path.exists()]
        with suppress(OSError), self.table.open("rb") as file:
            if file.read(len(_OUR_START)) == _OUR_START:
                return []
        return [] if any("identity" in read_record(path) for path in (self.record_path, self._note_path)) else existing

    def open(self, names: Sequence[str], frames: range) -> None:
        """Keep the whole rows that an earlier command wrote for the same identity, and count them in `rows`."""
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
        self._append(rows_text(frames, values).encode())
        self.rows += len(frames)

    def finish(self, record: dict[str, Any]) -> None:
        self._sync()
        size = self.partial_table.stat().st_size
        self._note(table_bytes=size)
        self.record_path.unlink(missing_ok=True)
        self.partial_table.replace(self.table)
        write_json(self.record_path, self._common | {"status": "complete", "table_bytes": size} | record)

    def forget_progress(self) -> None:
        """Once all the views of a session are finished."""
        if not self.partial_table.exists():
            self._note_path.unlink(missing_ok=True)

    def close(self, error: str | None = None) -> None:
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

    def _whole_rows(self, header: bytes, frames: range, commas: int) -> tuple[int, int]:
        """How many rows are in order and complete, and where they end. A crash can leave half a row, or zeros."""
        with self.partial_table.open("rb") as file:
            if file.read(len(header)) != header:
                return 0, 0
            rows, size = 0, len(header)
            for frame, line in zip(frames, file, strict=False):
                if (
                    not (line.startswith(b"%d," % frame) and line.endswith(b"\n"))
                    or line.count(b",") != commas
                    or 0 in line
                ):
                    break
                rows, size = rows + 1, size + len(line)
        return rows, size

    def _note(self, **more: Any) -> None:
        write_json(self._note_path, self._common | {"status": "partial"} | more)

    def _append(self, data: bytes) -> None:
        """On a full disk, the file still ends with a whole row."""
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
