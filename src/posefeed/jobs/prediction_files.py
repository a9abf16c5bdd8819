"""Finding the files that `predict`, `boxes` and `triangulate` are pointed at."""

from collections.abc import Sequence
from pathlib import Path

from posefeed.errors import InputError, MissingFileError
from posefeed.formats.boxes import BOX_SUFFIX
from posefeed.formats.calibration import calibration_of, calibrations_in, read_calibration
from posefeed.jobs.resumable_csv import PARTIAL_TABLE
from posefeed.writers import three_d


def check_one_source(inputs: object, sessions: object) -> None:
    if inputs is None and sessions is None:
        raise InputError("input is required. Add input=... to the command.")
    if inputs is not None and sessions is not None:
        raise InputError("The table of sessions lists the files itself. Give input or sessions, and not both.")


def prediction_files(inputs: Sequence[Path]) -> list[Path]:
    """The files named, and the 2D CSVs in the folders named."""
    found = []
    for path in inputs:
        if not path.exists():
            raise MissingFileError(f"input {path} does not exist.")
        tables = sorted(path.glob("[!.]*.[cC][sS][vV]")) if path.is_dir() else [path]
        tables = [
            table
            for table in tables
            if table == path or not table.name.endswith((BOX_SUFFIX, PARTIAL_TABLE, three_d.SUFFIX))
        ]
        if not tables:
            raise MissingFileError(f"input {path} holds no CSV of predictions.")
        found += tables
    return list(dict.fromkeys(found))


class Calibrations:
    """One file for all; or a folder with `<session>.toml` or `calibration.toml` in it or in `calibrations/`."""

    def __init__(self, place: Path) -> None:
        self._place = place
        self._files = [*calibrations_in(place), *sorted(place.glob("[!.]*.toml"))] if place.is_dir() else [place]
        if not self._files:
            raise MissingFileError(f"calibration {place} holds no .toml file.")

    def views(self) -> list[str]:
        return list(read_calibration(self._files[0]))

    def of(self, session: str) -> Path:
        path = calibration_of(session, self._files) if self._place.is_dir() else self._place
        if path is None:
            raise MissingFileError(f"calibration {self._place} has neither {session}.toml nor calibration.toml.")
        return path
