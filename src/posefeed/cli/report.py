"""`posefeed report`."""

import logging
from pathlib import Path
from typing import Any

from posefeed.builders.schema import ReportConfig
from posefeed.core.files import visible
from posefeed.core.ownership import OutputFolder
from posefeed.errors import InputError
from posefeed.formats.calibration import read_calibration
from posefeed.formats.recordings import VideoFinder
from posefeed.formats.sessions import video_name
from posefeed.jobs.inputs import prediction_files
from posefeed.report.page import FILE_NAME, write_page
from posefeed.report.predictions import NOT_CHECKED, PredictionsReport, quality_table
from posefeed.report.runs import describe_run, is_run
from posefeed.report.sweeps import describe_sweep

log = logging.getLogger(__name__)

_TABLE = "quality.csv"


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
        template, values = "predictions", _judge_videos(config, output)
    write_page(output, template, values | {"folder": folder.resolve()}, overwrite=config.overwrite)
    log.info("Wrote %s. Open it in a browser.", output)


def _judge_videos(config: ReportConfig, page: Path) -> dict[str, Any]:
    """Write the table of verdicts beside the `page`, and return the page's values."""
    tables = prediction_files([config.input], or_3d=True)
    if config.video and config.video.is_file() and len({video_name(table) for table in tables}) > 1:
        raise InputError(f"video names one file, but input has {len(tables)}. Give the folder of their videos.")
    values = PredictionsReport(config.min_confidence, config.max_jump, config.calibration, VideoFinder(config.video))(
        tables
    )
    name = f"{config.input.stem}_{_TABLE}" if config.input.is_file() else _TABLE
    folder, table = OutputFolder(page.parent, config.overwrite), quality_table(values)
    folder.check_free([page.name], what="a report of posefeed's")
    with folder.writing(name) as staged:
        table.to_csv(staged, index=False, na_rep=NOT_CHECKED, errors="replace")
    counts = ", ".join(f"{count} {word}" for word, count in table["verdict"].value_counts().items())
    log.info("Wrote %s. Verdicts: %s.", folder.path / name, counts)
    return values
