"""Running a trained model on label files, so that it sees their frames as it saw those of its training."""

import logging
from collections import Counter
from pathlib import Path

import numpy as np

from posefeed.core.timing import spent_on
from posefeed.data.context import ContextFinder
from posefeed.data.crops import Cropper
from posefeed.data.frames import LabelledFrames
from posefeed.data.loader import LabelledLoader, LoaderSettings
from posefeed.data.views import Rig, by_moment
from posefeed.errors import InputError, MissingFileError, some_of
from posefeed.evaluation.pixel_errors import Evaluation, evaluate, evaluate_animals
from posefeed.formats.calibration import calibrations_in
from posefeed.formats.labels import Labels, read_labels
from posefeed.formats.labels.folders import read_project_labels
from posefeed.formats.problems import Problems
from posefeed.geometry.boxes import BoxRule
from posefeed.inference.animals import AnimalPredictor
from posefeed.inference.predictor import Predictor
from posefeed.models.card import ModelCard
from posefeed.video.container import videos_in

log = logging.getLogger(__name__)


def evaluate_files(predictor: Predictor, files: list[Path], box_dir: Path | None = None) -> Evaluation:
    """Predict the frames in the label `files` with `predictor`. `box_dir` is as in `labels_for`."""
    card, views = predictor.card, predictor.stages.num_views
    if isinstance(predictor, AnimalPredictor):
        with spent_on("model"):
            return evaluate_animals(predictor, labels_for(predictor, files), Rig())
    loader = LabelledLoader(
        LabelledFrames(labels_for(predictor, files, box_dir), card.image_size, crop=card.box_rule is not None),
        LoaderSettings(batch_size=predictor.batch_size, shuffle=False),
        views=views,
        device=predictor.device,
        pipeline=predictor.pipeline,
    )
    with spent_on("model"):
        return evaluate(predictor, loader, Rig(card.views, calibrations_in(files[0].parent)) if views > 1 else Rig())


def labels_for(predictor: Predictor, files: list[Path], box_dir: Path | None = None) -> Labels:
    """Read the label `files` with the keypoints of `predictor`, and the boxes, views and context that it needs.

    A model of crops gets its boxes from the folder `box_dir` if that is given, and otherwise as it did in training.
    """
    card, root, problems = predictor.card, files[0].parent, Problems()
    together = predictor.stages.num_views > 1
    labels = read_project_labels(root, problems, files) if together else read_labels(files[0], problems=problems)
    problems.report_and_raise()
    if not np.isfinite(labels.with_keypoints(card.keypoint_names).keypoints).any():
        raise InputError(
            f"{files[0]} has no label for any of the model's keypoints: {some_of(card.keypoint_names, 20)}."
        )
    if others := set(labels.keypoint_names) ^ set(card.keypoint_names):
        log.warning("Only one of the model and %s has %s, which go unmeasured.", files[0], some_of(sorted(others)))
    labels = labels.with_keypoints(card.keypoint_names)
    card.warn_if_trained_on(labels, files[0])
    if card.detection:
        return labels
    if card.box_rule:
        labels = _cropper(card, card.box_rule, labels, root, box_dir)(labels)
    elif max(Counter(instance.image for instance in labels.instances).values()) > 1:
        raise InputError(
            f"{files[0]} has several animals in an image, and this model was not trained on crops. "
            "model=multi_animal finds several."
        )
    if together:
        if {instance.view for instance in labels.instances} != set(card.views):
            raise InputError(
                f"This model needs a label file for each of {', '.join(card.views)}, as in input=[a.csv,b.csv]."
            )
        labels = by_moment(labels, card.views)
    if predictor.stages.margin:
        videos = videos_in(root / "videos") if (root / "videos").is_dir() else []
        labels = ContextFinder("auto", videos, [labels])(labels, "labelled")
    return labels


def _cropper(card: ModelCard, rule: BoxRule, labels: Labels, root: Path, box_dir: Path | None) -> Cropper:
    has_boxes = all(instance.box for instance in labels.instances)
    if box_dir:
        return Cropper("boxes", rule, box_dir)
    if card.boxes_from is None and not has_boxes and (root / "bboxes").is_dir():  # Older cards do not say.
        log.warning("The boxes are made from the labels. If the model was trained on box files, give bbox=FOLDER.")
    if card.boxes_from in (None, "labels", "keypoints"):
        return Cropper("boxes" if has_boxes and card.boxes_from != "keypoints" else "keypoints", rule)
    for folder in (root / Path(str(card.boxes_from)).name, Path(str(card.boxes_from))):
        if folder.is_dir():
            return Cropper("boxes", rule, folder)
    raise MissingFileError(
        f"The model was trained on the box files in {card.boxes_from}, which is gone. Give bbox=FOLDER."
    )
