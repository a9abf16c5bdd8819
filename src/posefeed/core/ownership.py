"""Knowing which files in a folder of results posefeed wrote, so that nobody else's is replaced."""

import filecmp
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import xxhash

from posefeed.core import migrations
from posefeed.core.files import HIDDEN_FOLDER, describe_file, file_lock, read_record, write_json
from posefeed.errors import InputError

FORMAT_VERSION = 1


@dataclass(frozen=True)
class OutputFolder:
    """A folder of results. A hidden folder in it notes the size and a hash of each file that was published there.

    With `overwrite`, files that somebody else wrote or has changed are replaced too.
    """

    path: Path
    overwrite: bool = False

    def within(self, subfolder: str | Path) -> Self:
        """Return the folder of results that lies at `subfolder` in this one."""
        return replace(self, path=self.path / subfolder)

    def lock(self, name: str) -> AbstractContextManager[None]:
        """Return a context that keeps other processes from writing the results called `name`."""
        return file_lock(self._hidden("locks", name), self.path / name)

    def check_free(self, names: Iterable[str | Path], *, what: str = "posefeed's", keep_own: bool = False) -> None:
        """Raise `InputError` if a file may not be replaced.

        Args:
            names: The files, relative to the folder.
            what: What the error says that such a file is not.
            keep_own: Refuse posefeed's own files too, for a result that cannot be made again.
        """
        for name in names:
            path = self.path / name
            if self.overwrite or not os.path.lexists(path) or (self._is_ours(name) and not keep_own):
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
            if not (self._is_ours(name) if despite_notes else read_record(self._hidden("written", name))):
                self._note(name, [path])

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
            self.check_free(each for each in names if not _is_same(staging / each, self.path / each))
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
        self._note(name, [file, target] if self._is_ours(name) else [file])  # After a kill here, either is there.
        file.replace(target)

    def _is_ours(self, name: str | Path) -> bool:
        path, note = self.path / name, read_record(self._hidden("written", name))
        return path.is_file() and (
            _contents(path) in note.get("contents", []) if note else migrations.is_unnoted_output(path)
        )

    def _note(self, name: str | Path, files: list[Path]) -> None:
        note = {"format_version": FORMAT_VERSION, "name": str(name), "contents": list(map(_contents, files))}
        write_json(self._hidden("written", name), note, durable=False)

    def _hidden(self, kind: str, name: str | Path) -> Path:
        return self.path / HIDDEN_FOLDER / kind / xxhash.xxh3_64_hexdigest(os.fsencode(Path(name).as_posix()))


def _contents(path: Path) -> str:
    facts = describe_file(path)
    return f"{facts['bytes']} {facts['sampled_xxh3']}"


def _is_same(file: Path, other: Path) -> bool:
    return other.is_file() and filecmp.cmp(file, other, shallow=False)
