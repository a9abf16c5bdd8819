"""Saving poses as tracks, with a list of the likely swaps."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from posefeed.core.files import describe_file, existing_file, read_record
from posefeed.core.ownership import OutputFolder
from posefeed.core.settings import settings_of
from posefeed.errors import InputError
from posefeed.formats.sleap_poses import read_sleap_poses
from posefeed.formats.tracks import StoredTracks, stream_tracks
from posefeed.jobs.derived_tables import DerivedTables
from posefeed.jobs.inputs import distinct_names
from posefeed.jobs.processed import INHERITED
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
        videos = read_sleap_poses(file) if file.suffix.lower() == ".slp" else {file: _tracks_in(file)}
        stems = [name] if len(videos) == 1 else [f"{name}_{video}" for video in distinct_names(list(videos))]
        for stem, poses in zip(stems, videos.values(), strict=True):
            table = folder.path / f"{stem}.csv"
            if table.resolve() == file.resolve():
                raise InputError(f"The result would replace its own input, {file}. Choose another output_dir.")
            with folder.lock(table.name):
                is_new = self.save(poses, file, stem, folder)
            yield table, is_new

    def save(self, poses: PoseTracks, file: Path, stem: str, folder: OutputFolder) -> bool:
        """Write the tracks of the `poses` in `file` to `<stem>.csv` in `folder`. Return False if they were there."""
        made_from = {"tracker": settings_of(self.tracker), "animals": self.animals, "poses": describe_file(file)}
        derived, swaps_path = DerivedTables(folder, [stem], made_from, [file]), Path("diagnostics", f"{stem}_swaps.csv")
        if derived.are_current() and (folder.path / swaps_path).exists():
            return False
        files = derived.open(resume=False)
        folder.check_free([swaps_path])
        tracks, swaps = self.tracker(poses, self.animals)
        kept = 0
        for block in tracks.blocks():
            derived.append(files, [block])
            kept += _count(block)
        if left_out := sum(map(_count, poses.blocks())) - kept:
            log.info(
                "%s: %s of %s poses fit no track, and are left out.", stem, f"{left_out:,}", f"{left_out + kept:,}"
            )
        with folder.staged(stem) as staging:
            (staging / swaps_path).parent.mkdir()
            swaps.to_csv(staging / swaps_path, index=False, float_format="%.3g")
        source: dict[str, Any] = read_record(file.with_suffix(".json")) if isinstance(poses, StoredTracks) else {}
        facts = {key: source.get(key) for key in (*INHERITED, *_OF_THE_PREDICTION)} | {"skeleton": poses.skeleton}
        derived.finish(files, [tracks], [facts])
        log.info("%s: tracks: %d. Places to check for a swap: %d.", stem, len(tracks.individuals), len(swaps))
        return True


def _count(block: PoseTracks) -> int:
    return int(np.isfinite(block.keypoints).any(axis=(2, 3)).sum())


def _tracks_in(file: Path) -> PoseTracks:
    return stream_tracks(existing_file(file, "file of poses"))
