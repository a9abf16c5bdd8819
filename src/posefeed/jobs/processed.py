"""Saving post-processed tracks in a folder of their own, in the layout of the raw ones."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from copy import deepcopy
from pathlib import Path
from typing import Any

from posefeed.core.ownership import OutputFolder
from posefeed.core.settings import settings_of
from posefeed.errors import InputError
from posefeed.formats.records import Record
from posefeed.jobs.tables import GrowingTable
from posefeed.postprocess.protocols import Postprocess, Resumable
from posefeed.tracks import PoseTracks

log = logging.getLogger(__name__)


def write_processed(
    views: Sequence[PoseTracks],
    postprocess: Postprocess,
    sources: dict[str, Record],
    version: Any,
    folder: OutputFolder,
    inputs: Sequence[Path] = (),
) -> bool:
    """Write the processed tracks and their records, and return False if they were already there and up to date.

    Args:
        views: The raw tracks of one session.
        postprocess: What processes them.
        sources: By the name of each view's files, the record of its raw tracks, which may be empty.
        version: JSON values that change whenever the raw tracks do.
        folder: Where the new files go.
        inputs: The files that the user named, if the raw tracks were not just predicted.
    """
    made_from = {"postprocess": settings_of(postprocess), "raw": version}
    record = Record(made_from=made_from, inputs=[str(path.resolve()) for path in inputs])
    tables = [GrowingTable(folder, name, record) for name in sources]
    with ExitStack() as stack:
        for table in tables:
            stack.enter_context(folder.lock(table.path.name))
        if all(table.is_finished for table in tables):
            return False
        for table in tables:
            table.check_nothing_is_lost()
        _fill(tables, views, postprocess, made_from)
        for table, view, source in zip(tables, views, sources.values(), strict=True):
            table.finish(**facts_of(view, source))
    return True


def facts_of(tracks: PoseTracks, source: Record) -> dict[str, Any]:
    """Return the entries for the record of `tracks` that were made from a table with the record `source`."""
    names = {"individuals": tracks.columns.individuals, "unique_parts": tracks.unique_parts}
    return source.entries("video", "view", "individual", "skeleton", "frame_rate", "model") | names


def _fill(tables: list[GrowingTable], views: Sequence[PoseTracks], postprocess: Postprocess, made_from: Any) -> None:
    """The last table is the last to get a block and to be finished, so its note says how far all have come."""
    note, name = Record.of(tables[-1].partial), type(postprocess).__name__
    done, rows = (note.blocks, note.frames) if note.made_from == made_from else (0, 0)
    if done and isinstance(postprocess, Resumable) and all(table.open(rows) == rows for table in tables):
        log.info("%s: continuing after %s %s frames.", tables[0].path.stem, f"{rows:,}", postprocess.folder)
        results = postprocess.resume(deepcopy(views), done)
    else:
        for table in tables:
            table.open(0)
        done, rows, results = 0, 0, postprocess(deepcopy(views))
    animals = [len(view.individuals) for view in views]
    for number, blocks in enumerate(results, done + 1):
        if isinstance(blocks, PoseTracks) or [len(block.individuals) for block in blocks] != animals:
            raise InputError(f"{name} must yield lists with one PoseTracks, of the same animals, for each view.")
        for table, block in zip(tables, blocks, strict=True):
            table.append(block)
        rows += len(blocks[0])
        if isinstance(postprocess, Resumable):
            for table in tables:
                table.note(blocks=number)
    if not rows:
        raise InputError(f"{name} yielded no frames.")
