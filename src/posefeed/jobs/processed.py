"""Saving post-processed tracks in a folder of their own, in the layout of the raw ones."""

import logging
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

from posefeed.core.ownership import OutputFolder
from posefeed.core.settings import settings_of
from posefeed.errors import InputError
from posefeed.jobs.derived_tables import DerivedTables
from posefeed.postprocess.protocols import Postprocess, Resumable
from posefeed.tracks import PoseTracks

log = logging.getLogger(__name__)

INHERITED = ("video", "view", "individual", "skeleton", "frame_rate", "model")


def write_processed(
    views: Sequence[PoseTracks],
    postprocess: Postprocess,
    sources: dict[str, dict[str, Any]],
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
    derived = DerivedTables(folder, sources, {"postprocess": settings_of(postprocess), "raw": version}, inputs)
    if derived.are_current():
        return False
    name, animals = type(postprocess).__name__, [len(view.individuals) for view in views]
    files = derived.open(resume=isinstance(postprocess, Resumable))
    if files.blocks and isinstance(postprocess, Resumable):
        log.info("%s: continuing after %s %s frames.", derived.tables[0].stem, f"{files.rows:,}", postprocess.folder)
        results = postprocess.resume(deepcopy(views), files.blocks)
    else:
        results = postprocess(deepcopy(views))
    for blocks in results:
        if isinstance(blocks, PoseTracks) or [len(block.individuals) for block in blocks] != animals:
            raise InputError(f"{name} must yield lists with one PoseTracks, of the same animals, for each view.")
        derived.append(files, blocks)
    if not files.rows:
        raise InputError(f"{name} yielded no frames.")
    derived.finish(files, views, ({key: source.get(key) for key in INHERITED} for source in sources.values()))
    return True
