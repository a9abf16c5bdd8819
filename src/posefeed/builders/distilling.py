"""The steps of train.py for `experiment=distil`: training a teacher, and adding its labels to the student's data."""

import logging
from dataclasses import replace
from itertools import chain

import xxhash

from posefeed.builders.datasets import SplitDataset
from posefeed.builders.schema import TrainConfig
from posefeed.builders.train_components import TrainComponents
from posefeed.core.components import Component
from posefeed.core.files import describe_file
from posefeed.data.animals import with_crops
from posefeed.data.crops import Cropper
from posefeed.distillation.label_file import FILE_NAME, load_model_labels, save_model_labels
from posefeed.distillation.teacher import Teacher
from posefeed.errors import InputError, some_of
from posefeed.formats.labels import Labels
from posefeed.formats.labels.model import concatenate
from posefeed.models.card import ModelCard
from posefeed.pipelines.graphs import Pipeline
from posefeed.runs.ensembles import EnsembleFiles, open_models
from posefeed.runs.model_file import ModelFile

log = logging.getLogger(__name__)

_OWN_TEACHER = "teacher"  # Its folder, inside the student's.


def teacher_to_train(make: TrainComponents) -> TrainComponents | None:
    """Return what builds the teacher's run, if the run of `make` is a student that has been given none."""
    config = make.config
    if not config.distillation or config.teacher:
        return None
    make.unlabelled.find_sessions(make.dataset())  # Without a video, the teacher would be trained in vain.
    log.info("No teacher is given, so one is trained first.")
    values = config.model_dump() | {"run_dir": config.run_dir / _OWN_TEACHER, "distillation": None, "logger": None}
    own = dict(config.distillation.own_teacher)
    for node in ("trainer", "loader", "optimizer"):  # These only change some keys, so that the device stays the same.
        own[node] = values[node] | own.get(node, {})
    if config.detection:
        own["losses"] = values["losses"] | own["losses"]  # The student's include that of the detector.
        own["model"] = own["model"] | {"label_offset": config.model.get("label_offset", False)}
        own |= {"image_side": config.image_side, "augment": config.augment}
    return TrainComponents(
        TrainConfig.model_validate(values | {"precompile": False, "prefer_int8": False} | own), make.device, make.ranks
    )


def with_model_labels(
    dataset: SplitDataset, card: ModelCard, make: TrainComponents, pipeline: Pipeline
) -> tuple[SplitDataset, ModelCard]:
    """Add a teacher's labels to the training frames, if the run is a student's. Validation and test get none.

    Args:
        dataset: People's labels.
        card: The student's. It is returned with the frames that the teacher learnt from as well.
        make: Supplies the config and the device.
        pipeline: What the teacher was trained through.
    """
    config = make.config
    if not config.distillation or not make.trains:
        return dataset, card
    models = open_models(config.teacher or config.run_dir / _OWN_TEACHER)
    _check_teacher(models.card, card, dataset)
    labelled = _model_labels(models, dataset, make, pipeline)
    if dataset.animals:
        labelled = with_crops(labelled, dataset.animals.detection.anchor, dataset.animals.detection.crop_side)
    elif dataset.boxes_from not in (None, "keypoints", "labels"):
        labelled = Cropper("boxes", box_dir=dataset.project.box_dir)(labelled)
    real, share = dataset.splits.train, config.distillation.real_share
    repeats = max(1, round(share / (1 - share) * len(labelled) / len(real)))
    log.info("The student also trains on %s model-labelled poses.", f"{len(labelled):,}")
    splits = replace(dataset.splits, train=concatenate([*[real] * repeats, labelled]))
    return replace(dataset, splits=splits), replace(
        card, trained_on=sorted({*card.trained_on, *models.card.trained_on})
    )


def _check_teacher(teacher: ModelCard, student: ModelCard, dataset: SplitDataset) -> None:
    if lacking := [name for name in student.keypoint_names if name not in teacher.keypoint_names]:
        raise InputError(f"The teacher does not know the keypoints {some_of(lacking)}. Train it on the same labels.")
    if bool(teacher.detection) != bool(student.detection):
        raise InputError("The teacher and the student must both be model=multi_animal, or neither.")
    for name, held_out in (("validation", dataset.splits.val), ("test", dataset.splits.test)):
        if count := teacher.count_trained_on(held_out):
            log.warning("The teacher was trained on %d of the %s frames, so their error is too low.", count, name)


def _model_labels(
    models: ModelFile | EnsembleFiles, dataset: SplitDataset, make: TrainComponents, pipeline: Pipeline
) -> Labels:
    """Read the run's model labels, and make them first unless it has those that this config asks for."""
    assert make.config.distillation is not None
    node, project, path = make.config.distillation.labeller, dataset.project, make.config.run_dir / FILE_NAME
    sessions, labeller = make.unlabelled.find_sessions(project), Component("distillation.labeller", node)()
    videos, contents = list(chain(*sessions.values())), dataset.splits.contents()
    sources = [describe_file(video)["sampled_xxh3"] for video in videos]
    key = xxhash.xxh3_128_hexdigest(repr((models.digest, labeller, sources, contents, dataset.box_rule)).encode())
    if not (labels := load_model_labels(path, videos, key)):
        if make.resumes and path.exists():
            raise InputError(
                f"{path} is damaged, or was made with another teacher, other videos, labels or settings, so the run "
                "cannot be resumed. Go back to those, or choose another run_dir."
            )
        teacher = Teacher(models, labeller.passes, make.device, pipeline, project.box_dir)
        save_model_labels(
            path, labeller(teacher, sessions, dataset.splits, project.views, dataset.box_rule), videos, key
        )
        labels = load_model_labels(path, videos, key)
    assert labels is not None
    return labels
