"""Which files show the same moments from different views: told by their names, an Anipose project, or a table."""

import glob
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from posefeed.core.files import expand_home
from posefeed.core.ownership import OutputFolder
from posefeed.errors import InputError, Problems, some_of
from posefeed.formats.anipose import camera_pattern
from posefeed.formats.records import Record
from posefeed.formats.text import Table
from posefeed.video.container import videos_in

Sessions = dict[str, list[Path]]  # Each session's files, in the order of the views.
_Files = dict[str, dict[str, list[Path]]]

_DEEPLABCUTS_WORDS = re.compile(r"(DLC|DeepCut)_.+shuffle.*|_superanimal_.+")  # It adds them to a video's name.
# Such as those around `day1` in `labels.v001.000_day1.analysis` and in `day1.mp4.predictions`.
_SLEAPS_WORDS = re.compile(r"^.+\.\d{3}_(?=.+\.analysis$)|(\.(mp4|avi|mov|mkv|h5))?(\.predictions|\.analysis)+$", re.I)
_DRAWING = re.compile(r"(.+)_(overlay|3d|labeled|full|labeled_(?:before|after)_adapt)")
_SEPARATORS = "_-. "


def video_name(path: Path) -> str:
    """Return the name, without its suffix, of the video at `path` or of the one that a table there was made from."""
    return _SLEAPS_WORDS.sub("", _DEEPLABCUTS_WORDS.sub("", path.stem))


def is_drawing(video: Path) -> bool:
    """Return whether a `video` has tracks drawn on it, by posefeed or another tool, and so is no recording.

    A recording may have a name like a drawing's, so what it would have been drawn from must lie beside it.
    """
    if not (match := _DRAWING.fullmatch(video.stem)):
        return False
    if video_name(video) != video.stem or OutputFolder(video.parent).is_ours(video.name):
        return True
    if match[2] == "3d":
        return (table := video.with_suffix(".csv")).exists() and not Record.of(table).video
    return match[2] != "full" and any(video.parent.glob(f"{glob.escape(match[1])}.*"))


def recordings_in(folder: Path) -> list[Path]:
    """Return the videos directly inside `folder`, without drawings of tracks."""
    return [video for video in videos_in(folder) if not is_drawing(video)]


def session_of(name: str, view: str) -> str | None:
    """Return a `name` without the `view` in it, or None if it belongs to another view.

    The view is set off by `_`, `-`, a dot or a space, and may come anywhere: `day1_top`, `top_day1`, `day1.top.b`.
    """
    if _ends_in(name, view):
        return name[: -len(view) - 1]
    followed = tuple(view + separator for separator in _SEPARATORS)
    for start in (at for at in reversed(range(len(name))) if name.startswith(followed, at)):
        if start == 0 or name[start - 1] in _SEPARATORS:
            return name[: start - 1] + name[start + len(view) :] if start else name[len(view) + 1 :]
    return None


def view_of(name: str, views: Iterable[str]) -> str | None:
    """Return which of the `views` a `name` belongs to, or None.

    A view at the name's end wins over one before it. If both `top` and `left_top` fit, the longer wins.
    """
    fitting = (view for view in views if session_of(name, view))
    return max(fitting, key=lambda view: (_ends_in(name, view), len(view)), default=None)


def files_by_session(paths: Iterable[Path], views: Sequence[str]) -> _Files:
    """Return those of the `paths` whose names hold one of the `views`, by session and then by view."""
    stems = {path: video_name(path) for path in paths}
    pattern_in = cache(camera_pattern)
    found: _Files = defaultdict(lambda: defaultdict(list))
    inner: _Files = defaultdict(lambda: defaultdict(list))
    of_views = {stem for stem in stems.values() if view_of(stem, views)}
    for path, stem in stems.items():
        view = view_of(stem, views)
        if view and _ends_in(stem, view):
            found[stem[: -len(view) - 1]][view].append(path)
        elif (pattern := pattern_in(path.parent)) and (match := pattern.search(stem)) and match[1] in views:
            found[pattern.sub("", stem) or path.absolute().parent.parent.name][match[1]].append(path)
        elif view and not any(stem[:at] in of_views for at, letter in enumerate(stem) if letter == "_"):
            # A name that extends another file's, such as `day1_top_overlay`, was made from that file.
            inner[session_of(stem, view) or stem][view].append(path)
    # Beside files that are named in the usual way, a view's name inside a lone file's name is taken for chance.
    for name in [name for name, files in inner.items() if not found or name in found or len(files) == len(views)]:
        for view, files in inner[name].items():
            found[name][view] += files
    return found


def group_by_name(paths: Iterable[Path], views: Sequence[str], problems: Problems) -> Sessions:
    """Group files into sessions by their names, and return the sessions that have every view.

    Args:
        paths: Videos or prediction files. In an Anipose project, its `cam_regex` also finds the view in their names.
        views: The names of the cameras.
        problems: Gets an error for each incomplete session, and a warning for files of no view.
    """
    paths = list(paths)
    found = files_by_session(paths, views)
    used = {path for files in found.values() for of_view in files.values() for path in of_view}
    if strays := [path for path in paths if path not in used]:
        (problems.warnings if found else problems.errors).append(
            f"{some_of(strays)}: not used, since the name does not end in _<view> for one of {', '.join(views)}. "
            "Rename, or list the files in a table of sessions."
        )
    return _complete(found, views, problems)


def read_sessions(path: Path, views: Sequence[str], problems: Problems) -> Sessions:
    """Read a CSV with a `session` column and a column of files for each view. Files are relative to the table.

    The sessions that have every view are returned, and each of the others adds an error to `problems`.
    """
    table = Table(
        path, "table of sessions", lambda cells: "session" in cells, "expected `session` and each view's name"
    )
    (_, header), *rows = table.rows()
    if lacking := [view for view in views if view not in header]:
        raise InputError(f"{path} has no column for the view {some_of(lacking)}. It has {some_of(header, 20)}.")
    found: _Files = defaultdict(lambda: defaultdict(list))
    for line, cells in rows:
        row = dict(zip(header, cells, strict=False))
        name = next((cell for column, cell in row.items() if column.lower() == "session"), "")
        if not name.strip(".") or set(name) & set("/\\") or name in found:
            raise InputError(f"{path}, line {line}: {name!r} cannot name a session's files. Give it a name of its own.")
        found[name] |= {
            view: [path.parent / expand_home(Path(row[view].replace("\\", "/")))] for view in views if row.get(view)
        }
    if not found:
        raise InputError(f"{path} lists no session.")
    return _complete(found, views, problems)


def _complete(found: _Files, views: Sequence[str], problems: Problems) -> Sessions:
    sessions = {}
    for name, files in found.items():
        if lacking := [view for view in views if view not in files]:
            present = some_of(path for paths in files.values() for path in paths) or "nothing"
            problems.errors.append(f"Session {name} is incomplete: it lacks {', '.join(lacking)}, and has {present}.")
        elif twice := [path for paths in files.values() if len(paths) > 1 for path in paths]:
            problems.errors.append(f"Session {name} has more than one file for a view: {some_of(twice)}.")
        elif len({paths[0] for paths in files.values()}) < len(views):
            problems.errors.append(f"Session {name} has the same file for two views.")
        else:
            sessions[name] = [files[view][0] for view in views]
    return sessions


def _ends_in(name: str, view: str) -> bool:
    return name.endswith(tuple(separator + view for separator in _SEPARATORS))
