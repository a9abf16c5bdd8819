"""Saving post-processed tracks in a folder of their own, in the layout of the raw ones."""

import logging
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

from posefeed import __version__
from posefeed.core.files import read_record, write_json
from posefeed.core.ownership import OutputFolder
from posefeed.core.settings import settings_of
from posefeed.errors import InputError
from posefeed.formats.keypoint_csv import header_text, rows_text
from posefeed.formats.tracks import std_table
from posefeed.jobs.growing_files import GrowingFiles
from posefeed.jobs.resumable_csv import FORMAT_VERSION, written_from
from posefeed.postprocess.protocols import Postprocess, Resumable
from posefeed.tracks import PREDICTION_COORDS, STD_COORDS, PoseTracks

log = logging.getLogger(__name__)

_INHERITED = ("video", "view", "individual", "skeleton", "frame_rate", "model")


def write_processed(
    views: Sequence[PoseTracks],
    postprocess: Postprocess,
    sources: dict[str, dict[str, Any]],
    version: Any,
    folder: OutputFolder,
) -> bool:
    """Write the processed tracks and their records, and return False if they were already there and up to date.

    Args:
        views: The raw tracks of one session.
        postprocess: What processes them.
        sources: By the name of each view's files, the record of its raw tracks, which may be empty.
        version: JSON values that change whenever the raw tracks do.
        folder: Where the new files go.
    """
    made_from = {"postprocess": settings_of(postprocess), "raw": version}
    tables = [folder.path / f"{stem}.csv" for stem in sources]
    if not folder.overwrite and all(_is_current(table, made_from) for table in tables):
        return False
    records = [table.with_suffix(".json") for table in tables]
    folder.check_free(record.name for record in records if "made_from" not in read_record(record))
    identity = [list(sources), made_from] if isinstance(postprocess, Resumable) else None
    files = GrowingFiles(folder.workplace(tables[0].name), identity)
    _write_tables(deepcopy(views), postprocess, [Path(table.name) for table in tables], files)
    with folder.staged(tables[0].stem) as staging:
        written = files.move_to(staging)
    for view, table, record, source in zip(views, tables, records, sources.values(), strict=True):
        facts = {
            "individuals": _animals_in_header(view),
            "has_std": str(std_table(Path(table.name))) in written,
            "made_from": made_from,
            "frames": files.rows,
            "table_bytes": table.stat().st_size,
            "companions": dict.fromkeys(written_from(record)),
        }
        inherited = {key: source.get(key) for key in _INHERITED}
        write_json(record, {"format_version": FORMAT_VERSION, "posefeed": __version__} | inherited | facts)
    return True


def _is_current(table: Path, made_from: dict[str, Any]) -> bool:
    record = read_record(table.with_suffix(".json"))
    is_whole = table.exists() and (std_table(table).exists() or not record.get("has_std"))
    return is_whole and record.get("made_from") == made_from


def _write_tables(
    views: Sequence[PoseTracks], postprocess: Postprocess, tables: list[Path], files: GrowingFiles
) -> None:
    name, animals = type(postprocess).__name__, [len(view.individuals) for view in views]
    if files.blocks and isinstance(postprocess, Resumable):
        log.info("%s: continuing after %s %s frames.", tables[0].stem, f"{files.rows:,}", postprocess.folder)
        results = postprocess.resume(views, files.blocks)
    else:
        results = postprocess(views)
    for blocks in results:
        if isinstance(blocks, PoseTracks) or [len(block.individuals) for block in blocks] != animals:
            raise InputError(f"{name} must yield lists with one PoseTracks, of the same animals, for each view.")
        texts = {}
        for table, block in zip(tables, blocks, strict=True):
            parts = (table, PREDICTION_COORDS, block.table()), (std_table(table), STD_COORDS, block.std)
            for path, coords, values in parts:
                if values is not None:
                    header = header_text(block.keypoint_names, coords, individuals=_animals_in_header(block))
                    texts[str(path)] = ("" if files.blocks else header) + rows_text(block.frame_index, values)
        files.append(texts, len(blocks[0]))
    if not files.rows:
        raise InputError(f"{name} yielded no frames.")


def _animals_in_header(tracks: PoseTracks) -> list[str]:
    return tracks.individuals if len(tracks.individuals) > 1 else []
