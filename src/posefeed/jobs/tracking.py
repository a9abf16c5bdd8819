"""From poses without identities to the table of their tracks, with the corrections that a person has made."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from posefeed.core import migrations
from posefeed.core.components import settings_of
from posefeed.core.files import describe_file, existing_file
from posefeed.core.ownership import OutputFolder
from posefeed.errors import InputError, some_of
from posefeed.formats.corrections import Correction, read_corrections
from posefeed.formats.in_step import file_of, last_frame_of
from posefeed.formats.records import Record
from posefeed.formats.spool import ReadOnce
from posefeed.formats.text import as_text_cell, from_text_cell
from posefeed.formats.thumbnails import ThumbnailFile
from posefeed.formats.tracks import TableTracks, open_poses, open_tracks, record_of
from posefeed.jobs.derived import facts_of
from posefeed.jobs.inputs import distinct_names
from posefeed.jobs.tables import PARTIAL_TABLE, GrowingTable
from posefeed.tracking.corrected import corrected
from posefeed.tracking.names import KnownAnimals, known_from, looks_of, named_after
from posefeed.tracking.thumbnails import with_thumbnails
from posefeed.tracking.tracker import Identifies
from posefeed.tracks import PoseTracks
from posefeed.video.index import index_video

log = logging.getLogger(__name__)

_OF_THE_PREDICTION = ("model_error", "created", "paths", "seconds", "frames_per_second")
_NAMES = ("individual", "other")  # The columns of a table of swaps that name animals.


@dataclass(frozen=True)
class Tracking:
    """How poses become tracks.

    Attributes:
        tracker: What keeps who is who.
        animals: The number of tracks. With None, there are as many as are ever in sight together.
        corrections: A person's file of swaps in one video. With None, a table keeps those that its record holds.
        reference: The tracks of a video of the same animals, whose names the new tracks get.
        known: Otherwise, the animals that the model knows from its labels.
        video: The video of the poses, if their file does not lead to it.
    """

    tracker: Identifies
    animals: int | None
    corrections: Path | None = None
    reference: Path | None = None
    known: KnownAnimals = field(default_factory=dict)
    video: Path | None = None

    def check_videos(self, names: Sequence[str]) -> None:
        """Raise `InputError` if the files that were named cannot be used for the videos with these `names`."""
        for file in (self._given and self.corrections, self.video):
            if file and len(names) > 1:
                raise InputError(f"{file} is for one video, but the input has {some_of(names)}. Give one.")
        if self.reference:
            existing_file(self.reference, "reference")

    def of_file(self, file: Path, name: str, folder: OutputFolder) -> Iterator[tuple[Path, bool]]:
        """Track each video in a `file` of poses. Yield its table in `folder`, and whether that was written now.

        The table is called `name`, followed by the video's name if the file has several videos.
        """
        videos = open_poses(file)
        stems = [name] if len(videos) == 1 else [f"{name}_{video}" for video in distinct_names(list(videos))]
        self.check_videos(stems)
        for stem, poses in zip(stems, videos.values(), strict=True):
            folder.check_spares([file], [f"{stem}.csv"])
            if self.video:
                poses.video = _long_enough(self.video, poses)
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
        stored = _record_of(path)
        earlier, before = _corrections_in(stored), stored.made_from or {}
        named = {"video": self.video, "reference": self.reference}
        if earlier or self._is_reference(path):  # A person has checked who is who, so looks no longer decide that.
            made_from |= {key: before[key] for key in named if key in before}
        else:
            made_from |= {key: describe_file(each)["sampled_xxh3"] for key, each in named.items() if each}
        is_repeated = self._given is None or not set(earlier).isdisjoint(self._given)
        if earlier and is_repeated and (changed := _differences(before, made_from)):
            raise InputError(
                f"{path} has corrected swaps, which need not fit the tracks of other {' and '.join(changed)}. Go back "
                "to those, or choose another output_dir. To drop the corrections, give a file with only their header."
            )
        rows = list(map(list, earlier if self._given is None else self._given))
        mended = {"corrections": rows} if rows else {}
        record = Record(made_from=made_from | mended, inputs=[str(file.resolve())])
        return GrowingTable(folder.keeping_earlier([file], **mended), stem, record)

    def save(self, poses: PoseTracks, table: GrowingTable) -> bool:
        """Write the tracks of the `poses` to their `table`, and list the swaps. Return False if both were there."""
        stem, folder = table.path.stem, table.folder
        swaps_path = Path("diagnostics", f"{stem}_swaps.tsv")
        if table.is_finished and migrations.stored_as(folder.path / swaps_path).exists():
            return False
        table.check_nothing_is_lost()
        folder.check_free([swaps_path])
        source, poses = record_of(poses), ReadOnce(_with_kept_thumbnails(poses), folder.path)
        tracks, swaps = self._corrected(poses, table, migrations.stored_as(folder.path / swaps_path))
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
            guarded = {column: swaps[column].map(as_text_cell) for column in _NAMES if column in swaps}
            swaps.assign(**guarded).to_csv(staging / swaps_path, sep="\t", index=False, float_format="%.3g")
        facts = facts_of(tracks, source) | source.entries(*_OF_THE_PREDICTION) | {"skeleton": poses.skeleton}
        if self.video:
            facts["video"] = {"path": str(poses.video), **describe_file(self.video)}
        table.finish(**facts)
        log.info("%s: tracks: %d. Places to check for a swap: %d.", stem, len(tracks.individuals), len(swaps))
        return True

    @cached_property
    def _given(self) -> list[Correction] | None:
        return read_corrections(self.corrections) if self.corrections else None

    def _corrected(self, poses: PoseTracks, table: GrowingTable, swaps_file: Path) -> tuple[PoseTracks, pd.DataFrame]:
        """Corrections are made to the very table that the person saw, since tracking again could give another."""
        stored, wanted = _record_of(table.path), _corrections_in(table.record)
        earlier = _corrections_in(stored)
        tracks: PoseTracks
        is_checked = wanted or earlier or self._is_reference(table.path)
        if is_checked and not _differences(stored.made_from, table.record.made_from) and stored.describes(table.path):
            tracks, swaps = ReadOnce(open_tracks(table.path), table.folder.path), _read_swaps(swaps_file)
        else:
            (tracks, swaps), earlier = self._tracked(poses, table), []
        if not (wanted or earlier):
            return tracks, swaps
        try:
            tracks = corrected(tracks, wanted, earlier)
        except InputError as error:
            raise InputError(f"{self.corrections or table.path.with_suffix('.json')}: {error}") from None
        log.info("%s: swaps that are corrected: %d.", table.path.stem, len(wanted))
        return tracks, tracks.renamed(swaps)

    def _tracked(self, poses: PoseTracks, table: GrowingTable) -> tuple[PoseTracks, pd.DataFrame]:
        has_reference = self.reference and not self._is_reference(table.path)
        if known := self._animals_of_reference if has_reference else self.known:
            poses = ReadOnce(with_thumbnails(poses), table.folder.path)
        if has_reference:
            self._check_comparable(poses)
        match self.tracker(poses, self.animals):
            case PoseTracks() as tracks, pd.DataFrame() as swaps:
                named = named_after(tracks, known) if known else None
                if has_reference and named is None:
                    raise InputError(f"No animal of {file_of(poses)} was seen in its video, so none can be named.")
                return (tracks, swaps) if named is None else (named, named.renamed(swaps))
        raise InputError(f"{type(self.tracker).__name__} must return a PoseTracks and a DataFrame of likely swaps.")

    def _is_reference(self, table: Path) -> bool:
        return self.reference is not None and self.reference.resolve() == table.resolve()

    @cached_property
    def _reference(self) -> PoseTracks:
        assert self.reference is not None
        return with_thumbnails(open_tracks(self.reference))

    @cached_property
    def _animals_of_reference(self) -> KnownAnimals:
        tracks = self._reference
        if not (tracks.video and tracks.video.is_file()):
            raise InputError(f"The video of the reference {self.reference} cannot be found: {tracks.video}.")
        if len(known := known_from(looks_of(tracks), tracks.individuals)) < 2:
            raise InputError(f"The reference {self.reference} must have the tracks of several animals.")
        return known

    def _check_comparable(self, poses: PoseTracks) -> None:
        if poses.keypoint_names != self._reference.keypoint_names:
            raise InputError(f"{file_of(poses)} must have the keypoints of the reference {self.reference}, in order.")
        if next(poses.blocks()).thumbnails is None:
            raise InputError(f"The video of {file_of(poses)} is needed to name its animals. Give it as video=FILE.")


def _with_kept_thumbnails(poses: PoseTracks) -> PoseTracks:
    if isinstance(poses, TableTracks) and poses.record.describes(poses.path):
        file = ThumbnailFile(poses.path, poses.record.identity)
        return file.added_to(poses) if file.exists() else poses
    return poses


def _corrections_in(record: Record) -> list[Correction]:
    return [Correction(*row) for row in (record.made_from or {}).get("corrections", [])]


def _record_of(table: Path) -> Record:
    """A command that was killed as it finished the `table` has left the record under its partial name."""
    stored, partial = Record.of(table), Record.of(table.with_name(table.stem + PARTIAL_TABLE))
    return partial if not stored.status and partial.status == "complete" else stored


def _differences(old: dict[str, Any] | None, new: dict[str, Any] | None) -> list[str]:
    """Return what differs of all that uncorrected tracks are made from. Poses that were only saved again do not."""
    one, other = (each | {"poses": (each.get("poses") or {}).get("sampled_xxh3")} for each in (old or {}, new or {}))
    titles = {"poses": "poses", "tracker": "settings of the tracker", "animals": "numbers of animals"}
    return [titles.get(key, key) for key in (*titles, "video", "reference") if one.get(key) != other.get(key)]


def _long_enough(video: Path, poses: PoseTracks) -> Path:
    index, last = index_video(video), last_frame_of(poses)
    if last >= index.frame_count:
        raise InputError(f"{video} has {index.frame_count} frames, but {file_of(poses)} goes on to frame {last}.")
    return index.path


def _read_swaps(path: Path) -> pd.DataFrame:
    if not path.exists():
        return pd.DataFrame(columns=["frame", *_NAMES, "risk", "cause"])
    converters = dict.fromkeys(_NAMES, from_text_cell)
    return pd.read_csv(path, sep="\t" if path.suffix == ".tsv" else ",", converters=converters)


def _count(block: PoseTracks) -> int:
    return int(np.isfinite(block.keypoints).any(axis=(2, 3)).sum())
