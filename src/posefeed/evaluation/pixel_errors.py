"""Measuring a model against labels."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from posefeed.data.loader import LabelledLoader
from posefeed.data.views import Rig
from posefeed.evaluation.comparison import Comparison
from posefeed.formats.images import read_image
from posefeed.formats.keypoint_csv import keypoint_csv
from posefeed.formats.labels import Labels
from posefeed.inference.animals import AnimalPredictor
from posefeed.inference.poses import Poses
from posefeed.inference.predictor import Predictor


@dataclass(frozen=True)
class Evaluation:
    """Predictions beside their labels.

    Attributes:
        labels: N labelled instances.
        poses: The (N, K, 2) predictions for them.
        rig: The views and calibrations, for the errors by view and the reprojection error.
        found: For a multi-animal model, all the poses that it found. `poses` is NaN for an animal that has none.
    """

    labels: Labels
    poses: Poses
    rig: Rig
    found: Comparison | None = None

    @property
    def errors(self) -> np.ndarray:
        """(N, K) distances in source pixels, NaN where there is no label."""
        return np.linalg.norm(self.poses.keypoints - self.labels.keypoints, axis=-1)

    def metrics(self) -> dict[str, Any]:
        """Return mean and median distances in source pixels, over every labelled point whatever its confidence."""
        labels, errors = self.labels, self.errors
        labelled = np.isfinite(errors if self.found else labels.keypoints[..., 0])
        by_name = {name: _statistics(errors[labelled[:, k], k]) for k, name in enumerate(labels.keypoint_names)}
        metrics = {**_statistics(errors[labelled]), "instances": len(labels), "keypoints": by_name}
        metrics |= self.found.animal_counts() if self.found else {}
        if self.rig.views:
            views = np.array([[instance.view] for instance in labels.instances])
            metrics["views"] = {view: _statistics(errors[labelled & (views == view)]) for view in self.rig.views}
        if self.rig.calibrations and not self.found:
            predicted = np.where(labelled[..., None], self.poses.keypoints, np.nan)
            of_labels = self.rig.agreement(labels, labels.keypoints)
            metrics["reprojection_error_median"] = self.rig.agreement(labels, predicted).median
            metrics["reprojection_error_median_of_labels"] = of_labels.median
            metrics["disagreeing_cameras"] = {str(path): camera for path, camera in of_labels.culprits.items()}
        return metrics

    def write_csv(self, path: Path) -> None:
        """Write the predictions to `path`, with a row for each labelled image."""
        with keypoint_csv(path, self.labels.keypoint_names) as write:
            write((str(instance.image) for instance in self.labels.instances), self.poses.table())


def evaluate(predictor: Predictor, loader: LabelledLoader, rig: Rig) -> Evaluation:
    """Run `predictor` over a `loader` that neither shuffles nor augments. `rig` holds the project's cameras."""
    if isinstance(predictor, AnimalPredictor):
        return evaluate_animals(predictor, loader.frames.labels, rig)
    return Evaluation(loader.frames.labels, Poses.concatenate(map(predictor.predict_labelled, loader)), rig)


def evaluate_animals(predictor: AnimalPredictor, labels: Labels, rig: Rig) -> Evaluation:
    """Run both stages of `predictor` on the whole images of the `labels`. `rig` holds the project's cameras."""
    unboxed = replace(labels, instances=[replace(each, box=None) for each in labels.instances])
    images, poses = [], []
    for image in dict.fromkeys(each.image for each in labels.instances):
        (found,) = predictor.predict([read_image(image)]).table()
        poses.append(found[np.isfinite(found).any(axis=(1, 2))].astype(float))
        images += [image] * len(poses[-1])
    paired = Comparison.nearest_first(unboxed, np.concatenate(poses), images)
    return Evaluation(labels, Poses(paired.predicted[..., :2], paired.predicted[..., 2]), rig, paired)


def _statistics(errors: np.ndarray) -> dict[str, Any]:
    mean, median = (float(np.mean(errors)), float(np.median(errors))) if len(errors) else (None, None)
    return {"pixel_error_mean": mean, "pixel_error_median": median, "points": len(errors)}
