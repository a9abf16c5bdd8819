"""`posefeed boxes`."""

import logging
from collections import Counter

from posefeed.builders.schema import (
    BoxesConfig,
)
from posefeed.cli.sweeps import output_folder
from posefeed.errors import InputError, Problems, some_of
from posefeed.formats.boxes import BOX_SUFFIX, write_box_blocks
from posefeed.geometry.boxes import BoxRule
from posefeed.jobs.boxes import BoxMaker, points_of_every_frame
from posefeed.jobs.inputs import prediction_files

log = logging.getLogger(__name__)


def boxes(config: BoxesConfig) -> None:
    """Write a box file for each table of predictions that `config` names. One bad input does not stop the others."""
    maker = BoxMaker(BoxRule(**config.boxes.rule()), config.boxes.smoothing, config.boxes.min_confidence)
    folder, problems = output_folder(config), Problems()
    tables = prediction_files(config.input, problems)
    if alike := [stem for stem, uses in Counter(table.stem for table in tables).items() if uses > 1]:
        raise InputError(f"More than one input is called {some_of(alike)}. Make their boxes in separate folders.")
    for table in tables:
        name, found = table.stem + BOX_SUFFIX, maker.stream(points_of_every_frame(table, config.keypoints), table)
        with problems.caught():
            with folder.lock(name), folder.keeping_earlier([table]).staged(name) as staging:
                count, (height, width) = write_box_blocks(staging / name, found)
            log.info("%d boxes, on average %.0fx%.0f: %s", count, width, height, folder.path / name)
    problems.report_and_raise(limit=None)
