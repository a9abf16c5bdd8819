"""The steps of train.py for `experiment=distil`: training a teacher, and adding its labels to the student's data."""

import logging
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from itertools import chain, groupby

import numpy as np
import xxhash

from posefeed.builders.datasets import SplitDataset
from posefeed.builders.runs import as_begun
from posefeed.builders.schema import TrainConfig
from posefeed.builders.train_components import TrainComponents, trainer_settings
from posefeed.builders.training import Parts, warn_if_seen
from posefeed.core.components import Component
from posefeed.core.files import describe_file
from posefeed.data.animals import with_crops
from posefeed.data.crops import Cropper
from posefeed.data.renaming import renamed_names
from posefeed.data.splits import HeldOut
from posefeed.distillation.labeller import FILE_NAME, ModelLabels, load_model_labels, save_model_labels
from posefeed.distillation.rival import Rival
from posefeed.distillation.teacher import Teacher
from posefeed.errors import InputError, some_of
from posefeed.formats.images import ImageRef, image_size
from posefeed.formats.labels import Labels
from posefeed.formats.labels.model import concatenate
from posefeed.geometry.boxes import BoxRule
from posefeed.geometry.detection import Detection
from posefeed.models.card import ModelCard
from posefeed.models.forward import staged
from posefeed.pipelines.graphs import Pipeline
from posefeed.runs.ensembles import EnsembleFiles, Models, open_models
from posefeed.runs.folder import CONFIG, OWN_TEACHER, STUDENT, RunResult
from posefeed.training.callbacks import TIME_LIMIT
from posefeed.video.index import index_video

log = logging.getLogger(__name__)


def train_own_teacher(
    make: TrainComponents, prepare: Callable[..., Parts], train: Callable[..., RunResult]
) -> RunResult | None:
    """Train a teacher, if the run of `make` is a student that has none. Return its result only if it ran out of time.

    Args:
        make: Builds the student.
        prepare: That function of train.py, which here finds the student's mistakes before any time is spent.
        train: That function of train.py.
    """
    config = make.config
    if not config.distillation or config.teacher or make.resumes:
        return None
    dataset = prepare(config, TrainComponents(config, make.device, trains=False)).dataset
    for video in chain(*make.unlabelled.find_sessions(dataset.project).values()):
        index_video(video)
    log.info("No teacher is given, so one is trained first.")
    own = as_begun(_teachers_config(config, dataset, make.settings.steps_for(len(dataset.splits.train))))
    teacher = TrainComponents(own, make.device, make.ranks)
    result = train(teacher.config, teacher)
    make.started = time.perf_counter()
    return result if result.metrics["stopped_by"] == TIME_LIMIT else None


def _teachers_config(student: TrainConfig, dataset: SplitDataset, most_steps: int) -> TrainConfig:
    assert student.distillation is not None
    values, own = student.model_dump(), dict(student.distillation.own_teacher)
    values |= {"run_dir": student.run_dir / OWN_TEACHER, "distillation": None, "logger": None, "init_from": None}
    values["unlabelled"] |= {"input": None, "sessions": None}
    values["dataset"]["rename"] = dataset.project.renamed or None  # The other names are those of init_from.
    if dataset.box_rule and not (dataset.project.box_dir or student.detection):  # The videos have no boxes.
        values["dataset"]["crop"], values["boxes"] = "none", asdict(BoxRule())
    for node in ("trainer", "loader", "optimizer", "dataset", "unlabelled"):  # Of these, only some keys change.
        own[node] = values[node] | own.get(node, {})
    if not own["trainer"]["max_steps"]:
        own["trainer"]["max_steps"] = min(
            most_steps, trainer_settings(own["trainer"]).steps_for(len(dataset.splits.train))
        )
    if student.detection:
        own["losses"] = values["losses"] | own["losses"]  # The student's include that of the detector.
    if student.detection and student.detection.animals == "several":
        own |= {"image_side": student.image_side, "augment": student.augment}
    return TrainConfig.model_validate(values | own)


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
    models = open_models(config.teacher or config.run_dir / OWN_TEACHER, key="teacher", validated=True)
    rename = config.dataset.rename if config.teacher else None  # A run's own teacher has the new names already.
    names = renamed_names(models.card.keypoint_names, rename or {}, "The teacher")
    _check_teacher(replace(models.card, keypoint_names=names), card, dataset)
    labelled, is_unseen = _model_labels(models, names, dataset, make, pipeline)
    if dataset.animals:
        labelled = _with_own_crops(labelled, dataset.animals.detection, card)
    elif dataset.boxes_from not in (None, "keypoints", "labels"):
        labelled = Cropper("boxes", box_dir=dataset.project.box_dir)(labelled)
    elif not dataset.box_rule:
        cuts = {video: dataset.project.cut_of(video) for video in set(labelled.image_paths)}
        labelled = replace(labelled, instances=[replace(i, cut=cuts[i.image.path]) for i in labelled.instances])
    labelled, unseen = (labelled.take(np.flatnonzero(rows)) for rows in (~is_unseen, is_unseen))
    real, share = dataset.splits.train, config.distillation.real_share
    repeats = max(1, round(share / (1 - share) * len(labelled) / len(real)))
    log.info("The student also trains on %s model-labelled poses.", f"{len(labelled):,}")
    splits = replace(dataset.splits, train=concatenate([*[real] * repeats, labelled]))
    rival = _rival(models, card, dataset.splits.val, unseen, config)
    card = replace(card, trained_on=sorted({*card.trained_on, *models.card.trained_on}))
    return replace(dataset, splits=splits, rival=rival), card


def _rival(models: Models, student: ModelCard, val: Labels, unseen: Labels, config: TrainConfig) -> Rival | None:
    """Return the teacher, or an ensemble's first member, if it can be compared with the `student` and replace it."""
    assert config.distillation is not None
    if config.distillation.max_error_rise is None:
        return None
    if (config.run_dir / STUDENT / CONFIG).exists():
        raise InputError(f"{config.run_dir / STUDENT} is another run, and this one needs that folder. Move it away.")
    teacher = models.members[0] if isinstance(models, EnsembleFiles) else models
    stages, card = staged(teacher.network()), teacher.card
    is_alike = (card.keypoint_names, card.needs_boxes) == (student.keypoint_names, student.needs_boxes)
    if len(val) and is_alike and not stages.margin and stages.num_views == 1:
        return Rival(teacher, unseen, config.distillation.max_error_rise)
    reason = "The teacher has other inputs or keypoints" if len(val) else "There are no validation frames"
    log.warning("%s, so the student is kept even if its error is greater.", reason)
    return None


def _with_own_crops(labels: Labels, detection: Detection, card: ModelCard) -> Labels:
    """Give the `labels`, which lie on videos, the crops that the student would cut from each of those."""
    parts = []
    for video, group in groupby(range(len(labels)), lambda row: labels.instances[row].image.path):
        part, size = labels.take(list(group)), image_size(ImageRef(video, 0))
        own = detection.for_frames(size, card.source_sizes) if detection.one_animal and not card.cuts else detection
        parts.append(with_crops(part, own, {each.image: size for each in part.instances}))
    return concatenate(parts)


def _check_teacher(teacher: ModelCard, student: ModelCard, dataset: SplitDataset) -> None:
    if lacking := [name for name in student.keypoint_names if name not in teacher.keypoint_names]:
        raise InputError(f"The teacher does not know the keypoints {some_of(lacking)}. Train it on the same labels.")
    if teacher.finds_several != student.finds_several:
        raise InputError("The teacher and the student must both find several animals, or neither.")
    warn_if_seen(teacher, "The teacher", dataset.splits)


def _model_labels(
    models: Models, names: list[str], dataset: SplitDataset, make: TrainComponents, pipeline: Pipeline
) -> ModelLabels:
    """Read the run's model labels, and make them first unless it has those that this config asks for.

    `names` are what the student calls the keypoints of the `models`.
    """
    assert make.config.distillation is not None
    project, splits, path = dataset.project, dataset.splits, make.config.run_dir / FILE_NAME
    labeller = Component("distillation.labeller", make.config.distillation.labeller)()
    sessions = make.unlabelled.find_sessions(project)
    if make.config.dataset.split == "session":
        held_out = HeldOut(splits.held_out, project.views)
        sessions = {name: videos for name, videos in sessions.items() if not held_out.frames_of(videos[0])}
        if not sessions:
            raise InputError("dataset.split=session holds out every video. Name others with unlabelled.input.")
    elif splits.kind == "session":
        validated = HeldOut(splits.val.instances, project.views)
        sessions = {name: each for name, each in sessions.items() if not validated.has_session_of(each[0])} or sessions
    videos = list(chain(*sessions.values()))
    sources = [describe_file(video)["sampled_xxh3"] for video in videos]
    contents = {name: digest for name, digest in splits.contents().items() if not name.startswith("test ")}
    if names != models.card.keypoint_names:
        contents["teacher's keypoints"] = repr(names)
    tested = list(map(HeldOut(splits.test.instances, project.views).frames_of, videos))
    key = xxhash.xxh3_128_hexdigest(
        repr((models.digest, labeller, sources, contents, tested, dataset.box_rule)).encode()
    )
    if labels := load_model_labels(path, videos, key):
        return labels
    if make.resumes and path.exists():
        raise InputError(
            f"{path} is damaged, or was made with another teacher, other videos, other labels on them or other "
            "settings, so the run cannot be resumed. Go back to those, or choose another run_dir."
        )
    teacher = Teacher(models, labeller.passes, make.device, pipeline, project.box_dir)
    teacher.card = replace(teacher.card, keypoint_names=names)
    save_model_labels(path, labeller(teacher, sessions, splits, project.views, dataset.box_rule), videos, key)
    labels = load_model_labels(path, videos, key)  # The file's rounded points are what a resumed run will get.
    assert labels is not None
    return labels
