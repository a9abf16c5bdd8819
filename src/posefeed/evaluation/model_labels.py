"""Preparing labels for a trained model, so that it sees their frames as it saw those of its training."""

import logging
from collections import Counter
from pathlib import Path

import numpy as np

from posefeed.data.context import ContextFinder
from posefeed.data.crops import Cropper
from posefeed.data.project import Project
from posefeed.data.views import by_moment
from posefeed.errors import InputError, MissingFileError, Problems, some_of
from posefeed.formats.calibration import calibrations_in
from posefeed.formats.labels import Labels, read_labels
from posefeed.formats.labels.folders import read_project_labels
from posefeed.formats.sessions import recordings_in
from posefeed.geometry.boxes import BoxRule
from posefeed.inference.predictor import Predictor
from posefeed.models.card import ModelCard

log = logging.getLogger(__name__)

_RENAME = "To evaluate a keypoint that the labels call otherwise, add 'rename={THEIR_NAME:MODELS_NAME}'."


def files_together(predictor: Predictor, files: list[Path]) -> list[list[Path]]:
    """Group label `files` as `predictor` sees them: together for a multiview model, and otherwise each apart."""
    return [files] if files and predictor.stages.num_views > 1 else [[file] for file in files]


def project_of(files: list[Path]) -> Project:
    """Return the labels in one file, or in one of the `files` for each view, with what lies beside them."""
    root, problems = files[0].parent, Problems()
    labels = read_project_labels(root, problems, files) if len(files) > 1 else read_labels(files[0], problems=problems)
    problems.report_and_raise()
    videos = recordings_in(root / "videos") if (root / "videos").is_dir() else []
    return Project(labels, videos=videos, calibrations=calibrations_in(root), root=root)


def labels_for(predictor: Predictor, project: Project, source: object, box_dir: Path | None = None) -> Labels:
    """Return a project's labels with the keypoints of `predictor`, and the boxes, views and context that it needs.

    Messages call the labels `source`. A model of crops takes its boxes from the box files in `box_dir`, or without that
    as it did in training.
    """
    card, labels, root = predictor.card, project.labels, project.root or Path()
    if not np.isfinite(labels.with_keypoints(card.keypoint_names).keypoints).any():
        raise InputError(
            f"{source} has no label for any of the model's keypoints: {some_of(card.keypoint_names, 20)}. {_RENAME}"
        )
    if others := set(labels.keypoint_names) ^ set(card.keypoint_names):
        log.warning(
            "Only one of the model and %s has %s, which go unmeasured. %s", source, some_of(sorted(others)), _RENAME
        )
    labels = labels.with_keypoints(card.keypoint_names)
    card.warn_if_trained_on(labels, source)
    if card.finds_several:
        return labels
    if card.box_rule and card.needs_boxes:
        labels = _cropper(card, card.box_rule, labels, root, box_dir)(labels)
    elif max(Counter(instance.image for instance in labels.instances).values()) > 1:
        raise InputError(
            f"{source} has several animals in an image, and this model gives one pose for a frame. "
            "model=multi_animal finds several."
        )
    if predictor.stages.num_views > 1:
        if {instance.view for instance in labels.instances} != set(card.views):
            raise InputError(
                f"This model needs a label file for each of {', '.join(card.views)}, as in input=[a.csv,b.csv]."
            )
        labels = by_moment(labels, card.views)
    if predictor.stages.margin:
        labels = ContextFinder("auto", project.videos, [labels])(labels, "labelled")
    return labels


def _cropper(card: ModelCard, rule: BoxRule, labels: Labels, root: Path, box_dir: Path | None) -> Cropper:
    has_boxes = all(instance.box for instance in labels.instances)
    if box_dir:
        return Cropper("boxes", rule, box_dir)
    if card.boxes_from is None and not has_boxes and (root / "bboxes").is_dir():  # The card does not say.
        log.warning("The boxes are made from the labels. If the model was trained on box files, give bbox=FOLDER.")
    if card.boxes_from in (None, "labels", "keypoints"):
        return Cropper("boxes" if has_boxes and card.boxes_from != "keypoints" else "keypoints", rule)
    for folder in (root / Path(str(card.boxes_from)).name, Path(str(card.boxes_from))):
        if folder.is_dir():
            return Cropper("boxes", rule, folder)
    raise MissingFileError(
        f"The model was trained on the box files in {card.boxes_from}, which is gone. Give bbox=FOLDER."
    )
