"""From each view's tracks of several animals to a 3D file for each animal."""

import glob
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from posefeed.formats.calibration import cameras_for
from posefeed.formats.table import as_text_cell
from posefeed.tracking.views import MatchedViews
from posefeed.tracks import ONLY_ANIMAL, PoseTracks, animal_names
from posefeed.writers.overlay import playback_rate
from posefeed.writers.protocols import Session
from posefeed.writers.three_d import SUFFIX, ThreeDWriter, Triangulator

log = logging.getLogger(__name__)

MATCHES_SUFFIX = "_matches.csv"


def triangulate_animals(
    triangulator: Triangulator, views: Mapping[str, PoseTracks], calibration: Path, output: Path, draw_at: float | None
) -> str:
    """Write `<output>_<animal>_3d.csv` for each animal and `<output>_matches.csv`, and return a summary.

    Args:
        triangulator: Which 2D points are used.
        views: The tracks, by their camera's name.
        calibration: The Anipose TOML file.
        output: The path of the files, without their endings.
        draw_at: Also draw each animal, at this many frames a second.
    """
    first, cameras = next(iter(views.values())), cameras_for(calibration, list(views))
    matched = MatchedViews(list(views.values()), cameras, triangulator.max_error, triangulator.min_confidence)
    names, lines = animal_names(matched.count), []
    for animal, name in enumerate(names):
        path, blocks = output.with_name(f"{output.name}_{name}"), matched.blocks_of(animal)
        options: dict[str, Any] = {"draw_at": draw_at, "skeleton": first.skeleton}
        lines.append(triangulator.write(blocks, list(views), first.keypoint_names, calibration, path, **options))
    rows = [
        (frame, names[animal], *(as_text_cell(name) for name in tracks)) for frame, animal, tracks in matched.changes()
    ]
    table = pd.DataFrame(rows, columns=["frame", "individual", *map(as_text_cell, views)])
    table.to_csv(output.with_name(output.name + MATCHES_SUFFIX), index=False)
    if not names:
        log.warning(
            "%s: no animal agrees between two views. Are the cameras' names and %s right?", output.name, calibration
        )
    return "\n".join(lines)


def warn_of_earlier_animals(output: Path) -> None:
    """Warn of each 3D file beside `<output>_matches.csv` whose animal is not in that table."""
    matches = output.with_name(output.name + MATCHES_SUFFIX)
    if matches.exists():
        current = {f"{output.name}_{name}{SUFFIX}" for name in pd.read_csv(matches)["individual"]}
        for path in output.parent.glob(f"{glob.escape(output.name)}_{ONLY_ANIMAL}[0-9]*{SUFFIX}"):
            if path.name not in current:
                log.warning("%s is left from earlier tracks.", path)


@dataclass(frozen=True)
class Animals3DWriter(ThreeDWriter):
    """A `SessionWriter` of each animal's 3D file, for sessions of several animals that have a calibration."""

    def paths(self, session: Session) -> list[Path]:
        """Return the one file of `session` whose name does not depend on the animals that are found."""
        return [Path(session.name + MATCHES_SUFFIX)] if session.calibration and session.several_animals else []

    def write_session(self, views: Sequence[PoseTracks], session: Session, folder: Path) -> None:
        """Match and triangulate the animals in the `views` of `session`, and write into `folder`."""
        assert session.calibration is not None
        named, rate = dict(zip(session.cameras, views, strict=True)), playback_rate(views[0]) if self.draw else None
        summary = triangulate_animals(self.triangulator, named, session.calibration, folder / session.name, rate)
        log.info("%s", summary.replace(str(folder / session.name), session.name))
