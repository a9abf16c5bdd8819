"""Making one project of several, with their keypoints matched by name."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from posefeed.data.project import Project
from posefeed.data.renaming import Rename, renamed, suggest_renaming
from posefeed.data.views import session_name
from posefeed.errors import InputError, Problems, some_of
from posefeed.formats.calibration import calibration_of
from posefeed.formats.labels.model import Labels, Source, concatenate
from posefeed.formats.sessions import files_by_session

log = logging.getLogger(__name__)


def join_projects(projects: Sequence[Project], rename: Rename) -> Project:
    """Return the `projects` as one, after `rename`. A keypoint that a project lacks is unknown in its frames."""
    parts = [_renamed(project, rename) for project in projects]
    if len(parts) == 1:
        return parts[0]
    for first, second in combinations(parts, 2):
        _check_pair(first, second)
    tests = [_marked(part.test_labels, part) for part in parts if part.test_labels is not None]
    joined = Project(
        labels=concatenate([_marked(part.labels, part) for part in parts]),
        test_labels=concatenate(tests) if tests else None,
        videos=list(dict.fromkeys(video for part in parts for video in part.videos)),
        calibrations=list(dict.fromkeys(path for part in parts for path in part.calibrations)),
        problems=Problems(
            [line for part in parts for line in part.problems.errors],
            [line for part in parts for line in part.problems.unpaired],
            [line for part in parts for line in part.problems.warnings],
        ),
        renamed={old: new for part in parts for old, new in part.renamed.items()},
    )
    suggest_renaming([(part.root, part.labels.keypoint_names) for part in parts], joined.problems)
    for part in parts:
        _check_calibrations(part, joined)
        lacking = [name for name in joined.labels.keypoint_names if name not in part.labels.keypoint_names]
        unknown = f" It lacks {some_of(lacking, 20)}, which its frames teach nothing about." if lacking else ""
        log.info("%s gives %d instances.%s", part.root, len(part.labels), unknown)
    return joined


def _renamed(project: Project, rename: Rename) -> Project:
    if not rename:
        return project
    source, test = project.root or "The dataset", project.test_labels
    return replace(
        project,
        labels=renamed(project.labels, rename, source),
        test_labels=None if test is None else renamed(test, rename, source),
        renamed={old: new for old, new in rename.items() if old in project.keypoint_names},
    )


def _marked(labels: Labels, project: Project) -> Labels:
    """Return the labels, with each instance knowing that it is from this project."""
    source = Source(project.root or Path(), tuple(labels.keypoint_names))
    return replace(labels, instances=[replace(each, source=source) for each in labels.instances])


def _check_pair(first: Project, second: Project) -> None:
    if set(first.views) != set(second.views):
        ours, theirs = (f"the views {some_of(each.views)}" if each.views else "one view" for each in (first, second))
        raise InputError(
            f"{first.root} has {ours}, and {second.root} has {theirs}. Projects that are joined need the same views. "
            "To use one view of a project, put that view's label file in dataset.root."
        )
    images = [
        {each.image._replace(path=each.image.path.resolve()) for each in part.labels.instances}
        for part in (first, second)
    ]
    if images[0] == images[1]:
        raise InputError(f"dataset.root has the same labelled frames twice, in {first.root} and in {second.root}.")


def _check_calibrations(part: Project, joined: Project) -> None:
    """Calibrations are found by a session's name, so each session must find the same among all as in its project."""
    if len(part.views) < 2:
        return
    for session in sorted({*map(session_name, part.instances), *files_by_session(part.videos, part.views)}):
        own, found = (calibration_of(session, each.calibrations) for each in (part, joined))
        if found and (own is None or own.read_bytes() != found.read_bytes()):
            raise InputError(
                f"The session {session} of {part.root} would get another project's calibration, {found}. Give the "
                "projects' sessions different names, and put each calibration in calibrations/<session>.toml."
            )
