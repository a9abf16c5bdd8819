"""Tracks as DeepLabCut's CSV, for `posefeed convert`. Predicting writes its own, which it can continue."""

from pathlib import Path

from posefeed.formats.track_tables import keypoint_csv
from posefeed.formats.tracks_3d import write_tracks_3d
from posefeed.tracks import PoseTracks


class CsvWriter:
    """A `Writer` of `<video>.csv`."""

    suffix, takes_3d = ".csv", True

    def write(self, tracks: PoseTracks, path: Path) -> None:
        """Write `tracks` to `path`. One animal in 3D gets Anipose's layout, which has no room for more."""
        if tracks.dimensions == 3 and len(tracks.individuals) == 1 and not tracks.unique_parts:
            write_tracks_3d(path, tracks.blocks())
            return
        with keypoint_csv(path, tracks.columns, coords=tracks.coords) as write:
            for block in tracks.blocks():
                write(block.frame_index, block.points())
