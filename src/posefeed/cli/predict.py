"""`posefeed predict`."""

import logging
from dataclasses import replace
from pathlib import Path

from posefeed.cli.inputs import Calibrations, check_one_source
from posefeed.cli.schema import PredictConfig
from posefeed.cli.sweeps import job_dir
from posefeed.errors import InputError, some_of
from posefeed.formats.calibration import calibration_of, calibrations_in
from posefeed.formats.problems import Problems
from posefeed.formats.sessions import group_by_name, read_sessions
from posefeed.geometry.boxes import BoxRule
from posefeed.inference.boxes import BoxMaker
from posefeed.inference.predictor import Predictor
from posefeed.inference.tasks import Task, find_videos, session_tasks, video_tasks, with_boxes
from posefeed.inference.three_d import Triangulator
from posefeed.inference.videos import Stage, VideoJob
from posefeed.models.saved import ModelCard, find_model

log = logging.getLogger(__name__)


def predict(config: PredictConfig) -> None:
    """A video or session that fails does not stop the others; the command fails once they are done."""
    check_one_source(config.input, config.sessions)
    model, detector = _load(config.checkpoint, config), _load(config.detector, config) if config.detector else None
    _check_cropping(config, model.predictor.card, detector.predictor.card if detector else None)
    job = VideoJob(
        model=model,
        detector=detector,
        make_boxes=BoxMaker(model.predictor.card.box_rule or BoxRule(), **config.boxes.model_dump()),
        triangulate=Triangulator(**config.triangulation.model_dump()),
        output_dir=job_dir(config.output_dir),
        pipeline=config.pipeline.name,
        decoder=config.decoder,
        overlay=config.overlay,
        min_confidence=config.min_confidence,
        frames_to_label=config.frames_to_label,
    )
    problems = Problems()
    tasks = _plan(config, [stage.predictor for stage in (model, detector) if stage], problems)
    for task in with_boxes(tasks, config.bbox) if config.bbox else tasks:
        with problems.caught():
            job(task)
    problems.settle(limit=None)


def _load(run: Path, config: PredictConfig) -> Stage:
    file = find_model(run)
    return Stage(Predictor.load(file, device=config.device, batch_size=config.batch_size), file)


def _check_cropping(config: PredictConfig, model: ModelCard, detector: ModelCard | None) -> None:
    if model.box_rule and not (config.bbox or detector):
        several = len(model.individuals) > 1
        animal = f"each animal ({some_of(model.individuals, 20)})" if several else "the animal"
        raise InputError(
            f"This model was trained on a crop around {animal}, so it needs boxes.\nFind them with detector=RUN, or "
            f"give bbox=FILE, or bbox=FOLDER with each <video>{'_<individual>' if several else ''}_bbox.csv."
        )
    if detector and config.bbox:
        raise InputError("The detector finds the boxes. Give detector or bbox, and not both.")
    if detector and (detector.box_rule or not model.box_rule):
        raise InputError(
            "detector must be a model of whole frames, and checkpoint a model of crops (trained with dataset.crop)."
        )


def _plan(config: PredictConfig, predictors: list[Predictor], problems: Problems) -> list[Task]:
    """Videos go together as sessions if a model needs that, or if there is a calibration or a table of sessions."""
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
        return video_tasks(find_videos(config.input or []), views)
    if len(views) < 2:
        raise InputError("Sessions need two views or more, and neither the model nor a calibration names that many.")
    if config.sessions:
        sessions = read_sessions(config.sessions, views, problems)
    else:
        sessions = group_by_name(find_videos(config.input or []), views, problems)

    tasks = []
    for task in session_tasks(sessions, views):
        with problems.caught():
            nearby = _calibration_near(task) if config.calibration == "auto" else None
            tasks.append(replace(task, calibration=calibrations.of(task.name) if calibrations else nearby))
    return tasks


def _calibration_near(task: Task) -> Path | None:
    """In the videos' folder or the one above it, as in a project."""
    folder = task.shots[0].video.absolute().parent
    path = calibration_of(task.name, calibrations_in(folder.parent) + calibrations_in(folder))
    if path:
        log.info("%s: using the calibration %s", task.name, path)
    else:
        log.info(
            "%s: no calibration lies beside the videos, so there is no 3D file. calibration=FILE names one.", task.name
        )
    return path
