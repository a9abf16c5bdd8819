"""Saving post-processed tracks in a folder of their own, in the layout of the raw ones."""

from collections.abc import Sequence
from contextlib import ExitStack
from copy import deepcopy
from pathlib import Path

from posefeed.core.files import read_record, write_json
from posefeed.core.ownership import OutputFolder
from posefeed.core.settings import settings_of
from posefeed.errors import InputError
from posefeed.formats.keypoint_csv import keypoint_csv
from posefeed.formats.tracks import open_tracks
from posefeed.jobs.resumable_csv import FORMAT_VERSION, written_from
from posefeed.postprocess.protocols import Postprocess
from posefeed.tracks import PoseTracks

_INHERITED = ("posefeed", "video", "view", "individual", "skeleton", "frame_rate", "model")


def save_processed(
    views: Sequence[PoseTracks], postprocess: Postprocess, stems: Sequence[str], raw: Path, folder: OutputFolder
) -> list[PoseTracks]:
    """Write the processed tracks and their records, unless they are there and up to date, and return them.

    Args:
        views: The raw tracks of one session.
        postprocess: What processes them.
        stems: The name of each view's files.
        raw: The folder of the raw CSVs and their records.
        folder: Where the new files go.
    """
    sources = [read_record(raw / f"{stem}.json") for stem in stems]
    made_from = {
        "postprocess": settings_of(postprocess),
        "raw": [[each["created"], each["seconds"]] for each in sources],
    }
    tables = [folder.path / f"{stem}.csv" for stem in stems]
    records = [folder.path / f"{stem}.json" for stem in stems]
    if folder.overwrite or not all(
        table.exists() and read_record(record).get("made_from") == made_from
        for table, record in zip(tables, records, strict=True)
    ):
        folder.check_free(record.name for record in records if "made_from" not in read_record(record))
        with folder.staged(stems[0]) as staging:
            frames = _write_tables(deepcopy(views), postprocess, [staging / table.name for table in tables])
        for table, record, source in zip(tables, records, sources, strict=True):
            facts = {"made_from": made_from, "frames": frames, "table_bytes": table.stat().st_size}
            inherited = {key: source.get(key) for key in _INHERITED}
            outdated = {"companions": dict.fromkeys(written_from(record))}
            write_json(record, {"format_version": FORMAT_VERSION} | inherited | facts | outdated)
    return [open_tracks(table) for table in tables]


def _write_tables(views: Sequence[PoseTracks], postprocess: Postprocess, paths: list[Path]) -> int:
    """Return the number of frames."""
    frames, writers, name = 0, [], type(postprocess).__name__
    with ExitStack() as stack:
        for blocks in postprocess(views):
            if isinstance(blocks, PoseTracks) or [len(block.individuals) for block in blocks] != [1] * len(views):
                raise InputError(f"{name} must yield lists with one PoseTracks, of one animal, for each view.")
            if not frames:
                writers = [stack.enter_context(keypoint_csv(path, blocks[0].keypoint_names)) for path in paths]
            for write, block in zip(writers, blocks, strict=True):
                write(block.frame_index, block.table()[:, 0])
            frames += len(blocks[0])
    if not frames:
        raise InputError(f"{name} yielded no frames.")
    return frames
