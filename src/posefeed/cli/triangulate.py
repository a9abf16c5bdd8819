"""`posefeed triangulate`: 3D points from each view's tracks."""

import logging

from posefeed.builders.schema import TriangulateConfig
from posefeed.cli.sweeps import output_folder
from posefeed.core.files import digest_of
from posefeed.errors import InputError, Problems
from posefeed.formats.calibration import Calibrations
from posefeed.formats.sessions import group_by_name, read_sessions
from posefeed.formats.tracks import open_tracks
from posefeed.jobs.inputs import prediction_files
from posefeed.writers.protocols import Session
from posefeed.writers.three_d import MATCHES_SUFFIX, SUFFIX, Triangulator, earlier_animals

log = logging.getLogger(__name__)


def triangulate(config: TriangulateConfig) -> None:
    """Write a 3D file for each session that `config` names. One bad session does not stop the others."""
    config.check_one_source()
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

    folder = output_folder(config)
    write = Triangulator(**config.triangulation.model_dump(), refuse=True)
    rate = config.frames_per_second if config.draw else None
    for name, paths in sessions.items():
        with problems.caught():
            tracks = list(map(open_tracks, paths))
            several = any(len(view.individuals) > 1 for view in tracks)
            stems, calibration = [path.stem for path in paths], calibrations.of(name)
            own = folder.keeping_earlier(paths, calibration=digest_of(calibration))
            stem = own.name_for(name, [SUFFIX, MATCHES_SUFFIX])
            session = Session(name=stem, stems=stems, cameras=views, calibration=calibration, several_animals=several)
            with own.lock(stem + SUFFIX):
                with own.staged(stem + SUFFIX) as staging:
                    tables = write(tracks, session, staging, rate)
                own.set_aside(earlier_animals(own.path / stem))
            for table in tables.values():
                log.info("Wrote %s", own.path / table.name)
    problems.report_and_raise(limit=None, advice=advice)
