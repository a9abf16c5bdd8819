"""Saving poses as tracks, with a list of the likely swaps."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from posefeed.core.components import settings_of
from posefeed.core.files import describe_file
from posefeed.core.ownership import OutputFolder
from posefeed.errors import InputError
from posefeed.formats.records import Record
from posefeed.formats.tracks import open_poses, record_of
from posefeed.jobs.inputs import distinct_names
from posefeed.jobs.smoothing import facts_of
from posefeed.jobs.tables import GrowingTable
from posefeed.tracking.tracker import Identifies
from posefeed.tracks import PoseTracks

log = logging.getLogger(__name__)

_OF_THE_PREDICTION = ("model_error", "created", "paths", "seconds", "frames_per_second")


@dataclass(frozen=True)
class Tracking:
    """How poses become tracks.

    Attributes:
        tracker: What keeps the identities.
        animals: The number of tracks, or None if they begin and end as animals come and go.
    """

    tracker: Identifies
    animals: int | None

    def of_file(self, file: Path, name: str, folder: OutputFolder) -> Iterator[tuple[Path, bool]]:
        """Track each video in a `file` of poses. Yield its table in `folder`, and whether that was written now.

        The table is called `name`, followed by the video's name if the file has several videos.
        """
        videos = open_poses(file)
        stems = [name] if len(videos) == 1 else [f"{name}_{video}" for video in distinct_names(list(videos))]
        for stem, poses in zip(stems, videos.values(), strict=True):
            table = self.table_for(file, stem, folder)
            if table.path.resolve() == file.resolve():
                raise InputError(f"The result would replace its own input, {file}. Choose another output_dir.")
            with folder.lock(table.path.name):
                is_new = self.save(poses, table)
            yield table.path, is_new

    def table_for(self, file: Path, stem: str, folder: OutputFolder) -> GrowingTable:
        """Return the table `<stem>.csv` in `folder`, for the tracks of the poses that are or will be in `file`."""
        poses = describe_file(file) if file.exists() else None
        made_from = {"tracker": settings_of(self.tracker), "animals": self.animals, "poses": poses}
        return GrowingTable(folder, stem, Record(made_from=made_from, inputs=[str(file.resolve())]))

    def save(self, poses: PoseTracks, table: GrowingTable) -> bool:
        """Write the tracks of the `poses` to their `table`, and list the swaps. Return False if both were there."""
        stem, folder = table.path.stem, table.folder
        swaps_path = Path("diagnostics", f"{stem}_swaps.csv")
        if table.is_finished and (folder.path / swaps_path).exists():
            return False
        table.check_nothing_is_lost()
        folder.check_free([swaps_path])
        tracks, swaps = self.tracker(poses, self.animals)
        table.open(0)
        kept = 0
        for block in tracks.blocks():
            table.append(block)
            kept += _count(block)
        if left_out := sum(map(_count, poses.blocks())) - kept:
            log.info(
                "%s: %s of %s poses fit no track, and are left out.", stem, f"{left_out:,}", f"{left_out + kept:,}"
            )
        with folder.staged(stem) as staging:
            (staging / swaps_path).parent.mkdir()
            swaps.to_csv(staging / swaps_path, index=False, float_format="%.3g")
        source = record_of(poses)
        table.finish(**facts_of(tracks, source) | source.entries(*_OF_THE_PREDICTION) | {"skeleton": poses.skeleton})
        log.info("%s: tracks: %d. Places to check for a swap: %d.", stem, len(tracks.individuals), len(swaps))
        return True


def _count(block: PoseTracks) -> int:
    return int(np.isfinite(block.keypoints).any(axis=(2, 3)).sum())
