"""Knowing which files in a folder of results posefeed wrote, and from what, so that no work is lost."""

import json
import logging
import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, Self

import xxhash

from posefeed.core import migrations
from posefeed.core.files import HIDDEN_FOLDER, digest_of, file_lock, prefixes_for, read_record, write_json
from posefeed.errors import InputError, some_of

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
EARLIER = "earlier"


@dataclass(frozen=True)
class OutputFolder:
    """A folder of results. A hidden folder in it notes the hash and the sources of each file that was published there.

    Attributes:
        path: The folder.
        overwrite: Whether any file is replaced, even one that somebody else wrote or has changed.
        sources: The hash of each thing that new results are made from, as `keeping_earlier` sets it.
        planned: The files that the command is about to write, if it has said so.
    """

    path: Path
    overwrite: bool = False
    sources: Mapping[str, str] | None = None
    planned: Collection[Path] = ()

    def within(self, subfolder: str | Path) -> Self:
        """Return the folder of results that lies at `subfolder` in this one."""
        return replace(self, path=self.path / subfolder)

    def keeping_earlier(self, files: Iterable[Path] = (), **settings: Any) -> Self:
        """Return this folder, for results that are made from these `files` and `settings`, which are JSON values.

        A result of other sources may be the only one left of them, so it is moved to `earlier/` and not replaced.
        If no source is given, that holds for every result that differs from the new one.
        """
        sources = {str(file.resolve()): digest_of(file) for file in files if file.is_file()}
        texts = {key: json.dumps(value, sort_keys=True).encode() for key, value in settings.items()}
        return replace(self, sources=sources | {key: xxhash.xxh3_128_hexdigest(text) for key, text in texts.items()})

    def name_for(self, stem: str, suffixes: Sequence[str]) -> str:
        """Return `stem`, or `tue_<stem>` for a source in `tue/` if the results of another file have that name.

        A source that has been moved, changed in place, or saved in another format is still the same file.
        """
        own = self.sources or {}
        places = {Path(path).with_suffix("") for path in own}

        def is_taken(name: str) -> bool:
            noted = self._note(name).get("sources", {}) if (self.path / name).exists() else {}
            return bool(noted) and not any(
                Path(path).with_suffix("") in places or digest in own.values() for path, digest in noted.items()
            )

        for prefix in prefixes_for(Path(next(iter(own), stem))):
            if not any(is_taken(prefix + stem + suffix) for suffix in suffixes):
                return prefix + stem
        raise InputError(f"{self.path} already holds other results called {stem}. Choose another output_dir.")

    def lock(self, name: str) -> AbstractContextManager[None]:
        """Return a context that keeps other processes from writing the results called `name`."""
        return file_lock(self._hidden("locks", name), self.path / name)

    def is_ours(self, name: str | Path) -> bool:
        """Return whether the file `name` is as posefeed wrote it."""
        path, note = self.path / name, self._note(name)
        if not (path.is_file() and note):
            return path.is_file() and migrations.is_unnoted_output(path)
        return migrations.noted_digest(path, note) in note.get("contents", [])

    def was_changed(self, name: str | Path) -> bool:
        """Return whether posefeed wrote the file `name`, and somebody has changed it since."""
        return bool(self._note(name)) and (self.path / name).is_file() and not self.is_ours(name)

    def check_free(self, names: Iterable[str | Path], *, what: str = "posefeed's", keep_own: bool = False) -> None:
        """Raise `InputError` if a file may not be replaced.

        Args:
            names: The files, relative to the folder.
            what: What the error says that such a file is not.
            keep_own: Refuse posefeed's own files too, for a result that cannot be made again.
        """
        for name in names:
            path = self.path / name
            if self.overwrite or not os.path.lexists(path) or (not keep_own and self.is_ours(name)):
                continue
            cause = "exists" if keep_own else f"is not {what}, or has been changed"
            raise InputError(
                f"{path} {cause}. If {path.name} has been changed by hand or is still wanted, move it or choose "
                "another output_dir. overwrite=true replaces it."
            )

    def check_spares(self, inputs: Iterable[Path], names: Iterable[str | Path]) -> None:
        """Raise `InputError` if one of the `inputs` is among the files with these `names`, even with `overwrite`."""
        targets = {(self.path / name).resolve() for name in names}
        for file in (file for file in inputs if file.resolve() in targets):
            raise InputError(f"The result would replace its own input, {file}. Choose another output_dir.")

    def adopt(self, paths: Iterable[Path], *, despite_notes: bool = False) -> None:
        """Take the files at these `paths` for posefeed's. Unless `despite_notes`, a note on one has the last word."""
        for path in filter(Path.is_file, paths):
            name = path.relative_to(self.path)
            if not (self.is_ours(name) if despite_notes else self._note(name)):
                self._save_note(name, [path], {})

    @contextmanager
    def writing(self, name: str, *, what: str = "posefeed's") -> Iterator[Path]:
        """Lock and check the one file `name`, and yield a temporary path for it. `what` is as in `check_free`."""
        with self.lock(name), self.staged(name) as staging:
            self.check_free([name], what=what)
            yield staging / name

    @contextmanager
    def staged(self, name: str) -> Iterator[Path]:
        """Yield an empty folder. If the block succeeds, its files are moved to the same places in the results.

        Args:
            name: The name of the results, whose lock the caller holds.
        """
        staging = self._hidden("staged", name)
        shutil.rmtree(staging, ignore_errors=True)  # A killed process may have left it.
        staging.mkdir(parents=True)
        try:
            yield staging
            names = [file.relative_to(staging) for file in sorted(staging.rglob("*")) if file.is_file()]
            changed = [each for each in names if not has_same_bytes(staging / each, self.path / each)]
            self.check_free(changed)
            if any((self.path / each).exists() and self.must_keep(each) for each in changed):
                self.set_aside([self.path / each for each in names])
            for each in names:
                self.publish(staging / each, each)
        except OSError as error:
            error.filename = str(error.filename or staging / name).replace(str(staging), str(self.path))
            raise
        except InputError as error:
            error.args = (str(error).replace(str(staging), str(self.path)),)
            raise
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def publish(self, file: Path, name: Path) -> None:
        """Move a finished `file` to `name` in the folder, and note it. `check_free` must have allowed that."""
        with file.open("rb+") as opened:
            os.fsync(opened.fileno())
        target = self.path / name
        target.parent.mkdir(parents=True, exist_ok=True)
        either = [file, target] if self.is_ours(name) else [file]  # After a kill here, either may be there.
        self._save_note(name, either, self.sources or {})
        file.replace(target)

    def must_keep(self, name: str | Path) -> bool:
        """Return whether the result `name` may be of other sources than the new results are."""
        if self.overwrite or self.sources is None:
            return False
        noted = self._note(name).get("sources")
        return not noted or sorted(noted.values()) != sorted(self.sources.values())

    def made_from(self, source: Path) -> list[Path]:
        """Return the results, here and one folder down, that were made from the file `source`, directly or not."""
        notes = [
            (path.parents[2], read_record(path))
            for pattern in (f"{HIDDEN_FOLDER}/written/*", f"*/{HIDDEN_FOLDER}/written/*")
            for path in self.path.glob(pattern)
        ]
        found = [source]
        for file in filter(Path.is_file, found):  # The list grows meanwhile.
            place, digest = str(file.resolve()), digest_of(file)
            for folder, note in notes:
                for path, noted in note.get("sources", {}).items():
                    is_it = path == place or (noted == digest and Path(path).name == file.name)  # It may have moved.
                    if is_it and folder / note["name"] not in found:
                        found.append(folder / note["name"])
        return found[1:]

    def set_aside(self, paths: Iterable[Path]) -> None:
        """Move the files at these `paths` to a folder in `earlier/`, which is named after the time of the last one."""
        names = [path.relative_to(self.path) for path in dict.fromkeys(paths) if path.is_file()]
        if not names:
            return
        time = datetime.fromtimestamp((self.path / names[-1]).stat().st_mtime).astimezone().strftime("%Y-%m-%d_%H%M%S")
        places = (self.path / EARLIER / (f"{time}_{number}" if number > 1 else time) for number in count(1))
        place = next(each for each in places if not any((each / name).exists() for name in names))
        for name in names:
            (place / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).rename(place / name)
        log.info("Moved to %s, being of earlier inputs: %s.", place, some_of(reversed(names)))

    def _note(self, name: str | Path) -> dict[str, Any]:
        return read_record(self._hidden("written", name))

    def _save_note(self, name: str | Path, files: list[Path], sources: Mapping[str, str]) -> None:
        note = {"name": Path(name).as_posix(), "contents": list(map(digest_of, files)), "sources": sources}
        write_json(self._hidden("written", name), {"format_version": FORMAT_VERSION, **note}, durable=False)

    def _hidden(self, kind: str, name: str | Path) -> Path:
        return self.path / HIDDEN_FOLDER / kind / xxhash.xxh3_64_hexdigest(os.fsencode(Path(name).as_posix()))


def has_same_bytes(file: Path, other: Path) -> bool:
    """Return whether there is a file at `other` that equals `file`."""
    return other.is_file() and digest_of(file) == digest_of(other)
