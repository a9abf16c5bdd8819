"""Tables that are made from other tracks, fresh or in any tool's files, by a postprocess."""

import logging
import math
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from copy import deepcopy
from pathlib import Path
from typing import Any

from posefeed.core.components import settings_of
from posefeed.core.files import describe_file
from posefeed.core.ownership import OutputFolder
from posefeed.errors import InputError, PosefeedError, some_of
from posefeed.formats.anipose import project_near
from posefeed.formats.ensemble_tracks import EnsembleTracks
from posefeed.formats.in_step import file_of
from posefeed.formats.records import Record
from posefeed.formats.sessions import video_name
from posefeed.formats.spool import ReadOnce
from posefeed.formats.tracks import open_tracks, record_of
from posefeed.formats.tracks_3d import write_tracks_3d
from posefeed.jobs.tables import GrowingTable
from posefeed.postprocess.protocols import Postprocess, Postprocess3D, Resumable
from posefeed.tracks import MadeTracks, PoseTracks
from posefeed.writers.triangulator import check_limbs

log = logging.getLogger(__name__)

SessionFiles = dict[str, list[Path]]  # By the name of each view's results, its file, or those of an ensemble's members.
_NO_NAME = r"[^\w-]"  # What may be in the name of an animal, but not in that of a file.
_SECONDS_BETWEEN_NOTES = 2  # Each note waits for the disk.


def ensemble_name(members: Sequence[Path]) -> str:
    """Return the words with which the stems of all the `members` begin, or "ensemble" if there are none."""
    stems = [member.stem for member in members]
    shared = os.path.commonprefix(stems)  # noqa: RUF071 (these are names, and not paths)
    return (shared if len(set(stems)) == 1 else re.sub(r"(^|[\s._-]+)[^\s._-]*$", "", shared)) or "ensemble"


def process_files(session: SessionFiles, postprocess: Postprocess, folder: OutputFolder) -> tuple[list[Path], bool]:
    """Write what `postprocess` makes of a `session` into `folder`. Return the tables, and whether they are new."""
    files = [file for members in session.values() for file in members]
    folder.check_spares(files, [f"{name}.csv" for name in session])
    folder = folder.keeping_earlier(files)
    session = {folder.name_for(name, [".csv"]): members for name, members in session.items()}
    views = [_tracks_in(members) for members in session.values()]
    sources = {name: record_of(view) for name, view in zip(session, views, strict=True)}
    version = [{"path": str(file.absolute()), **describe_file(file)} for file in files]
    tables = [folder.path / f"{name}.csv" for name in session]
    views = [ReadOnce(view, folder.path) for view in views]
    return tables, write_processed(views, postprocess, sources, version, folder, files)


def process_3d_file(
    file: Path, name: str, postprocess: Postprocess, limbs: Sequence[tuple[str, str]] | None, folder: OutputFolder
) -> list[Path]:
    """Write what `postprocess` makes of the 3D tracks in `file` into `folder`, and return a table for each animal.

    The tables are called `name`, with the animal's name if there are several. `limbs` is as in `Postprocess3D`.
    """
    if not isinstance(postprocess, Postprocess3D):
        raise InputError(f"{file} holds 3D points, which {type(postprocess).__name__} does not take.")
    tracks, folder = open_tracks(file, or_3d=True), folder.keeping_earlier([file])
    if limbs is None:
        limbs = project_near([file]).triangulation.constraints or None
    check_limbs(limbs, tracks.keypoint_names)
    record = Record(status="complete").updated(
        **record_of(tracks).entries("skeleton", "frame_rate", "model", "individual")
    )
    records = {name: record}
    if len(tracks.individuals) > 1:
        session = name.removesuffix("_3d")
        records = {
            f"{session}_{re.sub(_NO_NAME, '_', each)}_3d": record.updated(individual=each)
            for each in tracks.individuals
        }
    tables = [f"{folder.name_for(stem, ['.csv'])}.csv" for stem in records]
    folder.check_spares([file], tables)
    with folder.lock(tables[0]), folder.staged(tables[0]) as staging:
        for animal, (table, own) in enumerate(zip(tables, records.values(), strict=True)):
            write_tracks_3d(staging / table, postprocess.in_3d(_alone(tracks, animal), [], limbs))
            own.save(staging / table)
    return [folder.path / table for table in tables]


def _alone(tracks: PoseTracks, animal: int) -> PoseTracks:
    def blocks() -> Iterator[PoseTracks]:
        for block in tracks.blocks():
            yield own.with_values(block.table()[:, [animal]], block.frame_index, reprojection=block.reprojection)

    own = MadeTracks(tracks, blocks, individuals=[tracks.individuals[animal]], unique_parts=(), path=file_of(tracks))
    return own


def _tracks_in(members: list[Path]) -> PoseTracks:
    tracks = {member: open_tracks(member) for member in members}
    # A record names its video, and so does the start of a name of DeepLabCut's. Any other name says nothing.
    videos = {
        own.video.stem if own.video else video_name(file)
        for file, own in tracks.items()
        if own.video or video_name(file) != file.stem
    }
    if len(videos) > 1:
        raise InputError(
            f"An ensemble is of one video, but these files are of {some_of(sorted(videos))}. Smooth each apart."
        )
    return EnsembleTracks(tracks) if len(tracks) > 1 else tracks[members[0]]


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
        try:
            _fill(tables, views, postprocess, made_from)
        except PosefeedError as error:
            for table in tables:
                table.give_up(str(error), keep_rows=False)
            raise
        for table, view, source in zip(tables, views, sources.values(), strict=True):
            table.finish(**facts_of(view, source))
    return True


def facts_of(tracks: PoseTracks, source: Record) -> dict[str, Any]:
    """Return the entries for the record of `tracks` that were made from a table with the record `source`."""
    names = {"individuals": tracks.columns.individuals, "unique_parts": tracks.unique_parts}
    return (
        source.entries("video", "view", "individual", "skeleton", "frame_rate", "model", "baseline", "novelty") | names
    )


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
    animals, noted = [len(view.individuals) for view in views], -math.inf
    for number, blocks in enumerate(results, done + 1):
        if isinstance(blocks, PoseTracks) or [len(block.individuals) for block in blocks] != animals:
            raise InputError(f"{name} must yield lists with one PoseTracks, of the same animals, for each view.")
        for table, block in zip(tables, blocks, strict=True):
            table.append(block)
        rows += len(blocks[0])
        if isinstance(postprocess, Resumable) and time.monotonic() > noted + _SECONDS_BETWEEN_NOTES:
            for table in tables:
                table.note(blocks=number)
            noted = time.monotonic()
    if not rows:
        raise InputError(f"{name} yielded no frames.")
