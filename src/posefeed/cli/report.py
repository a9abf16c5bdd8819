"""`posefeed report`."""

import logging

from posefeed.builders.schema import ReportConfig
from posefeed.core.files import visible
from posefeed.errors import InputError
from posefeed.formats.calibration import read_calibration
from posefeed.jobs.inputs import prediction_files
from posefeed.report.page import FILE_NAME, write_page
from posefeed.report.predictions import PredictionsReport
from posefeed.report.runs import describe_run, describe_sweep, is_run

log = logging.getLogger(__name__)


def report(config: ReportConfig) -> None:
    """Write the page for the run, the sweep or the predictions that `config` names."""
    folder = config.input.parent if config.input.is_file() else config.input
    output = config.output or folder / (f"{config.input.stem}_{FILE_NAME}" if config.input.is_file() else FILE_NAME)
    if config.calibration:
        read_calibration(config.calibration)
    if output.suffix.lower() != ".html":
        raise InputError(f"output is {output}, but must be a file name that ends in .html.")
    jobs = [job for job in visible(config.input, "*/") if job.name.isdecimal()]
    if is_run(config.input):
        template, values = "run", describe_run(folder)
    elif any(map(is_run, jobs)):
        template, values = "sweep", describe_sweep(jobs)
    else:
        describe = PredictionsReport(config.min_confidence, config.max_jump, config.calibration)
        template, values = "predictions", describe(prediction_files([config.input]))
    write_page(output, template, values | {"folder": folder.resolve()}, overwrite=config.overwrite)
    log.info("Wrote %s. Open it in a browser.", output)
