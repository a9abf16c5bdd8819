"""`posefeed convert`."""

import logging
from pathlib import Path

from posefeed.builders.schema import ConvertConfig
from posefeed.cli.sweeps import job_dir
from posefeed.core.components import build
from posefeed.core.files import visible
from posefeed.core.ownership import OutputFolder
from posefeed.errors import InputError, Problems, check_choice
from posefeed.jobs.converting import Converter
from posefeed.jobs.inputs import distinct_names, prediction_files
from posefeed.writers import three_d
from posefeed.writers.protocols import Writer, Writer3D

log = logging.getLogger(__name__)


def convert(config: ConvertConfig) -> None:
    """Write each file that `config` names in each of its formats. One bad file does not stop the others."""
    writers, problems = [_writer(name, config) for name in config.to], Problems()
    files = [file for path in config.input for file in _files(path, problems)]
    if config.video and config.video.is_file() and len(files) > 1:
        raise InputError(f"video names one file, but input has {len(files)}. Give the folder of their videos.")
    save = Converter(OutputFolder(job_dir(config.output_dir), config.overwrite), config.video, config.frames_per_second)
    for file, stem in zip(files, distinct_names(files), strict=True):
        is_3d_in_folder = file.name.endswith(three_d.SUFFIX) and file not in config.input
        for writer in writers:
            with problems.caught():
                if is_3d_in_folder and not isinstance(writer, Writer3D):
                    log.info("%s is 3D, so it has no %s file.", file, writer.suffix)
                else:
                    log.info("Wrote %s", save(file, stem, writer))
    problems.report_and_raise(limit=None)


def _writer(name: str, config: ConvertConfig) -> Writer:
    check_choice("to", name, list(config.writers))
    return build(Writer, f"writers.{name}", config.writers[name] or {})


def _files(path: Path, problems: Problems) -> list[Path]:
    """A SLEAP file beside a table of its name may have been proofread, so it is not passed over in silence."""
    if not path.is_dir():
        return prediction_files([path], problems)
    solid = visible(path, f"*{three_d.SUFFIX}")
    files = prediction_files([path], Problems() if solid else problems, with_sleap=True)
    tables = {file.stem for file in files if file.suffix != ".slp"}
    twins = [file for file in files if file.suffix == ".slp" and file.stem in tables]
    problems.warnings += [
        f"{twin} is passed over for the table of its name. Give it as input to use it." for twin in twins
    ]
    return [file for file in files if file not in twins] + solid
