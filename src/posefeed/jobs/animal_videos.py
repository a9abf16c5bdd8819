"""A multi-animal model's work on a task: poses into `detections/`, and tracks made from those."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from posefeed.core.files import read_record
from posefeed.core.timing import spent_on
from posefeed.errors import InputError
from posefeed.formats.tracks import open_tracks
from posefeed.jobs.tracking import Tracking
from posefeed.jobs.videos import VideoTask
from posefeed.tracks import PoseTracks
from posefeed.writers.animals_3d import warn_of_earlier_animals


class AnimalVideoTask(VideoTask):
    """A `VideoTask` that also takes the `tracking` which gives the poses their identities.

    Identities are decided once all the poses are saved, so a command that was killed ends with the same ones.
    """

    raw_folder = "detections"

    def __init__(self, *args: Any, tracking: Tracking) -> None:
        super().__init__(*args)
        self._tracking = tracking

    @contextmanager
    def open(self, *args: Any, **options: Any) -> Iterator[None]:
        """Do what `VideoTask.open` does with these `args` and `options`, and check that the tracks may be written."""
        with super().open(*args, **options):
            for table in (self._folder.path / f"{stem}.csv" for stem in self._session.stems):
                if "identity" in read_record(table.with_suffix(".json")) and not self._folder.overwrite:
                    raise InputError(
                        f"{table} is from a model of one animal. Choose another output_dir, or give overwrite=true."
                    )
                self._folder.check_free([table.name])
            yield
            warn_of_earlier_animals(self._folder.path / self._session.name)

    def predict(self) -> list[PoseTracks]:
        """Write, continue or skip each camera's poses and its tracks, and return the tracks."""
        views, tables = super().predict(), [self._folder.path / f"{stem}.csv" for stem in self._session.stems]
        with spent_on("writing"):
            are_new = [
                self._tracking.save(poses, csv.table, table.stem, self._folder)
                for poses, csv, table in zip(views, self._prediction.csvs, tables, strict=True)
            ]
        if any(are_new) or self.summary:
            rate = self.summary.partition(":")[0] if self.summary else "tracked again"
            self.summary = f"{rate}: {', '.join(map(str, tables))}"
        tracks = list(map(open_tracks, tables))
        for own, poses in zip(tracks, views, strict=True):
            own.video = poses.video
        return tracks
