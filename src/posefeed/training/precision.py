"""Measuring which of a CPU's faster precisions leave a trained model's error as it is."""

import logging
from dataclasses import replace

import numpy as np

from posefeed.core.devices import cpu_has_bfloat16
from posefeed.errors import UnavailableError
from posefeed.evaluation.comparison import Comparison
from posefeed.formats.labels import Labels
from posefeed.inference.predictor import Predictor
from posefeed.models.card import ModelCard
from posefeed.pipelines.graphs import Pipeline
from posefeed.runs.model_file import ModelFile
from posefeed.runtimes.loading import AnyRuntime, preferred_by

log = logging.getLogger(__name__)

_HARMLESS_RISE = 0.03  # Of the mean error.
_HARMLESS_DOUBT = 0.05  # The mean change of a confidence.
_FAR = 5  # Times the median error. No point counts for more, so that one jump between two peaks decides nothing.


def with_fastest_precision(file: ModelFile, labels: Labels, pipeline: Pipeline) -> ModelCard:
    """Return the card of the model in `file`, preferring the fastest precision that is harmless on these `labels`.

    The whole model runs on the CPU, with its detector if it has one. A model that is sure of few of its points
    keeps float32, because any rounding picks other peaks in its flat heatmaps.
    """

    def compare(card: ModelCard, runtime: AnyRuntime) -> Comparison:
        raw = replace(file, card=replace(card, confidence=None))
        predictor = Predictor.load(raw, device="cpu", runtime=runtime, pipeline=pipeline)
        return Comparison.by_points(labels, *predictor.poses_in(labels))

    plain = replace(file.card, prefers_int8=False, prefers_bfloat16=False)
    exact = compare(plain, "torch")
    if (exact.predicted[np.isfinite(exact.errors), 2] > 0.5).sum() <= np.isfinite(labels.keypoints[..., 0]).sum() / 4:
        return plain
    fastest_first = [(True, True), (False, True), (True, False)] if cpu_has_bfloat16() else [(True, False)]
    for int8, bfloat16 in fastest_first:
        card = replace(plain, prefers_int8=int8, prefers_bfloat16=bfloat16)
        runtime = preferred_by(card)
        try:
            rise, doubt = harm(compare(card, runtime), exact)
        except UnavailableError as error:
            log.info("The model will not run in %s. %s", runtime.precision, error)
            continue
        is_harmless = rise <= _HARMLESS_RISE and doubt <= _HARMLESS_DOUBT
        log.info(
            "In %s, the error on its own frames changes by %+.1f%% and confidence by %.3f, so a CPU will %suse it.",
            *(runtime.precision, 100 * rise, doubt, "" if is_harmless else "not "),
        )
        if is_harmless:
            return card
    return plain


def harm(rounded: Comparison, exact: Comparison) -> tuple[float, float]:
    """Return the share by which the `rounded` poses' error exceeds the `exact` ones', and how far confidence moves."""
    far, is_found = _FAR * np.nanmedian(exact.errors), np.isfinite(exact.errors)
    after, before = (np.fmin(each.errors[is_found], far).mean() for each in (rounded, exact))
    return float(after / before - 1), float(np.nanmean(abs(rounded.predicted - exact.predicted)[..., 2]))
