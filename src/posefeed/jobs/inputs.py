"""What `input` stands for: videos, images, label files or tables of tracks, and a name for each that no other has."""

import glob
import logging
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Self

from posefeed.core.files import visible
from posefeed.errors import InputError, MissingFileError, Problems, some_of
from posefeed.formats.boxes import BOX_SUFFIX
from posefeed.formats.images import IMAGE_SUFFIXES
from posefeed.formats.labels import READERS as LABEL_READERS
from posefeed.formats.pandas_h5 import H5_SUFFIXES, is_pandas_h5
from posefeed.formats.records import Record
from posefeed.formats.sessions import ANIPOSE_POSES, video_name
from posefeed.jobs.tables import PARTIAL_TABLE
from posefeed.video.container import is_video
from posefeed.writers import three_d
from posefeed.writers.overlay import OVERLAY_SUFFIX
from posefeed.writers.three_d import DRAWING_SUFFIX

log = logging.getLogger(__name__)

_OTHER_TABLES = (
    BOX_SUFFIX,
    PARTIAL_TABLE,
    three_d.SUFFIX,
    three_d.MATCHES_SUFFIX,
    "_images.csv",
    "_predictions_errors.csv",
)


@dataclass(frozen=True)
class Inputs:
    """The paths of the `videos`, `images` and files of `labels` that are to be predicted, each once."""

    videos: list[Path] = field(default_factory=list)
    images: list[Path] = field(default_factory=list)
    labels: list[Path] = field(default_factory=list)

    @classmethod
    def find(cls, given: Sequence[Path], problems: Problems | None = None) -> Self:
        """Find and sort the files, folders and globs. A file that is named and has no known suffix is tried as a video.

        One that leads to nothing adds an error to `problems`, or without that raises.
        """
        found, paths = cls(), dict[Path, Path]()
        for each in given:
            with problems.caught() if problems else nullcontext():
                for path in _files(each):
                    paths.setdefault(path.parent.resolve() / path.name, path)
        for path in paths.values():
            suffix = path.suffix.lower()
            if is_video(path) or suffix not in {*IMAGE_SUFFIXES, *LABEL_READERS}:
                found.videos.append(path)
            else:
                (found.images if suffix in IMAGE_SUFFIXES else found.labels).append(path)
        return found


def find_videos(given: Sequence[Path]) -> list[Path]:
    """Return the videos among the `given` files, folders and globs. Raise `InputError` if those lead to other files."""
    found = Inputs.find(given)
    if others := found.images + found.labels:
        raise InputError(f"input must be videos, but has {some_of(others, 3)}.")
    return found.videos


def _files(path: Path) -> list[Path]:
    if path.is_dir():
        if found := _footage(sorted(path.iterdir())):
            return found
        raise MissingFileError(
            f"input {path} holds no video or image. 'input={path}/**/*.mp4' searches its folders too."
        )
    if path.exists():
        return [path]
    if not re.search(r"[*?[]", str(path)):
        raise MissingFileError(
            f"input {path} does not exist. Give a video, an image, a folder, a glob or a label file."
        )
    matches = _matches(path)
    if found := [file for match in matches if match.is_dir() for file in _footage(sorted(match.iterdir()))] + (
        [match for match in matches if match.is_file()] if path.suffix.lower() in LABEL_READERS else _footage(matches)
    ):
        return found
    raise MissingFileError(f"input {path} does not exist, and as a glob it matches no video or image.")


def _footage(paths: list[Path]) -> list[Path]:
    """The videos among them, other than posefeed's own drawings; or if there are none, the images."""
    files = [path for path in paths if not path.name.startswith(".") and not path.is_dir()]
    videos = [file for file in files if is_video(file)]
    if drawings := [video.name for video in videos if video.name.endswith((OVERLAY_SUFFIX, DRAWING_SUFFIX))]:
        log.info("Passed over, as posefeed's own drawings: %s. Give one by name to predict it.", some_of(drawings))
        videos = [video for video in videos if video.name not in drawings]
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES and file not in videos]
    if videos and images:
        log.warning("Passed over, because there are videos beside them: %s.", some_of(image.name for image in images))
    return videos or images


def _matches(pattern: Path) -> list[Path]:
    """The folders that exist are taken as they are written, brackets and all. The extension matches in any case."""
    base = next(parent for parent in pattern.parents if parent.is_dir())
    rest = str(pattern.relative_to(base))
    if pattern.suffix[1:].isalnum():
        rest = rest.removesuffix(pattern.suffix) + "".join(f"[{c.lower()}{c.upper()}]" for c in pattern.suffix)
    return sorted(base / match for match in glob.glob(rest, root_dir=base, recursive=True))  # noqa: PTH207 (links)


def name_at(path: Path, level: int) -> str:
    """Return the stem of `path`. At `level` 1 it gets the extension, and at each further level one more folder."""
    folders = path.absolute().parent.parts[1:]
    return "_".join(
        [*folders[max(0, len(folders) - level + 1) :], path.stem, *filter(None, [path.suffix[1:]] * min(level, 1))]
    )


def distinct_names(paths: Sequence[Path], least: int = 0) -> list[str]:
    """Return a name for each of the `paths` that no other has in any letter case, from the level `least` up."""
    names = [name_at(path, least) for path in paths]
    for level in count(least + 1):
        uses = Counter(name.lower() for name in names)
        if max(uses.values(), default=1) == 1:
            break
        if level > max(len(path.absolute().parts) for path in paths):
            raise InputError(f"Several inputs would be written to {uses.most_common(1)[0][0]}.csv. Rename one.")
        names = [
            name_at(path, level) if uses[name.lower()] > 1 else name for path, name in zip(paths, names, strict=True)
        ]
    return names


def prediction_files(
    inputs: Sequence[Path], problems: Problems | None = None, *, with_sleap: bool = False
) -> list[Path]:
    """Return the tables of 2D predictions among some files, in some folders, or in an Anipose project's `pose-2d`.

    An input that gives no table adds an error to `problems`, or without that raises.
    """
    found = []
    for path in inputs:
        with problems.caught() if problems else nullcontext():
            if not path.exists():
                raise MissingFileError(f"input {path} does not exist.")
            tables = _tables_in(path / ANIPOSE_POSES) or _tables_in(path) if path.is_dir() else [path]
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
