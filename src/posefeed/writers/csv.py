"""Tracks as DeepLabCut's CSV, for `posefeed convert`. Predicting writes its own, which it can continue."""

from pathlib import Path

from posefeed.formats.track_tables import keypoint_csv
from posefeed.tracks import PoseTracks


class CsvWriter:
    """A `Writer` of `<video>.csv`."""

    suffix = ".csv"

    def write(self, tracks: PoseTracks, path: Path) -> None:
        """Write `tracks` to `path`."""
        with keypoint_csv(path, tracks.columns) as write:
            for block in tracks.blocks():
                write(block.frame_index, block.points())
