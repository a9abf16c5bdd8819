"""`posefeed triangulate`."""

import logging

from posefeed.builders.schema import TriangulateConfig
from posefeed.cli.sweeps import job_dir
from posefeed.core.ownership import OutputFolder
from posefeed.errors import InputError
from posefeed.formats.problems import Problems
from posefeed.formats.sessions import group_by_name, read_sessions
from posefeed.formats.tracks import stream_tracks
from posefeed.jobs.prediction_files import Calibrations, check_one_source, prediction_files
from posefeed.writers.animals_3d import triangulate_animals, warn_of_earlier_animals
from posefeed.writers.three_d import SUFFIX, Triangulator

log = logging.getLogger(__name__)


def triangulate(config: TriangulateConfig) -> None:
    """Write a 3D file for each session that `config` names. One bad session does not stop the others."""
    check_one_source(config.input, config.sessions)
    calibrations, problems = Calibrations(config.calibration), Problems()
    views = list(dict.fromkeys(config.views or calibrations.views()))
    if len(views) < 2:
        raise InputError(f"Triangulating needs two views or more, and there is only {views[0]}.")
    files = prediction_files(config.input or [], problems)
    missing = len(problems.errors)
    if config.sessions:
        sessions = read_sessions(config.sessions, views, problems)
    else:
        sessions = group_by_name(files, views, problems)
    advice = "'views=[a,b]' chooses which of the calibration's cameras are used." if problems.errors[missing:] else ""

    folder = OutputFolder(job_dir(config.output_dir), config.overwrite)
    write = Triangulator(**config.triangulation.model_dump())
    rate = config.frames_per_second if config.draw else None
    for name, paths in sessions.items():
        tables = dict(zip(views, paths, strict=True))
        with problems.caught():
            with folder.lock(name + SUFFIX), folder.staged(name + SUFFIX) as staging:
                tracks = {view: stream_tracks(table) for view, table in tables.items()}
                if any(len(each.individuals) > 1 for each in tracks.values()):
                    summary = triangulate_animals(write, tracks, calibrations.of(name), staging / name, rate)
                else:
                    summary = write(tables, calibrations.of(name), staging / name, draw_at=rate)
            log.info("%s", summary.replace(str(staging), str(folder.path)))
            warn_of_earlier_animals(folder.path / name)
    problems.report_and_raise(limit=None, advice=advice)
