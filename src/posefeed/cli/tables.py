"""The commands that take finished tracks: `track`, `smooth`, `boxes` and `convert`."""

import logging
from collections import Counter
from pathlib import Path

from posefeed.builders.postprocessing import build_postprocess, build_tracking
from posefeed.builders.schema import (
    BoxesConfig,
    ConvertConfig,
    ResultsConfig,
    SmoothConfig,
    TrackConfig,
)
from posefeed.cli.sweeps import job_dir
from posefeed.core.components import build
from posefeed.core.files import visible
from posefeed.core.ownership import OutputFolder
from posefeed.errors import InputError, Problems, check_choice, some_of
from posefeed.formats.boxes import BOX_SUFFIX, write_box_blocks
from posefeed.formats.sessions import group_by_name, read_sessions, video_name, view_of
from posefeed.formats.track_kinds import Kind, kind_of
from posefeed.formats.tracks import SUFFIXES
from posefeed.geometry.boxes import BoxRule
from posefeed.jobs.boxes import BoxMaker, points_of_every_frame
from posefeed.jobs.converting import Converter, recording_names
from posefeed.jobs.derived import SessionFiles, ensemble_name, process_files
from posefeed.jobs.inputs import distinct_names, prediction_files
from posefeed.writers.nwb import check_one_recording
from posefeed.writers.protocols import Writer, Writer3D
from posefeed.writers.three_d import SUFFIX

log = logging.getLogger(__name__)


def track(config: TrackConfig) -> None:
    """Give identities to the poses in each file that `config` names. One bad file does not stop the others."""
    tracking, problems = build_tracking(config.tracker, config.animals), Problems()
    folder = _folder(config)
    files = prediction_files(config.input, problems, keep="raw")
    for file, name in zip(files, distinct_names(files), strict=True):
        with problems.caught():
            for table, is_new in tracking.of_file(file, name, folder):
                log.info("%-8s %s", "done" if is_new else "skipped", table)
    problems.report_and_raise(limit=None)


def smooth(config: SmoothConfig) -> None:
    """Smooth each file, session or ensemble that `config` names. One bad input does not stop the others."""
    config.check_one_source()
    postprocess, problems = build_postprocess(config.postprocess), Problems()
    folder = _folder(config).within(postprocess.folder)
    files = prediction_files(config.input or [], None if config.ensemble else problems, keep="raw")
    for session in [_ensemble(files, config)] if config.ensemble else _sessions(files, config, problems):
        with problems.caught():
            tables, is_new = process_files(session, postprocess, folder)
            log.info("%-8s %s", "done" if is_new else "skipped", ", ".join(map(str, tables)))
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


def boxes(config: BoxesConfig) -> None:
    """Write a box file for each table of predictions that `config` names. One bad input does not stop the others."""
    maker = BoxMaker(BoxRule(**config.boxes.rule()), config.boxes.smoothing, config.boxes.min_confidence)
    folder, problems = _folder(config), Problems()
    tables = prediction_files(config.input, problems)
    if alike := [stem for stem, uses in Counter(table.stem for table in tables).items() if uses > 1]:
        raise InputError(f"More than one input is called {some_of(alike)}. Make their boxes in separate folders.")
    for table in tables:
        name, found = table.stem + BOX_SUFFIX, maker.stream(points_of_every_frame(table, config.keypoints), table)
        with problems.caught():
            with folder.lock(name), folder.keeping_earlier([table]).staged(name) as staging:
                count, (height, width) = write_box_blocks(staging / name, found)
            log.info("%d boxes, on average %.0fx%.0f: %s", count, width, height, folder.path / name)
    problems.report_and_raise(limit=None)


def convert(config: ConvertConfig) -> None:
    """Write each file that `config` names in each of its formats. One bad file does not stop the others."""
    writers, problems = [_writer(name, config) for name in config.to], Problems()
    files = [file for path in config.input for file in _files(path, problems)]
    if config.video and config.video.is_file() and len(files) > 1:
        raise InputError(f"video names one file, but input has {len(files)}. Give the folder of their videos.")
    check_one_recording(writers, recording_names(files))
    for file, name in zip(files, distinct_names(files), strict=True):
        is_3d_in_folder = file not in config.input and kind_of(file) is Kind.ANIPOSE_3D
        with problems.caught():
            folder = _folder(config).keeping_earlier([file])
            save = Converter(folder, config.video, config.frames_per_second)
            stem = folder.name_for(name, [*SUFFIXES, *(writer.suffix for writer in writers)])
            for writer in writers:
                with problems.caught():
                    if is_3d_in_folder and not isinstance(writer, Writer3D):
                        log.info("%s is 3D, so it has no %s file.", file, writer.suffix)
                    else:
                        log.info("Wrote %s", save(file, stem, writer))
    problems.report_and_raise(limit=None)


def _writer(name: str, config: ConvertConfig) -> Writer:
    check_choice("to", name, list(config.writers))
    return build(Writer, f"writers.{name}", config.writers[name] or {})


def _files(path: Path, problems: Problems) -> list[Path]:
    files_3d = [file for file in visible(path, f"*{SUFFIX}") if kind_of(file) is Kind.ANIPOSE_3D]
    own = Problems()
    files = prediction_files([path], own, keep="both")
    if files or not files_3d:
        problems.errors += own.errors
    return files + files_3d


def _folder(config: ResultsConfig) -> OutputFolder:
    return OutputFolder(job_dir(config.output_dir), config.overwrite)
