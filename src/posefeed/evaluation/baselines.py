"""Measuring, at the end of training, what is usual for a model."""

from typing import Any

import numpy as np

from posefeed.evaluation.comparison import Comparison
from posefeed.formats.baseline import Baseline, glimpse
from posefeed.formats.images import read_images
from posefeed.formats.labels import Labels
from posefeed.geometry.proportions import Proportions
from posefeed.tracks import evenly_sampled

_GLIMPSES = 24


def usual_for(labels: Labels, validation: Comparison | None) -> dict[str, Any]:
    """Return the `baseline` and the `glimpses` for the card of a model that has learnt these `labels`."""
    poses = labels.keypoints[np.isfinite(labels.keypoints).any(axis=(1, 2))]
    error = confidence = None
    if validation and (is_measured := np.isfinite(validation.errors)).any():
        error, confidence = (
            float(each[is_measured].mean()) for each in (validation.errors, validation.predicted[..., 2])
        )
    hidden = np.isnan(poses[..., 0]).mean(axis=0).round(3).tolist()
    images = evenly_sampled(dict.fromkeys(each.image for each in labels.instances), _GLIMPSES)
    return {
        "baseline": Baseline(Proportions.fit(poses, outliers=0.02), hidden, error, confidence),
        "glimpses": list(map(glimpse, read_images(images))),
    }
