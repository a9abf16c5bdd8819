"""What `input` stands for: videos, images, label files or tables of tracks, and a name for each that no other has."""

import glob
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path
from typing import Literal, Self

from posefeed.core.files import visible
from posefeed.core.ownership import OutputFolder
from posefeed.core.shell import command_line
from posefeed.errors import InputError, MissingFileError, Problems, some_of
from posefeed.formats.anipose import pose_folders
from posefeed.formats.images import IMAGE_SUFFIXES
from posefeed.formats.labels import READERS as LABEL_READERS
from posefeed.formats.records import Record
from posefeed.formats.sessions import is_drawing
from posefeed.formats.track_kinds import has_placed_poses
from posefeed.formats.tracks import SUFFIXES, holds_tracks
from posefeed.jobs.tables import PARTIAL_TABLE
from posefeed.video.container import is_video

log = logging.getLogger(__name__)

_FILTERED = "_filtered"
_SAVED_TOGETHER = 2  # Seconds.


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
        deeper = command_line(f"input={path / '**' / '*.mp4'}")
        raise MissingFileError(f"input {path} holds no video or image. {deeper} searches its folders too.")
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
    """The videos among them, other than drawings of tracks; or if there are none, the images, ordered by number."""
    files = [path for path in paths if not path.name.startswith(".") and not path.is_dir()]
    videos = [file for file in files if is_video(file)]
    if drawings := list(filter(is_drawing, videos)):
        names = some_of(drawing.name for drawing in drawings)
        log.info("Passed over, as drawings of tracks: %s. Give one by name to predict it.", names)
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES and file not in videos]
    images.sort(key=lambda image: re.sub(r"\d+", lambda number: number[0].zfill(20), str(image)))
    videos = [video for video in videos if video not in drawings]
    if all(video.suffix.lower() in (".gif", ".png", ".webp") for video in videos):  # An animation is often a preview.
        return videos + images
    if images:
        log.warning("Passed over, because there are videos beside them: %s.", some_of(image.name for image in images))
    return videos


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
    inputs: Sequence[Path],
    problems: Problems | None = None,
    *,
    keep: Literal["filtered", "raw", "both"] = "filtered",
    or_images: bool = False,
    or_3d: bool = False,
) -> list[Path]:
    """Return the files of 2D tracks among some files, in some folders, or in an Anipose project's `pose-2d`.

    Args:
        inputs: The files and folders.
        problems: Gets an error for an input that gives no file. Without it, that raises.
        keep: Which to take where a folder has both a file and DeepLabCut's or Anipose's filtered copy of it.
        or_images: Whether to take the predictions of still images too.
        or_3d: Whether to take a folder's 3D tracks too.
    """
    found, holds = [], partial(holds_tracks, or_images=or_images, or_3d=or_3d)
    for path in inputs:
        with problems.caught() if problems else nullcontext():
            if not path.exists():
                raise MissingFileError(f"input {path} does not exist.")
            if not path.is_dir():
                found.append(path)
                continue
            folders = pose_folders(path)[-1:] if keep == "raw" else reversed(pose_folders(path))
            tracks = {name: twins for each in folders for name, twins in _tracks_in(each, holds).items()}
            tracks = tracks or _tracks_in(path, holds)
            if not tracks:
                raise MissingFileError(f"input {path} holds no CSV or H5 file of predictions, nor a SLEAP or NWB one.")
            for name, twins in tracks.items():
                is_outdone = f"{name}{_FILTERED}" in tracks and keep == "filtered"
                is_copy = name.endswith(_FILTERED) and name.removesuffix(_FILTERED) in tracks and keep == "raw"
                if is_outdone or is_copy:
                    log.info("Passed over for the %s tracks beside it: %s.", keep, twins[0])
                    continue
                with problems.caught() if problems else nullcontext():
                    found.append(_most_corrected(twins))
    return list(dict.fromkeys(found))


def _tracks_in(folder: Path, holds: Callable[[Path], bool]) -> dict[str, list[Path]]:
    """Return a folder's files of tracks by their name, which several formats of the same tracks share."""
    tracks = defaultdict(list)
    for path in visible(folder, "*"):
        is_unfinished = path.name.endswith(PARTIAL_TABLE) and Record.of(path).status != "complete"
        if not is_unfinished and holds(path) and not Record.of(path).labels:
            tracks[path.stem.removesuffix(".analysis")].append(path)
    return tracks


def _most_corrected(twins: list[Path]) -> Path:
    """Of the same tracks in several formats, return the file that has a person's corrections, or else the plainest."""
    twins = sorted(twins, key=lambda path: SUFFIXES.index(path.suffix.lower()))
    if len(twins) == 1:
        return twins[0]
    folder = OutputFolder(twins[0].parent)
    changed = [path for path in twins if folder.was_changed(path.name)]
    if len(changed) > 1:
        raise InputError(f"{some_of(changed)} have each been changed by hand. Give the right one as input.")
    # A copy that posefeed made has nothing that its original lacks. Of other tools' files, the last saved may have.
    originals = changed or [path for path in twins if not folder.is_ours(path.name)] or twins[:1]
    newest = max(originals, key=lambda path: path.stat().st_mtime)
    chosen = newest if newest.stat().st_mtime > originals[0].stat().st_mtime + _SAVED_TOGETHER else originals[0]
    if not changed:  # A copy of a folder has neither the notes nor the times.
        chosen = next((path for path in originals if path.suffix == ".slp" and has_placed_poses(path)), chosen)
    if chosen != twins[0]:
        log.info("Using %s, which may have corrections that %s lacks.", chosen, twins[0].name)
    return chosen
