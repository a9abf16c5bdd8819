"""Calibrating a saved model's confidence on the validation frames, and drawing how reliable it then is."""

import logging
import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from posefeed.data.loader import LabelledLoader
from posefeed.data.views import Rig
from posefeed.evaluation.comparison import Comparison
from posefeed.evaluation.pixel_errors import Evaluation, evaluate
from posefeed.evaluation.reliability import reliability_curve
from posefeed.inference.predictor import Predictor
from posefeed.models.confidence import ConfidenceCurve
from posefeed.pipelines.graphs import Pipeline
from posefeed.runs.model_file import ModelFile, save_model
from posefeed.viz.plots import plot_reliability

log = logging.getLogger(__name__)

_LEAST_TOLERANCE = 2  # In the model's pixels.


def calibrate_confidence(path: Path, loader: LabelledLoader, pipeline: Pipeline) -> Evaluation:
    """Fit a confidence curve, store it in the model file, and return the predictions as they were without it.

    Args:
        path: The model file. A curve that it already has is replaced.
        loader: The validation frames, neither shuffled nor augmented.
        pipeline: What the model was trained through.
    """
    file = ModelFile.open(path)
    model, card = file.network(), replace(file.card, confidence=None)
    before = evaluate(Predictor(model, card, device=loader.device, pipeline=pipeline), loader, Rig())
    areas = torch.cat([batch["bbox"][:, 2:].prod(dim=1) for batch in loader]).numpy(force=True)
    pixel = math.sqrt(np.median(areas) / math.prod(card.image_size))
    curve = ConfidenceCurve.fit(before.poses.confidence, before.errors, before.labels.hidden, _LEAST_TOLERANCE * pixel)
    if curve:
        log.info("Confidence is now the chance that a point is in sight, and within %.1f px.", curve.tolerance)
    else:
        log.warning("The validation frames have too few labelled points to calibrate the confidence.")
    save_model(path, model, replace(card, confidence=curve))
    return before


def draw_reliability(path: Path, evaluations: Mapping[str, Evaluation], curve: ConfidenceCurve) -> None:
    """Draw the reliability of some named `evaluations`, at the tolerance of `curve`, to the picture `path`."""
    curves = {
        name: reliability_curve(Comparison.row_by_row(each.labels, each.poses.table()), curve.tolerance)
        for name, each in evaluations.items()
    }
    plot_reliability(path, curves, f"{curve.tolerance:.1f} px")
