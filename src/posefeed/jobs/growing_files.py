"""Files that grow together a block at a time, and that a later command can carry on with."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from posefeed.core.files import read_record, write_json

FORMAT_VERSION = 1
_NOTE = "progress"


class GrowingFiles:
    """Making it cuts the files of an earlier command back to their last whole block, or removes them.

    Args:
        folder: A folder of their own.
        identity: All that decides their contents, as JSON values. With None, they always begin empty.

    Attributes:
        blocks: How many blocks they hold.
        rows: How many rows those have.
    """

    def __init__(self, folder: Path, identity: Any) -> None:
        self._folder, self._common = folder, {"format_version": FORMAT_VERSION, "identity": identity}
        note = read_record(folder / _NOTE)
        is_ours = identity is not None and all(note.get(key) == value for key, value in self._common.items())
        if not (is_ours and all((folder / name).is_file() for name in note["sizes"])):
            shutil.rmtree(folder, ignore_errors=True)
            note = {"blocks": 0, "rows": 0, "sizes": {}}
        self.blocks, self.rows, self._sizes = note["blocks"], note["rows"], note["sizes"]
        for name, size in self._sizes.items():
            os.truncate(folder / name, size)

    def append(self, texts: Mapping[str, str], rows: int) -> None:
        """Add a block of this many `rows`. `texts` has the new part of each file, by its path within the folder."""
        for name, text in texts.items():
            (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (self._folder / name).open("ab") as file:
                file.write(text.encode())
                file.flush()
                os.fsync(file.fileno())
                self._sizes[name] = file.tell()
        self.blocks, self.rows = self.blocks + 1, self.rows + rows
        write_json(
            self._folder / _NOTE, self._common | {"blocks": self.blocks, "rows": self.rows, "sizes": self._sizes}
        )

    def move_to(self, target: Path) -> list[str]:
        """Move the finished files into the folder `target`, and return their paths within it."""
        for name in self._sizes:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (self._folder / name).replace(target / name)
        shutil.rmtree(self._folder)
        return list(self._sizes)
