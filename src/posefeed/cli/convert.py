"""`posefeed convert`."""

import logging

from posefeed.builders.schema import ConvertConfig
from posefeed.cli.sweeps import output_folder
from posefeed.core.components import build
from posefeed.errors import InputError, Problems, check_choice
from posefeed.formats.track_kinds import kind_of
from posefeed.formats.tracks import READERS_3D, SUFFIXES
from posefeed.jobs.converting import Converter, recording_names
from posefeed.jobs.inputs import distinct_names, prediction_files
from posefeed.writers.nwb import check_one_recording
from posefeed.writers.protocols import Writer, takes_3d

log = logging.getLogger(__name__)


def convert(config: ConvertConfig) -> None:
    """Write each file that `config` names in each of its formats. One bad file does not stop the others."""
    writers, problems = [_writer(name, config) for name in config.to], Problems()
    files = prediction_files(config.input, problems, keep="both", or_3d=True)
    if config.video and config.video.is_file() and len(files) > 1:
        raise InputError(f"video names one file, but input has {len(files)}. Give the folder of their videos.")
    check_one_recording(writers, recording_names(files))
    save = Converter(config.video, config.frames_per_second)
    for file, name in zip(files, distinct_names(files), strict=True):
        is_3d_in_folder = file not in config.input and kind_of(file) in READERS_3D
        with problems.caught():
            folder = output_folder(config).keeping_earlier([file])
            stem = folder.name_for(name, [*SUFFIXES, *(writer.suffix for writer in writers)])
            for writer in writers:
                with problems.caught():
                    if is_3d_in_folder and not takes_3d(writer):
                        log.info("%s is 3D, so it has no %s file.", file, writer.suffix)
                    else:
                        log.info("Wrote %s", save(file, folder, stem, writer))
    problems.report_and_raise(limit=None)


def _writer(name: str, config: ConvertConfig) -> Writer:
    check_choice("to", name, list(config.writers))
    return build(Writer, f"writers.{name}", config.writers[name] or {})
