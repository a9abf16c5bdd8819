"""Knowing which files in a folder of results posefeed wrote, so that nobody else's is replaced."""

import filecmp
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import xxhash

from posefeed.core.files import HIDDEN_FOLDER, describe_file, file_lock, read_record, write_json
from posefeed.errors import InputError

FORMAT_VERSION = 1


@dataclass(frozen=True)
class OutputFolder:
    """A folder of results. A hidden folder in it notes the size and a hash of each file that was published there.

    Attributes:
        path: The folder.
        overwrite: Also replace files that somebody else wrote or has changed.
    """

    path: Path
    overwrite: bool = False

    def lock(self, name: str) -> AbstractContextManager[None]:
        """Return a context that keeps other processes from writing the results called `name`."""
        return file_lock(self._hidden("locks", name), self.path / name)

    def check_free(self, names: Iterable[str | Path]) -> None:
        """Raise `InputError` if a file with one of these `names`, relative to the folder, may not be replaced."""
        for name in names:
            if not self.overwrite and os.path.lexists(self.path / name) and not self._is_ours(name):
                raise InputError(
                    f"{self.path / name} is not posefeed's, or has been changed. Move it, choose another output_dir, "
                    "or give overwrite=true."
                )

    def adopt(self, names: Iterable[str | Path]) -> None:
        """Take the files with these `names` for posefeed's if there is no note on them. Release 0.1.0 kept none."""
        for name in names:
            if (self.path / name).is_file() and not self._hidden("written", name).exists():
                self._note(name, [self.path / name])

    def workplace(self, name: str) -> Path:
        """Return a hidden folder for unfinished work on the results called `name`. It outlasts a killed process."""
        return self._hidden("unfinished", name)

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
                self._publish(staging / each, each)
        except OSError as error:
            error.filename = str(error.filename or staging / name).replace(str(staging), str(self.path))
            raise
        except InputError as error:
            error.args = (str(error).replace(str(staging), str(self.path)),)
            raise
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def _publish(self, file: Path, name: Path) -> None:
        with file.open("rb+") as opened:
            os.fsync(opened.fileno())
        target = self.path / name
        target.parent.mkdir(parents=True, exist_ok=True)
        self._note(name, [file, target] if self._is_ours(name) else [file])  # After a kill here, either is there.
        file.replace(target)

    def _is_ours(self, name: str | Path) -> bool:
        known = read_record(self._hidden("written", name)).get("contents", [])
        return (self.path / name).is_file() and _contents(self.path / name) in known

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
