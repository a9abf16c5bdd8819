"""The steps of predict.py that turn the config's inputs into tasks."""

import logging
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from posefeed.builders.postprocessing import build_tracking, build_triangulator
from posefeed.builders.predict_components import PredictComponents
from posefeed.builders.schema import PredictConfig
from posefeed.core.ownership import OutputFolder
from posefeed.errors import InputError, MissingFileError, Problems, some_of
from posefeed.evaluation.model_labels import files_together
from posefeed.formats.anipose import project_near
from posefeed.formats.calibration import Calibrations, calibration_of, calibrations_in
from posefeed.formats.sessions import group_by_name, read_sessions
from posefeed.geometry.boxes import BoxRule
from posefeed.inference.predictor import Predictor
from posefeed.jobs.boxes import BoxMaker
from posefeed.jobs.inputs import Inputs, distinct_names
from posefeed.jobs.results import Plan
from posefeed.jobs.session_prediction import Reading
from posefeed.jobs.stills import ImageTask, LabelTask
from posefeed.jobs.tasks import Recording, recordings_of_sessions, recordings_of_videos, with_boxes
from posefeed.jobs.videos import VideoTask
from posefeed.models.card import ModelCard
from posefeed.runs.ensembles import Models
from posefeed.writers.nwb import check_one_recording

log = logging.getLogger(__name__)

_SMALLER = "a model trained with experiment=fast"
_FASTER = {
    "torch": f"runtime=auto on a CPU, runtime=compile on a GPU, or {_SMALLER} is faster",
}


@dataclass(frozen=True)
class FoundInputs:
    """The `files` that the config's `input` leads to, and the `problems` with those of its paths that lead to none."""

    files: Inputs
    problems: Problems


def find_inputs(config: PredictConfig, model: Models, detector: Models | None) -> FoundInputs:
    """Find the inputs in `config`, and check that they suit the `model` and the `detector` before those are loaded."""
    config.check_one_source()
    if config.shard >= config.num_shards:
        raise InputError(
            f"shard is {config.shard}, but counts from 0 and must be below num_shards ({config.num_shards})."
        )
    if config.stop is not None and config.stop <= config.start:
        raise InputError(f"stop is {config.stop}, but must be above start ({config.start}).")
    problems = Problems()
    files = Inputs.find(config.input or [], problems)
    if problems.errors and files == Inputs():
        raise MissingFileError("\n".join(problems.errors))
    if model.card.finds_several and (config.bbox or detector):
        raise InputError("A multi-animal model finds its own boxes. Leave out bbox and detector.")
    if not model.card.finds_several:
        if (config.animals or 1) > 1:
            raise InputError(f"animals={config.animals} needs a model that was trained with model=multi_animal.")
        _check_cropping(config, files, model.card, detector.card if detector else None)
    for_videos = config.h5 or config.overlay or any(config.writers.values()) or config.postprocess
    if (files.images or files.labels) and (for_videos or config.start or config.stop or config.stride > 1):
        log.warning("Writers, postprocess, start, stop and stride apply to videos, and not to images or label files.")
    return FoundInputs(files, problems)


def plan_tasks(config: PredictConfig, inputs: FoundInputs, predictor: Predictor, detector: Predictor | None) -> Plan:
    """Return this shard's tasks for the `inputs`, which `predictor` and `detector` will carry out as `config` says."""
    pipeline = predictor.pipeline.choose(predictor.device)
    log.info("Device %s, runtime %s, pipeline %s.", predictor.device, predictor.runtime, pipeline)
    folder, problems = OutputFolder(config.output_dir, config.overwrite), inputs.problems
    every = [
        *_video_tasks(config, inputs, [predictor, detector] if detector else [predictor], folder),
        *_image_tasks(inputs.files.images, folder),
        *_label_tasks(inputs.files.labels, predictor, folder, config.bbox),
    ]
    own = every[config.shard :: config.num_shards]
    if every and not own:
        log.info("Shard %d has nothing to do: there are %d inputs.", config.shard, len(every))
    Problems(unpaired=problems.unpaired, warnings=problems.warnings).report_and_raise(limit=None)
    return Plan(
        videos=[task for task in own if isinstance(task, VideoTask)],
        stills=[task for task in own if isinstance(task, ImageTask | LabelTask)],
        errors=problems.errors if config.shard == 0 else [],  # These belong to no shard, so the first reports them.
        remedies=_remedies(config, predictor, inputs.files),
        overwrite=config.overwrite,
    )


def _video_tasks(
    config: PredictConfig, inputs: FoundInputs, predictors: list[Predictor], folder: OutputFolder
) -> list[VideoTask]:
    if not (inputs.files.videos or config.sessions):
        return []
    recordings = plan_videos(config, inputs.files.videos, predictors, inputs.problems)
    recordings = with_boxes(recordings, config.bbox) if config.bbox else recordings
    check_one_recording(PredictComponents(config).writers(), [recording.name for recording in recordings])
    for calibration in {recording.calibration for recording in recordings if recording.calibration}:
        build_triangulator(config).following(project_near([calibration])).check(predictors[0].keypoint_names)
    reading = Reading(frames=slice(config.start, config.stop, config.stride), decoder=config.decoder)
    make_boxes = BoxMaker(predictors[0].card.box_rule or BoxRule(), **config.boxes.model_dump())
    card = predictors[0].card
    if (file := config.corrections or config.reference) and not card.finds_several:
        raise InputError(f"{file} is for the tracks of several animals, and this model follows one.")
    videos = [camera.name for recording in recordings for camera in recording.cameras]
    tracking = build_tracking(config, videos, known=card.known_animals) if card.finds_several else None
    return [VideoTask(recording, folder, reading, make_boxes, tracking) for recording in recordings]


def _image_tasks(images: list[Path], folder: OutputFolder) -> list[ImageTask]:
    by_folder = defaultdict(list)
    for image in images:
        by_folder[image.parent.resolve()].append(image)
    names = distinct_names([path / "images" for path in by_folder], least=2)  # Such as `day1_images`.
    return [ImageTask(name, group, folder) for name, group in zip(names, by_folder.values(), strict=True)]


def _label_tasks(files: list[Path], predictor: Predictor, folder: OutputFolder, bbox: Path | None) -> list[LabelTask]:
    groups = files_together(predictor, files)
    names, box_dir = distinct_names([group[0] for group in groups]), bbox if bbox and bbox.is_dir() else None
    return [LabelTask(f"{name}_predictions", group, folder, box_dir) for name, group in zip(names, groups, strict=True)]


def _remedies(config: PredictConfig, predictor: Predictor, inputs: Inputs) -> dict[str, str]:
    optional = {"overlay=false": config.overlay, "h5=false": config.h5, "frames_to_label=0": config.frames_to_label}
    less = [setting for setting, is_on in optional.items() if is_on and (inputs.videos or config.sessions)]
    return {
        "storage": "videos on a local disk are read faster",
        "decoding": "more CPUs, or more jobs with num_shards, decode faster",
        "model": _FASTER.get(predictor.runtime.name, f"{_SMALLER}, a stride, or more jobs with num_shards is faster"),
        "writing": f"{less[0]} writes less" if less else "an output_dir on a local disk is written faster",
    }


def _check_cropping(config: PredictConfig, inputs: Inputs, model: ModelCard, detector: ModelCard | None) -> None:
    if inputs.images and (model.needs_boxes or config.bbox):
        raise InputError(f"Boxes are for videos, so {inputs.images[0]} needs a model of whole frames, and no bbox.")
    if model.needs_boxes and (inputs.videos or config.sessions) and not (config.bbox or detector):
        several = len(model.individuals) > 1
        animal = f"each animal ({some_of(model.individuals, 20)})" if several else "the animal"
        raise InputError(
            f"This model was trained on a crop around {animal}, so it needs boxes.\nFind them with detector=RUN, or "
            f"give bbox=FILE, or bbox=FOLDER with each <video>{'_<individual>' if several else ''}_bbox.csv."
        )
    if detector and config.bbox:
        raise InputError("The detector finds the boxes. Give detector or bbox, and not both.")
    if detector and (detector.needs_boxes or detector.finds_several or not model.needs_boxes):
        raise InputError(
            "detector must be a model of whole frames, and checkpoint a model of crops (trained with dataset.crop)."
        )
    if detector and len(model.individuals) > 1:
        log.warning(
            "The model knows %s, but a detector finds one animal, so one track is written. For a track of each, give "
            "bbox=FOLDER with each <video>_<individual>_bbox.csv.",
            some_of(model.individuals, 20),
        )


def plan_videos(
    config: PredictConfig, videos: list[Path], predictors: list[Predictor], problems: Problems
) -> list[Recording]:
    """Group videos into sessions if a model needs that, or if there is a calibration or a table of sessions.

    A session that cannot be put together adds an error to `problems`.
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
