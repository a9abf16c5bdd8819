"""Tables that are made from other tracks, each with a record that says from what."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from posefeed import __version__
from posefeed.core.files import read_record, write_json
from posefeed.core.ownership import OutputFolder
from posefeed.errors import InputError
from posefeed.formats.keypoint_csv import header_text, rows_text
from posefeed.formats.tracks import std_table
from posefeed.jobs.growing_files import GrowingFiles
from posefeed.jobs.resumable_csv import FORMAT_VERSION, written_from
from posefeed.tracks import STD_COORDS, Columns, PoseTracks


class DerivedTables:
    """The tables of one session, which appear together once they are whole.

    Args:
        folder: Where they go.
        stems: The name of each view's files.
        made_from: All that decides their contents, as JSON values.
        inputs: The files that the user named for them. The results of other files are not replaced.

    Attributes:
        tables: The path of each view's CSV.
    """

    def __init__(
        self, folder: OutputFolder, stems: Iterable[str], made_from: dict[str, Any], inputs: Iterable[Path] = ()
    ) -> None:
        self._folder, self._made_from = folder, made_from
        self._inputs = [str(path.resolve()) for path in inputs]
        self.tables = [folder.path / f"{stem}.csv" for stem in stems]
        self._records = [table.with_suffix(".json") for table in self.tables]

    def are_current(self) -> bool:
        """Return whether they are all there and up to date, and need not be made again."""
        return not self._folder.overwrite and all(map(self._is_current, self.tables))

    def open(self, *, resume: bool) -> GrowingFiles:
        """Return the files that take the rows. With `resume`, they keep the blocks that an earlier command wrote."""
        self._folder.check_free(record.name for record in self._records if "made_from" not in read_record(record))
        self._folder.check_free(table.name for table in self.tables)
        self._check_same_inputs()
        identity = [[table.stem for table in self.tables], self._made_from] if resume else None
        return GrowingFiles(self._folder.workplace(self.tables[0].name), identity)

    def append(self, files: GrowingFiles, blocks: Sequence[PoseTracks]) -> None:
        """Add the same frames of each view, which are in `blocks`, to the open `files`."""
        texts = {}
        for table, block in zip(self.tables, blocks, strict=True):
            name, columns = Path(table.name), block.columns
            header = "" if files.blocks else header_text(columns)
            texts[str(name)] = header + rows_text(block.frame_index, block.points())
            if block.std is not None:
                animals_only = Columns(columns.keypoint_names, columns.individuals)
                header = "" if files.blocks else header_text(animals_only, STD_COORDS)
                texts[str(std_table(name))] = header + rows_text(block.frame_index, block.std)
        files.append(texts, len(blocks[0]))

    def finish(self, files: GrowingFiles, views: Sequence[PoseTracks], facts: Iterable[dict[str, Any]]) -> None:
        """Move the `files` into place, and write each of the `views` a record with its further `facts`."""
        with self._folder.staged(self.tables[0].stem) as staging:
            written = files.move_to(staging)
        for view, table, record, own in zip(views, self.tables, self._records, facts, strict=True):
            contents = {
                "individuals": view.columns.individuals,
                "unique_parts": view.unique_parts,
                "has_std": str(std_table(Path(table.name))) in written,
                "made_from": self._made_from,
                "inputs": self._inputs,
                "frames": files.rows,
                "table_bytes": table.stat().st_size,
                "companions": dict.fromkeys(written_from(record)),
            }
            write_json(record, {"format_version": FORMAT_VERSION, "posefeed": __version__} | own | contents)

    def _check_same_inputs(self) -> None:
        for table, record in zip(self.tables, self._records, strict=True):
            earlier = [path for path in read_record(record).get("inputs", []) if Path(path).exists()]
            if earlier and self._inputs and not self._folder.overwrite and set(earlier).isdisjoint(self._inputs):
                raise InputError(
                    f"{table} was made from {earlier[0]}. Choose another output_dir, or give overwrite=true."
                )

    def _is_current(self, table: Path) -> bool:
        record = read_record(table.with_suffix(".json"))
        is_whole = table.exists() and (std_table(table).exists() or not record.get("has_std"))
        return is_whole and record.get("made_from") == self._made_from
