"""Which files show the same moments from different views: told by their names, or by a table."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from posefeed.core.files import expand_home
from posefeed.errors import InputError, some_of
from posefeed.formats.problems import Problems
from posefeed.formats.table import Table

Sessions = dict[str, list[Path]]  # Each session's files, in the order of the views.


def session_of(name: str, view: str) -> str | None:
    """Return the session in a `name` such as `<session>_<view>` or `<session>-<view>`, or None for another `view`."""
    return name[: -len(view) - 1] if name.endswith((f"_{view}", f"-{view}")) else None


def view_of(name: str, views: Iterable[str]) -> str | None:
    """Return which of the `views` a `name` belongs to, or None. If both `top` and `left_top` fit, the longer wins."""
    return max((view for view in views if session_of(name, view)), key=len, default=None)


def group_by_name(paths: Iterable[Path], views: Sequence[str], problems: Problems) -> Sessions:
    """Group files into sessions by their names, and return the sessions that have every view.

    Args:
        paths: Videos or prediction files.
        views: The names of the cameras.
        problems: Gets an error for each incomplete session, and a warning for files of no view.
    """
    found: dict[str, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    strays = []
    for path in paths:
        stem = re.sub(r"DLC_\w+shuffle.*", "", path.stem)  # DeepLabCut adds its model's name to a prediction file's.
        if view := view_of(stem, views):
            found[stem[: -len(view) - 1]][view].append(path)
        else:
            strays.append(path)
    if strays:
        (problems.warnings if found else problems.errors).append(
            f"{some_of(strays)}: not used, since the name does not end in _<view> for one of {', '.join(views)}. "
            "Rename, or list the files in a table of sessions."
        )
    return _complete(found, views, problems)


def read_sessions(path: Path, views: Sequence[str], problems: Problems) -> Sessions:
    """Read a table of sessions, and return those that have every view.

    Args:
        path: A CSV with a `session` column and a column of files for each view. Files are relative to the table.
        views: The names of the cameras.
        problems: Gets an error for each incomplete session.
    """
    table = Table(
        path, "table of sessions", lambda cells: "session" in cells, "expected `session` and each view's name"
    )
    (_, header), *rows = table.rows()
    if lacking := [view for view in views if view not in header]:
        raise InputError(f"{path} has no column for the view {some_of(lacking)}. It has {some_of(header, 20)}.")
    found: dict[str, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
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


def _complete(found: dict[str, dict[str, list[Path]]], views: Sequence[str], problems: Problems) -> Sessions:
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
