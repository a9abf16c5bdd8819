"""The hidden notes in a folder of results: what each file held when posefeed wrote it, and what it was made from."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash

from posefeed.core import migrations
from posefeed.core.files import HIDDEN_FOLDER, digest_of, read_record, write_json

FORMAT_VERSION = 2


def hidden_path(folder: Path, kind: str, name: str | Path) -> Path:
    """Return where `folder` keeps its bookkeeping of this `kind`, such as "locks", for the result `name`."""
    return folder / HIDDEN_FOLDER / kind / xxhash.xxh3_64_hexdigest(os.fsencode(Path(name).as_posix()))


@dataclass(frozen=True)
class Note:
    """The note on the result `name` in `folder`. Neither it nor the result need exist."""

    folder: Path
    name: str | Path

    @property
    def result(self) -> Path:
        """The file that it is about."""
        return self.folder / self.name

    def entries(self) -> dict[str, Any]:
        """Return what it says, which is nothing if there is no note."""
        return read_record(hidden_path(self.folder, "written", self.name))

    def save(self, files: list[Path], sources: Mapping[Path, str], settings: str | None) -> None:
        """Note that the result equals one of the `files`, and is of `sources` and `settings` with these hashes."""
        path = hidden_path(self.folder, "written", self.name)
        for source in sources:  # These empty files spare `made_from_it` a search through all the notes.
            (uses := hidden_path(self.folder, "uses", source.name)).mkdir(parents=True, exist_ok=True)
            (uses / path.name).touch()
        entries = {
            "format_version": FORMAT_VERSION,
            "name": Path(self.name).as_posix(),
            "contents": list(map(digest_of, files)),
            "folder": str(self.folder.resolve()),
            "sources": {str(source): digest for source, digest in sources.items()},
            "settings": settings,
        }
        write_json(path, entries, durable=False)

    def is_true(self) -> bool:
        """Return whether the result is as posefeed wrote it."""
        if not self.result.is_file():
            return False
        if entries := self.entries():
            return migrations.noted_digest(self.result, entries) in entries.get("contents", [])
        return migrations.is_unnoted_output(self.result)

    def shows_an_edit(self) -> bool:
        """Return whether posefeed wrote the result, and somebody has changed it since."""
        return bool(self.entries()) and self.result.is_file() and not self.is_true()

    def sources(self) -> dict[Path, str]:
        """Return each source's hash. If the folder has moved since, so have the sources that lay in it or beside it."""
        entries, now = self.entries(), self.folder.resolve()
        then = Path(entries.get("folder", now))

        def moved(path: Path) -> Path:
            places = ((then, now), (then.parent, now.parent))
            return next((new / path.relative_to(old) for old, new in places if path.is_relative_to(old)), path)

        return {moved(Path(path)): digest for path, digest in entries.get("sources", {}).items()}

    def made_from_it(self) -> list["Note"]:
        """Return the notes, here and one folder down, on what was made from the result, directly or not."""
        folders = [self.folder, *(hidden.parent for hidden in self.folder.glob(f"*/{HIDDEN_FOLDER}"))]
        found, waiting = {self.result: self}, [self]
        while waiting:
            for note in _users_of(waiting.pop().result, folders):
                if found.setdefault(note.result, note) is note:
                    waiting.append(note)
        return list(found.values())[1:]


def _users_of(source: Path, folders: list[Path]) -> Iterator[Note]:
    for folder in folders:
        for use in hidden_path(folder, "uses", source.name).glob("*"):
            note = Note(folder, read_record(folder / HIDDEN_FOLDER / "written" / use.name).get("name", ""))
            if source.resolve() in note.sources():
                yield note
