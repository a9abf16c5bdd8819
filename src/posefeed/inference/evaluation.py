"""Measuring a model against labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from posefeed.data.loader import LabelledLoader
from posefeed.formats.labels import Labels
from posefeed.inference.predictor import Poses, Predictor


@dataclass(frozen=True)
class Evaluation:
    labels: Labels
    poses: Poses

    @property
    def errors(self) -> np.ndarray:
        """(N, K) distances in source pixels; NaN where there is no label."""
        return np.linalg.norm(self.poses.keypoints - self.labels.keypoints, axis=-1)

    def metrics(self) -> dict[str, Any]:
        """Over every labelled point, whatever its confidence."""
        errors, labelled = self.errors, np.isfinite(self.labels.keypoints[..., 0])

        def statistics(values: np.ndarray) -> dict[str, Any]:
            mean, median = (float(np.mean(values)), float(np.median(values))) if len(values) else (None, None)
            return {"pixel_error_mean": mean, "pixel_error_median": median, "points": len(values)}

        by_name = {name: statistics(errors[labelled[:, k], k]) for k, name in enumerate(self.labels.keypoint_names)}
        return {**statistics(errors[labelled]), "instances": len(self.labels), "keypoints": by_name}


def evaluate(predictor: Predictor, loader: LabelledLoader) -> Evaluation:
    """`loader` neither shuffles nor augments."""
    poses = Poses.concatenate(predictor.predict_batch(batch["frames"], batch["bbox"]) for batch in loader)
    return Evaluation(loader.frames.labels, poses)
