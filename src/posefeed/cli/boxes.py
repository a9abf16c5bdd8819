"""`posefeed boxes`."""

import logging
from collections import Counter
from pathlib import Path

import numpy as np

from posefeed.builders.schema import BoxesConfig
from posefeed.cli.sweeps import job_dir
from posefeed.errors import InputError, some_of
from posefeed.formats.boxes import BOX_SUFFIX, write_boxes
from posefeed.formats.predictions import read_predictions
from posefeed.formats.problems import Problems
from posefeed.geometry.boxes import BoxRule
from posefeed.jobs.boxes import BoxMaker
from posefeed.jobs.prediction_files import prediction_files

log = logging.getLogger(__name__)


def boxes(config: BoxesConfig) -> None:
    make = BoxMaker(BoxRule(**config.boxes.rule()), config.boxes.smoothing, config.boxes.min_confidence)
    tables, folder, problems = prediction_files(config.input), job_dir(config.output_dir), Problems()
    if alike := [stem for stem, uses in Counter(table.stem for table in tables).items() if uses > 1]:
        raise InputError(f"More than one input is called {some_of(alike)}. Make their boxes in separate folders.")
    for table in tables:
        with problems.caught():
            found, path = _boxes_of(table, make, config.keypoints), folder / f"{table.stem}{BOX_SUFFIX}"
            write_boxes(path, found)
            log.info("%d boxes, usually %.0fx%.0f: %s", len(found), *np.median(found[:, [3, 2]], axis=0), path)
    problems.report_and_raise(limit=None)


def _boxes_of(table: Path, make: BoxMaker, keypoints: list[str] | None) -> np.ndarray:
    predictions = read_predictions(table)
    names = predictions.keypoint_names
    if unknown := set(keypoints or ()) - set(names):
        raise InputError(f"{table} has no keypoint {some_of(sorted(unknown))}. It has {some_of(names, 40)}.")
    if not np.array_equal(predictions.frames, np.arange(len(predictions.frames))):
        raise InputError(f"{table} does not have a row for every frame from 0 on, as a box file must.")
    columns = [names.index(name) for name in keypoints or names]
    return make(predictions.keypoints[:, columns], predictions.confidence[:, columns], table)
