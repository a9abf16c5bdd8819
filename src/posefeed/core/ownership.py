"""Deciding which files in a folder of results may be replaced, and which must be kept, so that no work is lost."""

import glob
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

from posefeed.core.files import check_can_be_moved, digest_of, file_lock, move, prefixes_for, std_table
from posefeed.core.notes import Note, hidden_path
from posefeed.errors import InputError, some_of

log = logging.getLogger(__name__)

EARLIER = "earlier"


@dataclass(frozen=True)
class OutputFolder:
    """A folder of results, which keeps a `Note` on each file that is published there.

    Attributes:
        path: The folder.
        overwrite: Whether any file is replaced, even one that somebody else wrote or has changed.
        sources: The hash of each file that new results are made from, as `keeping_earlier` sets it.
        settings: A hash of whatever else they are made from that cannot be had again, such as a model.
        planned: The files that the command is about to write, if it has said so.
    """

    path: Path
    overwrite: bool = False
    sources: Mapping[Path, str] | None = None
    settings: str | None = None
    planned: Collection[Path] = ()

    def within(self, subfolder: str | Path) -> Self:
        """Return the folder of results that lies at `subfolder` in this one."""
        return replace(self, path=self.path / subfolder)

    def keeping_earlier(self, files: Iterable[Path] = (), **settings: Any) -> Self:
        """Return this folder, for results that are made from these `files` and `settings`, which are JSON values.

        A result of other sources may be the only one left of them, so it is moved to `earlier/` and not replaced.
        If no source is given, that holds for every result that differs from the new one.
        """
        sources = {file.resolve(): digest_of(file) for file in files if file.is_file()}
        digest = xxhash.xxh3_128_hexdigest(json.dumps(settings, sort_keys=True).encode()) if settings else None
        return replace(self, sources=sources, settings=digest)

    def name_for(self, stem: str, suffixes: Sequence[str]) -> str:
        """Return `stem`, or `tue_<stem>` for a source in `tue/` if the results of another file have that name.

        A source that has been moved, changed in place, or saved in another format is still the same file.
        """
        own = self.sources or {}
        places = {path.with_suffix("") for path in own}

        def is_taken(name: str, suffix: str) -> bool:
            noted = self._note(name + suffix).sources() if (self.path / (name + suffix)).exists() else {}
            theirs, here = {path.with_suffix("") for path in noted}, (self.path / name).resolve()
            is_converted_here = here in places | theirs
            is_of_another = theirs and theirs.isdisjoint(places) and set(noted.values()).isdisjoint(own.values())
            return bool(is_of_another) and not is_converted_here

        for prefix in prefixes_for(next(iter(own), Path(stem))):
            if not any(is_taken(prefix + stem, suffix) for suffix in suffixes):
                return prefix + stem
        raise InputError(f"{self.path} already holds other results called {stem}. Choose another output_dir.")

    def lock(self, name: str) -> AbstractContextManager[None]:
        """Return a context that keeps other processes from writing the results called `name`."""
        return file_lock(hidden_path(self.path, "locks", name), self.path / name)

    def is_ours(self, name: str | Path) -> bool:
        """Return whether the file `name` is as posefeed wrote it."""
        return self._note(name).is_true()

    def was_changed(self, name: str | Path) -> bool:
        """Return whether posefeed wrote the file `name`, and somebody has changed it since."""
        return self._note(name).shows_an_edit()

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
                f"{path} {cause}. If {path.name} has been changed by hand or is still wanted, move it or send the "
                "results elsewhere. overwrite=true replaces it."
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
            if not (self.is_ours(name) if despite_notes else self._note(name).entries()):
                self._note(name).save([path], {}, None)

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
        staging = hidden_path(self.path, "staged", name)
        shutil.rmtree(staging, ignore_errors=True)  # A killed process may have left it.
        staging.mkdir(parents=True)
        try:
            yield staging
            names = [file.relative_to(staging) for file in sorted(staging.rglob("*")) if file.is_file()]
            changed = [each for each in names if not has_same_bytes(staging / each, self.path / each)]
            self.check_free(changed)
            replaced = [each for each in changed if self.sources is not None and (self.path / each).exists()]
            for each in replaced:
                self.check_no_edit_depends_on(each)
            outdated = [file for each in replaced for file in self.outdated_by(each)]
            is_kept_whole = any(self.path / each in outdated for each in replaced)
            check_can_be_moved(self.path / each for each in names)
            self.set_aside(outdated + [self.path / each for each in names if is_kept_whole])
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
        self._note(name).save(either, self.sources or {}, self.settings)
        move(file, target)

    def check_no_edit_depends_on(self, name: str | Path) -> None:
        """Raise `InputError` if somebody has corrected a file that was made from the result `name`."""
        for note in [] if self.overwrite else self._made_from(name):
            if note.shows_an_edit():
                raise InputError(
                    f"{note.result} has been changed by hand, and was made from {self.path / name}, which would "
                    "be replaced. Choose another output_dir, or give overwrite=true to move it to earlier/."
                )

    def outdated_by(self, name: str | Path, unnoted: Iterable[Path] = ()) -> list[Path]:
        """Return the files to set aside before the result `name` is replaced by one that differs.

        Those are the files that were made from it, by the notes or as `unnoted` says. If it may be of other sources
        than the new result is, so is the result itself, which comes last, and so are its other formats.
        """
        if self.sources is None:
            return []
        note, files = self._note(name), [*(each.result for each in self._made_from(name)), *unnoted]
        origin = sorted(note.sources().values()), note.entries().get("settings")
        is_same = any(origin) and origin == (sorted(self.sources.values()), self.settings)
        if not (is_same or self.overwrite):
            files += [*self._other_formats(note), note.result]
        spared = {*self.sources, *(each.resolve() for each in self.planned if self.overwrite)}
        return [file for file in files if file.resolve() not in spared]

    def set_aside(self, paths: Iterable[Path]) -> None:
        """Move the files at these `paths` to a folder in `earlier/`, which is named after the time of the last one.

        A table takes its record and its standard deviations along.
        """
        files = dict.fromkeys(file for path in paths for file in _with_its_own_files(path))
        names = [file.relative_to(self.path) for file in files if file.is_file()]
        if not names:
            return
        check_can_be_moved(files)
        time = datetime.fromtimestamp((self.path / names[-1]).stat().st_mtime).astimezone().strftime("%Y-%m-%d_%H%M%S")
        places = (self.path / EARLIER / (f"{time}_{number}" if number > 1 else time) for number in count(1))
        place = next(each for each in places if not any((each / name).exists() for name in names))
        for name in names:
            (place / name).parent.mkdir(parents=True, exist_ok=True)
            move(self.path / name, place / name)
        log.info("Moved %s to %s, to make way for the new results.", some_of(reversed(names)), place)

    def _note(self, name: str | Path) -> Note:
        return Note(self.path, name)

    def _other_formats(self, note: Note) -> Iterator[Path]:
        if sources := note.sources():
            for path in note.result.parent.glob(f"{glob.escape(note.result.stem)}.*"):
                twin = self._note(path.relative_to(self.path))
                if path != note.result and twin.sources() == sources and twin.is_true():
                    yield path

    def _made_from(self, name: str | Path) -> list[Note]:
        """A result may be made from a file that was made from it, as a table is from its proofread SLEAP file."""
        return [note for note in self._note(name).made_from_it() if note.result.resolve() not in (self.sources or ())]


def _with_its_own_files(file: Path) -> list[Path]:
    return [std_table(file), file, file.with_suffix(".json")] if file.suffix == ".csv" else [file]


def has_same_bytes(file: Path, other: Path) -> bool:
    """Return whether there is a file at `other` that equals `file`."""
    return other.is_file() and file.stat().st_size == other.stat().st_size and digest_of(file) == digest_of(other)
