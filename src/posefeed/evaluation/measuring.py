"""Measuring a model or prediction files against labels, and writing the report."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from posefeed import __version__
from posefeed.core.files import write_json
from posefeed.core.ownership import OutputFolder
from posefeed.data.blanks import Meaning, with_blanks
from posefeed.data.project import Project
from posefeed.errors import InputError, PosefeedError, some_of
from posefeed.evaluation.comparison import Comparison
from posefeed.evaluation.identities import are_true_tracks, identity_scores, videos_of
from posefeed.evaluation.model_labels import labels_for
from posefeed.evaluation.prediction_files import compare_files
from posefeed.evaluation.scores import Scorer, reliability_curve
from posefeed.formats.labels.model import Labels, concatenate
from posefeed.formats.records import Record
from posefeed.inference.predictor import Predictor
from posefeed.models.card import ModelCard
from posefeed.runs.ensembles import open_models
from posefeed.viz.plots import plot_reliability

FORMAT_VERSION = 1


class Measured(NamedTuple):
    """Predictions beside their labels.

    Attributes:
        comparison: The two, paired.
        card: That of the model which made the predictions, if it is known.
        provenance: The report's entries that name the model or the prediction files.
    """

    comparison: Comparison
    card: ModelCard | None
    provenance: dict[str, Any]


def write_report(
    measured: Measured,
    labels: list[str],
    scorer: Scorer,
    folder: OutputFolder | None,
    identities: bool | Literal["auto"],
) -> dict[str, Any]:
    """Return the figures of `scorer`. With a `folder`, write them there too, and draw the reliability curve.

    `labels` are the names of the label files. With `identities`, the labels are true tracks, and swaps are counted too.
    """
    comparison, card, provenance = measured
    if not np.isfinite(comparison.labels.keypoints).any():
        raise InputError(f"{some_of(labels)} has no labelled point that could be measured.")
    if identities is True and not comparison.individuals:
        raise InputError("identities=true needs predictions=FILE with tracks, as predict.py and posefeed track write.")
    metrics = {
        "format_version": FORMAT_VERSION,
        "posefeed": __version__,
        **provenance,
        "labels": labels,
        "unit": "the calibration's" if comparison.labels.keypoints.shape[-1] == 3 else "pixels",
        "settings": asdict(scorer),
        "frames_trained_on": card.count_trained_on(comparison.labels) if card and card.trained_on else None,
        **scorer(comparison),
        **comparison.animal_counts(),
    }
    if comparison.individuals and (are_true_tracks(comparison.labels) if identities == "auto" else identities):
        metrics |= identity_scores(videos_of(comparison))
    if folder:
        curve = reliability_curve(comparison, scorer.tolerances(comparison)[:, None])
        with folder.lock("metrics.json"), folder.staged("metrics.json") as staging:
            write_json(staging / "metrics.json", metrics)
            plot_reliability(staging / "reliability.png", {"predictions": curve}, "PCK's distance")
    return metrics


def measure_model(
    predictor: Predictor, sources: Mapping[str, Project], blank: Meaning, box_dir: Path | None
) -> Measured:
    """Run a model on the labelled frames of some named `sources`. For a multiview model, each has all the views.

    `blank` is what an empty label means, and `box_dir` is as in `labels_for`.
    """
    parts = {name: labels_for(predictor, project, name, box_dir) for name, project in sources.items()}
    labels = _together(parts, blank)
    comparison = Comparison.of(labels, *predictor.poses_in(labels))
    return Measured(comparison, predictor.card, {"model": predictor.model_file.record})


def measure_files(predictions: list[Path], sources: Mapping[str, Labels], blank: Meaning) -> Measured:
    """Compare prediction files with the labels of some named `sources`. `blank` is what an empty label means."""
    labels = _together(sources, blank)
    if not len(labels):
        raise InputError(f"{some_of(sources)} has no labelled frame.")
    comparison = compare_files(predictions, labels)
    if card := _card_behind(predictions[0]):
        card.warn_if_trained_on(comparison.labels, some_of(sources))
    return Measured(comparison, card, {"predictions": [str(path.absolute()) for path in predictions]})


def _together(parts: Mapping[str, Labels], blank: Meaning) -> Labels:
    counts = Counter(image for part in parts.values() for image in {instance.image for instance in part.instances})
    if repeated := sorted(str(image) for image, count in counts.items() if count > 1):
        raise InputError(f"{some_of(repeated, 2)} would count twice, being in more than one of {some_of(parts)}.")
    return with_blanks(concatenate(list(parts.values())), blank)


def _card_behind(table: Path) -> ModelCard | None:
    """Return the card of the model that posefeed's record of `table` names, if that model is still there."""
    with suppress(AttributeError, LookupError, TypeError, OSError, PosefeedError):
        recorded = Record.of(table).model or {}
        file = open_models([Path(each["path"]) for each in recorded.get("members", [recorded])])
        return file.card if file.digest == recorded["xxh3"] else None
    return None
