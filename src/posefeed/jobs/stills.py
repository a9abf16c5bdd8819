"""Predicting image files, and labelled frames with the errors against their labels."""

import logging
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from posefeed import __version__
from posefeed.core.console import ProgressBar
from posefeed.core.files import read_record, write_json
from posefeed.core.timing import spent_on
from posefeed.data.context import ContextFinder
from posefeed.data.crops import Cropper
from posefeed.data.frames import LabelledFrames
from posefeed.data.loader import LabelledLoader, LoaderSettings
from posefeed.data.views import Rig, by_moment
from posefeed.errors import InputError, some_of
from posefeed.evaluation.pixel_errors import evaluate
from posefeed.formats.calibration import calibrations_in
from posefeed.formats.images import ImageRef, read_image
from posefeed.formats.keypoint_csv import keypoint_csv
from posefeed.formats.labels import Labels, read_labels
from posefeed.formats.labels.folders import read_project_labels
from posefeed.formats.problems import Problems
from posefeed.inference.predictor import Predictor
from posefeed.jobs.resumable_csv import FORMAT_VERSION
from posefeed.jobs.session_prediction import PartialError, Stage
from posefeed.video.container import videos_in

log = logging.getLogger(__name__)


def table_for(source: Path, name: str, folder: Path) -> Path:
    """`<name>.csv`; with the source's folders before it, if an earlier command used that for another source."""
    parents = source.resolve().parent.parts[1:]
    for depth in range(len(parents) + 1):
        table = folder / f"{'_'.join([*parents[len(parents) - depth :], name])}.csv"
        if read_record(table.with_suffix(".json")).get("source") in (None, str(source.resolve())):
            return table
    raise InputError(f"{folder} already holds other results called {name}. Choose another output_dir.")


def predict_images(stage: Stage, images: list[Path], table: Path) -> str:
    """A row for each image. One that cannot be read gets a blank row, and the others are still predicted."""
    predictor, problems = stage.predictor, Problems()
    with keypoint_csv(table, predictor.keypoint_names) as write, ProgressBar(table.stem, len(images), "images") as bar:
        for start in range(0, len(images), predictor.batch_size):
            batch, read = images[start : start + predictor.batch_size], {}
            for row, path in enumerate(batch):
                with problems.caught(), spent_on("decoding"):
                    read[row] = read_image(ImageRef(path))
            values = np.full((len(batch), len(predictor.keypoint_names), 3), np.nan)
            if read:
                with spent_on("model"):
                    values[list(read)] = predictor.predict(list(read.values())).table()
            with spent_on("writing"):
                write(map(str, batch), values)
            bar.advance(len(batch))
    _write_record(table, stage, images[0].parent, {"images": len(images), "unreadable": problems.errors})
    if problems.errors:
        raise PartialError(f"{len(problems.errors)} of the rows in {table} are blank. {' '.join(problems.errors[:5])}")
    return f"{len(images):,} images: {table}"


def predict_labels(stage: Stage, files: list[Path], table: Path) -> str:
    """As a test split is measured in training. A multiview model takes one file for each view; any other, one file."""
    from posefeed.viz.plots import plot_predictions  # matplotlib takes a while to import, and videos do without it.

    predictor, root = stage.predictor, files[0].parent
    labels, views = _as_in_training(predictor, files), predictor.stages.num_views
    frames = LabelledFrames(labels, predictor.card.image_size, crop=predictor.card.box_rule is not None)
    settings = LoaderSettings(batch_size=predictor.batch_size, shuffle=False)
    rig = Rig(predictor.card.views, calibrations_in(root)) if views > 1 else Rig()
    with spent_on("model"):
        evaluation = evaluate(predictor, LabelledLoader(frames, settings, views=views, device=predictor.device), rig)
    with spent_on("writing"):
        evaluation.write_csv(table)
        with keypoint_csv(
            table.with_name(f"{table.stem}_errors.csv"), labels.keypoint_names, coords=["pixel_error"]
        ) as write:
            write((str(instance.image) for instance in labels.instances), evaluation.errors[..., None])
        plot_predictions(table.with_suffix(".png"), "Labelled frames", labels, evaluation.poses.keypoints)
    metrics = evaluation.metrics()
    _write_record(table, stage, files[0], {"labels": [str(file.absolute()) for file in files], **metrics})
    return f"error mean {metrics['pixel_error_mean']:.2f} px, median {metrics['pixel_error_median']:.2f} px: {table}"


def _as_in_training(predictor: Predictor, files: list[Path]) -> Labels:
    """The labels with the model's keypoints, and with the boxes, views and context that it needs."""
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
    if card.box_rule:
        labels = Cropper("boxes" if all(i.box for i in labels.instances) else "keypoints", card.box_rule)(labels)
    elif max(Counter(instance.image for instance in labels.instances).values()) > 1:
        raise InputError(f"{files[0]} has several animals in an image, and this model was not trained on crops.")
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


def _write_record(table: Path, stage: Stage, source: Path, facts: dict[str, Any]) -> None:
    paths = {"device": str(stage.predictor.device), "runtime": asdict(stage.predictor.runtime)}
    record = {"format_version": FORMAT_VERSION, "posefeed": __version__, "model": stage.record, "paths": paths}
    write_json(table.with_suffix(".json"), record | {"source": str(source.resolve())} | facts)
