"""`posefeed export`."""

import logging

from posefeed.builders.schema import ExportConfig
from posefeed.core.ownership import OutputFolder
from posefeed.errors import InputError
from posefeed.runs.model_file import find_model
from posefeed.runtimes.export import export_onnx

log = logging.getLogger(__name__)


def export(config: ExportConfig) -> None:
    """Write the model in `config` as ONNX."""
    file = find_model(config.checkpoint)
    output = config.output or file.with_suffix(".onnx")
    if output.suffix.lower() != ".onnx":
        raise InputError(f"output is {output}, but must be a file name that ends in .onnx.")
    with OutputFolder(output.parent, config.overwrite).writing(output.name) as staged:
        distance = export_onnx(file, staged)
    log.info("Wrote %s. In ONNX Runtime, it agrees with torch to %.1g px.", output, distance)
