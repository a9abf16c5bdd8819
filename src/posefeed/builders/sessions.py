"""Which of `predict`'s videos go together, and with which calibration."""

import logging
from dataclasses import replace
from pathlib import Path

from posefeed.builders.schema import PredictConfig
from posefeed.errors import InputError
from posefeed.formats.calibration import calibration_of, calibrations_in
from posefeed.formats.problems import Problems
from posefeed.formats.sessions import group_by_name, read_sessions
from posefeed.inference.predictor import Predictor
from posefeed.jobs.prediction_files import Calibrations
from posefeed.jobs.tasks import Recording, recordings_of_sessions, recordings_of_videos

log = logging.getLogger(__name__)


def plan_videos(
    config: PredictConfig, videos: list[Path], predictors: list[Predictor], problems: Problems
) -> list[Recording]:
    """Group videos into sessions if a model needs that, or if there is a calibration or a table of sessions.

    Args:
        config: Its `calibration`, `views` and `sessions` are used.
        videos: The videos that `input` names.
        predictors: The model, and the detector if there is one.
        problems: Takes an error for each session that cannot be put together.
    """
    calibrations = Calibrations(config.calibration) if isinstance(config.calibration, Path) else None
    shared = [predictor.card.views for predictor in predictors if predictor.stages.num_views > 1]
    if shared and shared[0] != shared[-1]:
        raise InputError(
            f"The checkpoint has the views {shared[0]}, and the detector {shared[-1]}. They must be alike."
        )
    views = shared[0] if shared else calibrations.views() if calibrations else predictors[0].card.views
    if config.views and not shared:
        views = config.views
    if not (shared or calibrations or config.sessions):
        return recordings_of_videos(videos, views)
    if len(views) < 2:
        raise InputError("Sessions need two views or more, and neither the model nor a calibration names that many.")
    if config.sessions:
        sessions = read_sessions(config.sessions, views, problems)
    else:
        sessions = group_by_name(videos, views, problems)

    recordings = []
    for recording in recordings_of_sessions(sessions, views):
        with problems.caught():
            nearby = _calibration_near(recording) if config.calibration == "auto" else None
            recordings.append(
                replace(recording, calibration=calibrations.of(recording.name) if calibrations else nearby)
            )
    return recordings


def _calibration_near(recording: Recording) -> Path | None:
    """In the videos' folder or the one above it, as in a project."""
    folder = recording.cameras[0].video.absolute().parent
    path = calibration_of(recording.name, calibrations_in(folder.parent) + calibrations_in(folder))
    if path:
        log.info("%s: using the calibration %s", recording.name, path)
    else:
        log.info(
            "%s: no calibration lies beside the videos, so there is no 3D file. calibration=FILE names one.",
            recording.name,
        )
    return path
