"""`posefeed smooth`."""

import logging
from pathlib import Path

from posefeed.builders.postprocessing import build_postprocess
from posefeed.builders.schema import SmoothConfig
from posefeed.cli.sweeps import output_folder
from posefeed.errors import InputError, Problems, some_of
from posefeed.formats.sessions import group_by_name, read_sessions, video_name, view_of
from posefeed.formats.track_kinds import kind_of
from posefeed.formats.tracks import READERS_3D
from posefeed.jobs.derived import SessionFiles, ensemble_name, process_3d_file, process_files
from posefeed.jobs.inputs import distinct_names, prediction_files

log = logging.getLogger(__name__)


def smooth(config: SmoothConfig) -> None:
    """Smooth each file, session or ensemble that `config` names. One bad input does not stop the others."""
    config.check_one_source()
    postprocess, problems = build_postprocess(config.postprocess), Problems()
    folder = output_folder(config).within(postprocess.folder)
    files = prediction_files(
        config.input or [], None if config.ensemble else problems, keep="raw", or_3d=not config.ensemble
    )
    files_3d = [file for file in files if kind_of(file) in READERS_3D and not config.ensemble]
    files = [file for file in files if file not in files_3d]
    if config.limbs and not files_3d:
        log.warning("limbs is ignored, because it is for 3D tracks. `posefeed triangulate` makes those.")
    for session in [_ensemble(files, config)] if config.ensemble else _sessions(files, config, problems):
        with problems.caught():
            tables, is_new = process_files(session, postprocess, folder)
            log.info("%-8s %s", "done" if is_new else "skipped", ", ".join(map(str, tables)))
    for file, name in zip(files_3d, distinct_names(files_3d), strict=True):
        with problems.caught():
            for table in process_3d_file(file, name, postprocess, config.limbs, folder):
                log.info("%-8s %s", "done", table)
    problems.report_and_raise(limit=None)


def _sessions(files: list[Path], config: SmoothConfig, problems: Problems) -> list[SessionFiles]:
    if config.sessions and not config.views:
        raise InputError("A table of sessions needs the names of its views. Add 'views=[a,b]' to the command.")
    if not config.views:
        groups = [[file] for file in files]
    elif config.sessions:
        groups = list(read_sessions(config.sessions, config.views, problems).values())
    else:
        groups = list(group_by_name(files, config.views, problems).values())
    names = iter(distinct_names([file for group in groups for file in group]))
    return [{next(names): [file] for file in group} for group in groups]


def _ensemble(files: list[Path], config: SmoothConfig) -> SessionFiles:
    if config.sessions:
        raise InputError("ensemble=true takes its members from input, and not from a table of sessions.")
    session = {}
    for view in config.views or [""]:
        members = [file for file in files if not view or view_of(video_name(file), config.views or []) == view]
        if len(members) < 2:
            raise InputError(
                f"An ensemble needs two files or more in input{view and ' for the view ' + view}, and has "
                f"{some_of(members) or 'none'}."
            )
        name = ensemble_name(members)
        session[f"{name}_{view}" if view and not view_of(name, [view]) else name] = members
    return session
