"""From poses without identities to the table of their tracks, with the corrections that a person has made."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from posefeed.core import migrations
from posefeed.core.components import settings_of
from posefeed.core.files import describe_file
from posefeed.core.ownership import OutputFolder
from posefeed.errors import InputError, some_of
from posefeed.formats.corrections import Correction, read_corrections
from posefeed.formats.records import Record
from posefeed.formats.spool import ReadOnce
from posefeed.formats.tracks import open_poses, record_of
from posefeed.jobs.derived import facts_of
from posefeed.jobs.inputs import distinct_names
from posefeed.jobs.tables import GrowingTable
from posefeed.tracking.corrected import CorrectedTracks
from posefeed.tracking.tracker import Identifies
from posefeed.tracks import PoseTracks

log = logging.getLogger(__name__)

_OF_THE_PREDICTION = ("model_error", "created", "paths", "seconds", "frames_per_second")


@dataclass(frozen=True)
class Tracking:
    """How poses become tracks.

    Attributes:
        tracker: What keeps who is who.
        animals: The number of tracks. With None, there are as many as are ever in sight together.
        corrections: A person's file of swaps in one video. With None, a table keeps those that its record holds.
    """

    tracker: Identifies
    animals: int | None
    corrections: Path | None = None

    def check_videos(self, names: Sequence[str]) -> None:
        """Raise `InputError` if there are corrections that cannot be read, or the `names` are of several videos."""
        if self._given and len(names) > 1:
            raise InputError(f"{self.corrections} corrects one video, but the input has {some_of(names)}. Give one.")

    @cached_property
    def _given(self) -> list[Correction] | None:
        return read_corrections(self.corrections) if self.corrections else None

    def of_file(self, file: Path, name: str, folder: OutputFolder) -> Iterator[tuple[Path, bool]]:
        """Track each video in a `file` of poses. Yield its table in `folder`, and whether that was written now.

        The table is called `name`, followed by the video's name if the file has several videos.
        """
        videos = open_poses(file)
        stems = [name] if len(videos) == 1 else [f"{name}_{video}" for video in distinct_names(list(videos))]
        self.check_videos(stems)
        for stem, poses in zip(stems, videos.values(), strict=True):
            folder.check_spares([file], [f"{stem}.csv"])
            table = self.table_for(file, folder.keeping_earlier([file]).name_for(stem, [".csv"]), folder)
            with folder.lock(table.path.name):
                is_new = self.save(poses, table)
            yield table.path, is_new

    def table_for(self, file: Path, stem: str, folder: OutputFolder, *, is_stale: bool = False) -> GrowingTable:
        """Return the table `<stem>.csv` in `folder`, for the tracks of the poses that are or will be in `file`.

        Raises:
            InputError: The table has corrections, and its tracks would change, as they do if the file `is_stale`.
        """
        poses, path = describe_file(file) if file.exists() and not is_stale else None, folder.path / f"{stem}.csv"
        made_from = {"tracker": settings_of(self.tracker), "animals": self.animals, "poses": poses}
        rows, stored = list(map(list, self._corrections_of(path))), Record.of(path).made_from or {}
        if rows and not self.corrections and _deciding_the_tracks(stored) != _deciding_the_tracks(made_from):
            raise InputError(
                f"{path} has corrected swaps, which need not fit the tracks of other poses or settings. Choose another "
                "output_dir, or give corrections=FILE for the new tracks. A file with only its header corrects nothing."
            )
        corrected = {"corrections": rows} if rows else {}
        record = Record(made_from=made_from | corrected, inputs=[str(file.resolve())])
        return GrowingTable(folder.keeping_earlier([file], **corrected), stem, record)

    def save(self, poses: PoseTracks, table: GrowingTable) -> bool:
        """Write the tracks of the `poses` to their `table`, and list the swaps. Return False if both were there."""
        stem, folder = table.path.stem, table.folder
        swaps_path = Path("diagnostics", f"{stem}_swaps.tsv")
        if table.is_finished and migrations.stored_as(folder.path / swaps_path).exists():
            return False
        table.check_nothing_is_lost()
        folder.check_free([swaps_path])
        source, poses = record_of(poses), ReadOnce(poses, folder.path)
        tracks, swaps = self._tracked(poses)
        if corrections := self._corrections_of(table.path):
            tracks, swaps = self._corrected(tracks, swaps, corrections)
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
            swaps.to_csv(staging / swaps_path, sep="\t", index=False, float_format="%.3g")
        table.finish(**facts_of(tracks, source) | source.entries(*_OF_THE_PREDICTION) | {"skeleton": poses.skeleton})
        log.info("%s: tracks: %d. Places to check for a swap: %d.", stem, len(tracks.individuals), len(swaps))
        return True

    def _tracked(self, poses: PoseTracks) -> tuple[PoseTracks, pd.DataFrame]:
        match self.tracker(poses, self.animals):
            case PoseTracks() as tracks, pd.DataFrame() as swaps:
                return tracks, swaps
        raise InputError(f"{type(self.tracker).__name__} must return a PoseTracks and a DataFrame of likely swaps.")

    def _corrections_of(self, table: Path) -> list[Correction]:
        stored = (Record.of(table).made_from or {}).get("corrections", [])
        return [Correction(*row) for row in stored] if self._given is None else self._given

    def _corrected(
        self, tracks: PoseTracks, swaps: pd.DataFrame, corrections: list[Correction]
    ) -> tuple[PoseTracks, pd.DataFrame]:
        last = max((block.frame_index.max(initial=0) for block in tracks.blocks()), default=0)
        try:
            if corrections[-1].frame > last:
                raise InputError(f"a row is of frame {corrections[-1].frame}, but the last frame is {last}.")
            corrected = CorrectedTracks(tracks, corrections)
        except InputError as error:
            raise InputError(f"{self.corrections or 'The stored corrections'}: {error}") from None
        log.info("Swaps that are corrected: %d.", len(corrections))
        return corrected, corrected.renamed(swaps)


def _deciding_the_tracks(made_from: dict[str, Any]) -> tuple[Any, ...]:
    """Return what the uncorrected tracks depend on. Poses that were only copied or predicted again are the same."""
    return made_from.get("tracker"), made_from.get("animals"), (made_from.get("poses") or {}).get("sampled_xxh3")


def _count(block: PoseTracks) -> int:
    return int(np.isfinite(block.keypoints).any(axis=(2, 3)).sum())
