"""Running the writers on finished tracks. Each CSV's record lists the files made from it, so none is made twice."""

import logging
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from posefeed.core.components import settings_of
from posefeed.core.ownership import OutputFolder
from posefeed.errors import InputError
from posefeed.formats.records import Record
from posefeed.tracks import PoseTracks
from posefeed.writers.protocols import Session, SessionWriter, Writer

log = logging.getLogger(__name__)

Writers = Sequence[Writer | SessionWriter]


@dataclass(frozen=True)
class _Output:
    """The files of one call of a writer. `write` takes the views and a folder."""

    paths: list[Path]
    settings: dict[str, Any]
    write: Callable[[Sequence[PoseTracks], Path], None]


def check_outputs(session: Session, writers: Writers, folder: OutputFolder) -> None:
    """Raise before predicting, and not hours later, if the `writers` may not write for `session` in `folder`."""
    for output in _outputs(session, writers):
        folder.check_free(output.paths)


def write_outputs(views: Sequence[PoseTracks], session: Session, writers: Writers, folder: OutputFolder) -> None:
    """Have the `writers` make those files of `session` that are missing from `folder`, or out of date.

    Args:
        views: The tracks in the session's CSVs, which are in `folder` with their records.
        session: Its names and calibration.
        writers: What to write.
        folder: Where the files go.
    """
    tables = [folder.path / f"{stem}.csv" for stem in session.stems]
    for output in _outputs(session, writers):
        name, records = output.paths[0].name, list(map(Record.of, tables))
        is_current = all(record.companions.get(name) == output.settings for record in records)
        if is_current and all((folder.path / path).exists() for path in output.paths):
            continue
        with folder.staged(session.stems[0]) as staging:
            output.write(deepcopy(views), staging)  # What a writer loads or changes ends with its own copy.
        for table, record in zip(tables, records, strict=True):
            record.updated(companions=record.companions | {name: output.settings}).save(table)
    for name, settings in Record.of(tables[0]).companions.items():
        for path in (folder.path / name, folder.path / "diagnostics" / name):
            if settings is None and path.exists():
                log.warning("%s is left from earlier predictions.", path)


def _outputs(session: Session, writers: Writers) -> Iterator[_Output]:
    for writer in writers:
        if not isinstance(writer, SessionWriter):
            for view, stem in enumerate(session.stems):
                path = Path(stem + writer.suffix)
                yield _Output([path], settings_of(writer), partial(_write_view, writer, view, path))
        elif paths := writer.paths(session):
            yield _Output(paths, writer.settings(session), partial(_write_session, writer, session))


def _write_view(writer: Writer, view: int, path: Path, views: Sequence[PoseTracks], folder: Path) -> None:
    writer.write(views[view], folder / path)
    if not (folder / path).is_file():
        raise InputError(f"{type(writer).__name__}.write made no file at the path that it was given, {path}.")


def _write_session(writer: SessionWriter, session: Session, views: Sequence[PoseTracks], folder: Path) -> None:
    for path in writer.paths(session):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
    writer.write_session(views, session, folder)
