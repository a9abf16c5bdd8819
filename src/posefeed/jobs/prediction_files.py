"""Finding the files that `predict`, `boxes` and `triangulate` are pointed at."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from posefeed.errors import InputError, MissingFileError
from posefeed.formats import anipose
from posefeed.formats.boxes import BOX_SUFFIX
from posefeed.formats.calibration import calibration_of, calibrations_in, read_calibration
from posefeed.formats.listing import visible
from posefeed.formats.pandas_h5 import H5_SUFFIXES, is_pandas_h5
from posefeed.formats.problems import Problems
from posefeed.formats.records import Record
from posefeed.formats.sessions import video_name
from posefeed.jobs.tables import PARTIAL_TABLE
from posefeed.writers import three_d

_OTHER_TABLES = (
    BOX_SUFFIX,
    PARTIAL_TABLE,
    three_d.SUFFIX,
    three_d.MATCHES_SUFFIX,
    "_images.csv",
    "_predictions_errors.csv",
)


def check_one_source(inputs: object, sessions: object) -> None:
    """Raise `InputError` unless exactly one of `inputs` and a table of `sessions` is given."""
    if inputs is None and sessions is None:
        raise InputError("input is required. Add input=... to the command.")
    if inputs is not None and sessions is not None:
        raise InputError("The table of sessions lists the files itself. Give input or sessions, and not both.")


def prediction_files(
    inputs: Sequence[Path], problems: Problems | None = None, *, with_sleap: bool = False
) -> list[Path]:
    """Return the tables of 2D predictions that the user named.

    Args:
        inputs: Files, folders of them, or folders of an Anipose project that have a `pose-2d`.
        problems: Gets an error for each input that gives no table. Without it, such an input raises.
        with_sleap: Whether a folder's SLEAP files count too.
    """
    found = []
    for path in inputs:
        with problems.caught() if problems else nullcontext():
            if not path.exists():
                raise MissingFileError(f"input {path} does not exist.")
            tables = _tables_in(path / anipose.POSE_FOLDER) or _tables_in(path) if path.is_dir() else [path]
            tables += visible(path, "*.slp") if with_sleap and path.is_dir() else []
            if not tables:
                raise MissingFileError(f"input {path} holds no CSV or H5 file of predictions.")
            found += tables
    return list(dict.fromkeys(found))


def _tables_in(folder: Path) -> list[Path]:
    """Return a folder's 2D CSVs, and the H5 tables of those videos that have no CSV."""
    paths = [path for path in visible(folder, "*") if not (path.name.endswith(_OTHER_TABLES) or _is_of_labels(path))]
    csvs = [path for path in paths if path.suffix.lower() == ".csv"]
    videos = {video_name(path) for path in csvs}
    h5s = [path for path in paths if path.suffix.lower() in H5_SUFFIXES and video_name(path) not in videos]
    return sorted([*csvs, *filter(is_pandas_h5, h5s)])


def _is_of_labels(table: Path) -> bool:
    return table.name.endswith("_predictions.csv") and bool(Record.of(table).labels)


class Calibrations:
    """The calibrations that the user named.

    Args:
        place: One file for all sessions. Or a folder with `<session>.toml` files or a `calibration.toml`, in it, in its
            `calibrations/`, or in Anipose's `calibration/`.
    """

    def __init__(self, place: Path) -> None:
        self._place, self._files = place, [place]
        if place.is_dir():
            self._files = [*visible(place, anipose.CALIBRATION), *calibrations_in(place), *visible(place, "*.toml")]
        if not self._files:
            raise MissingFileError(f"calibration {place} holds no .toml file.")

    def views(self) -> list[str]:
        """Return the names of the first calibration's cameras."""
        return list(read_calibration(self._files[0]))

    def of(self, session: str) -> Path:
        """Return the calibration file of the `session`."""
        path = calibration_of(session, self._files) if self._place.is_dir() else self._place
        if path is None:
            raise MissingFileError(f"calibration {self._place} has neither {session}.toml nor calibration.toml.")
        return path
