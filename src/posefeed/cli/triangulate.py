"""`posefeed triangulate`."""

import logging

from posefeed.builders.schema import TriangulateConfig
from posefeed.cli.sweeps import job_dir
from posefeed.errors import InputError
from posefeed.formats.problems import Problems
from posefeed.formats.sessions import group_by_name, read_sessions
from posefeed.jobs.prediction_files import Calibrations, check_one_source, prediction_files
from posefeed.writers.three_d import Triangulator

log = logging.getLogger(__name__)


def triangulate(config: TriangulateConfig) -> None:
    check_one_source(config.input, config.sessions)
    calibrations, folder, problems = Calibrations(config.calibration), job_dir(config.output_dir), Problems()
    views = list(dict.fromkeys(config.views or calibrations.views()))
    if len(views) < 2:
        raise InputError(f"Triangulating needs two views or more, and there is only {views[0]}.")
    if config.sessions:
        sessions = read_sessions(config.sessions, views, problems)
    else:
        sessions = group_by_name(prediction_files(config.input or []), views, problems)
    advice = "'views=[a,b]' chooses which of the calibration's cameras are used." if problems.errors else ""

    write = Triangulator(**config.triangulation.model_dump())
    rate = config.frames_per_second if config.draw else None
    for name, tables in sessions.items():
        with problems.caught():
            log.info(
                "%s", write(dict(zip(views, tables, strict=True)), calibrations.of(name), folder / name, draw_at=rate)
            )
    problems.report_and_raise(limit=None, advice=advice)
