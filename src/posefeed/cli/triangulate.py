"""`posefeed triangulate`: 3D points from each view's tracks."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from posefeed.builders.postprocessing import build_postprocess, build_triangulator
from posefeed.builders.schema import TriangulateConfig
from posefeed.cli.sweeps import output_folder
from posefeed.core.files import digest_of
from posefeed.core.ownership import OutputFolder
from posefeed.errors import InputError, Problems
from posefeed.formats.anipose import project_near
from posefeed.formats.calibration import Calibrations
from posefeed.formats.sessions import group_by_name, read_sessions
from posefeed.formats.tracks import open_tracks
from posefeed.formats.tracks_3d import SUFFIX
from posefeed.jobs.inputs import prediction_files
from posefeed.postprocess.protocols import Postprocess3D
from posefeed.postprocess.smoother import Smoother
from posefeed.writers.protocols import Session
from posefeed.writers.reconstruction import MATCHES_SUFFIX, Reconstruction
from posefeed.writers.three_d import set_aside_outdated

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

    postprocess = build_postprocess(config.postprocess) if config.postprocess else None
    if not isinstance(postprocess, Postprocess3D | None):
        raise InputError(
            f"{type(postprocess).__name__} cannot make 3D tracks. Triangulate what it makes of the 2D ones."
        )
    for name, paths in sessions.items():
        with problems.caught():
            _write_session(name, dict(zip(views, paths, strict=True)), calibrations.of(name), postprocess, config)
    problems.report_and_raise(limit=None, advice=advice)


def _write_session(
    name: str, files: dict[str, Path], calibration: Path, postprocess: Postprocess3D | None, config: TriangulateConfig
) -> None:
    paths, tracks = list(files.values()), list(map(open_tracks, files.values()))
    project, settings = project_near([*paths, calibration]), build_triangulator(config, refuse=True)
    if settings.min_confidence is None:  # That threshold suits only the project's own tracks.
        settings = replace(settings, min_confidence=project_near(paths).triangulation.score_threshold)
    postprocess = postprocess or (Smoother() if project.triangulation.optim else None)
    if config.limbs and not postprocess:
        log.warning("limbs is ignored without postprocess=smooth.")
    folder = output_folder(config).keeping_earlier(paths, calibration=digest_of(calibration))
    stem, several = folder.name_for(name, [SUFFIX, MATCHES_SUFFIX]), any(len(view.individuals) > 1 for view in tracks)
    stems = [path.stem for path in paths]
    session = Session(name=stem, stems=stems, cameras=list(files), calibration=calibration, several_animals=several)
    settings = settings.following(project)
    found = Reconstruction(settings, tracks, session)
    rate = config.frames_per_second if config.draw else None
    raw = _publish(folder, stem, partial(found.write, draw_at=rate))
    if postprocess:  # Its files are noted as made from the raw ones, so they make way whenever those change.
        folder = folder.within(postprocess.folder).keeping_earlier([*paths, *raw], calibration=digest_of(calibration))
        _publish(folder, stem, partial(found.write, draw_at=rate, postprocess=postprocess))


def _publish(folder: OutputFolder, stem: str, write: Callable[[Path], list[Path]]) -> list[Path]:
    """Have `write` make the files of the session called `stem`, move them into `folder`, and return its 3D tables."""
    with folder.lock(stem + SUFFIX):
        with folder.staged(stem + SUFFIX) as staging:
            tables = [folder.path / table.name for table in write(staging)]
        set_aside_outdated(folder, stem)
    for table in tables:
        log.info("Wrote %s", table)
    return tables
