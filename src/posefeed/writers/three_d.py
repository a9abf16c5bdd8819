"""The 3D files of the sessions that predict.py has a calibration for."""

import glob
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from posefeed.core.components import settings_of
from posefeed.core.files import digest_of
from posefeed.core.ownership import OutputFolder
from posefeed.formats.anipose import camera_offsets, project_near
from posefeed.formats.in_step import in_step
from posefeed.formats.records import Record
from posefeed.formats.tracks import open_animals
from posefeed.formats.tracks_3d import SUFFIX
from posefeed.postprocess.protocols import Postprocess3D
from posefeed.tracks import ONLY_ANIMAL, MadeTracks, PoseTracks
from posefeed.writers.overlay import playback_times
from posefeed.writers.protocols import Session, Writer
from posefeed.writers.reconstruction import ANGLES_SUFFIX, MATCHES_SUFFIX, Reconstruction
from posefeed.writers.triangulator import Triangulator

DRAWING_SUFFIX = "_3d.mp4"


@dataclass(frozen=True)
class ThreeDWriter:
    """A `SessionWriter` of the 3D files, for the sessions that have a calibration.

    Attributes:
        triangulator: How the points are found. An Anipose project that the calibration lies in completes it.
        draw: Also write a video of each animal's points.
        further: Writers that store the points in other formats too, as `<session>_3d<suffix>`.
        postprocess: What makes the 3D points that go with processed tracks, from the raw ones.
    """

    triangulator: Triangulator
    draw: bool = False
    further: Sequence[Writer] = ()
    postprocess: Postprocess3D | None = None

    def paths(self, session: Session) -> list[Path]:
        """Return those files of `session` whose names do not depend on the animals that are found."""
        if not session.calibration:
            return []
        is_wanted = {
            SUFFIX: True,
            DRAWING_SUFFIX: self.draw,
            ANGLES_SUFFIX: self.settings_for(session.calibration).angles,
        }
        own = [MATCHES_SUFFIX] if session.several_animals else [each for each in is_wanted if is_wanted[each]]
        return [Path(session.name + suffix) for suffix in (*own, *(f"_3d{writer.suffix}" for writer in self.further))]

    def settings(self, session: Session) -> dict[str, Any]:
        """Return what decides the files of `session`."""
        assert session.calibration is not None
        settings = self.settings_for(session.calibration)
        own: dict[str, Any] = {
            "calibration": digest_of(session.calibration),
            "views": session.cameras,
            "drawn": self.draw,
        }
        own |= {
            "min_confidence": settings.least_confidence,
            "max_error": settings.max_error,
            **settings.body_settings(),
        }
        if offsets := camera_offsets(session.calibration.parent):
            own["offsets"] = {name: list(offset) for name, offset in offsets.items()}
        if session.raw_views and self.postprocess:
            own["fitted_to_raw_views"] = True
        return own | {writer.suffix: settings_of(writer) for writer in self.further}

    def settings_for(self, calibration: Path) -> Triangulator:
        """Return how the points are found with this `calibration`."""
        return self.triangulator.following(project_near([calibration]))

    def write_session(self, views: Sequence[PoseTracks], session: Session, folder: Path) -> None:
        """Find the 3D points of the `views` of `session`, and write into `folder`."""
        assert session.calibration is not None
        postprocess = self.postprocess if session.raw_views else None
        found = Reconstruction(
            self.settings_for(session.calibration), session.raw_views if postprocess else views, session
        )
        tables = found.write(folder, playback_times(views[0]) if self.draw else None, postprocess)
        for writer in self.further if tables else ():
            writer.write(_with_times(open_animals(tables), views), folder / f"{session.name}_3d{writer.suffix}")


def _with_times(animals: PoseTracks, views: Sequence[PoseTracks]) -> PoseTracks:
    """A 3D file has no place for times that are uneven, so they come from the first of the `views`."""

    def blocks() -> Iterator[PoseTracks]:
        return (block.replace(time=first.time) for block, first in in_step([animals, views[0]]))

    return MadeTracks(animals, blocks, cameras_videos=[view.video for view in views if view.video])


def set_aside_outdated(folder: OutputFolder, session: str) -> None:
    """Move a `session`'s files of earlier animals, and its angles that are no longer asked for, out of the `folder`."""
    files = folder.path.glob(f"{glob.escape(session)}*{ANGLES_SUFFIX}")
    records = {file: Record.of(file.with_name(file.name.removesuffix(ANGLES_SUFFIX) + SUFFIX)) for file in files}
    angles = [
        file
        for file, record in records.items()
        if record.status and not record.has_angles and folder.is_ours(file.name)
    ]
    folder.set_aside([*_earlier_animals(folder.path / session), *angles])


def _earlier_animals(output: Path) -> list[Path]:
    """Return the 3D files beside `<output>_matches.csv` whose animals are not in that table."""
    matches = output.with_name(output.name + MATCHES_SUFFIX)
    if not matches.exists():
        return []
    current = {f"{output.name}_{name}" for name in pd.read_csv(matches)["individual"]}
    start = f"{glob.escape(output.name)}_{ONLY_ANIMAL}[0-9]*"
    files = [*output.parent.glob(f"{start}_3d.*"), *output.parent.glob(start + ANGLES_SUFFIX)]
    return sorted(path for path in files if path.stem.rpartition("_")[0] not in current)
