"""`posefeed track`."""

import logging

from posefeed.builders.postprocessing import build_tracking
from posefeed.builders.schema import TrackConfig
from posefeed.cli.sweeps import output_folder
from posefeed.errors import Problems
from posefeed.jobs.inputs import distinct_names, prediction_files

log = logging.getLogger(__name__)


def track(config: TrackConfig) -> None:
    """Give identities to the poses in each file that `config` names. One bad file does not stop the others."""
    folder, problems = output_folder(config), Problems()
    files = prediction_files(config.input, problems, keep="raw")
    tracking = build_tracking(config, names := distinct_names(files), video=config.video)
    for file, name in zip(files, names, strict=True):
        with problems.caught():
            for table, is_new in tracking.of_file(file, name, folder):
                log.info("%-8s %s", "done" if is_new else "skipped", table)
    problems.report_and_raise(limit=None)
