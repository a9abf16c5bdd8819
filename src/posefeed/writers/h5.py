"""Tracks as the pandas table that DeepLabCut writes."""

from pathlib import Path

from posefeed.core.extras import import_extra
from posefeed.formats.hdf5 import save_table
from posefeed.tracks import PoseTracks


class H5Writer:
    """A `Writer` of `<video>.h5`."""

    suffix, takes_3d = ".h5", True

    def __init__(self) -> None:
        import_extra("tables", "h5", "Writing H5")

    def write(self, tracks: PoseTracks, path: Path) -> None:
        """Write `tracks` to `path`, a block at a time."""
        tables = (block.to_dataframe() for block in tracks.blocks())
        save_table(next(tables), path, tables)
