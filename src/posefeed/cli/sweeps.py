"""What a command does differently as a job of `--multirun`."""

import logging
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode

log = logging.getLogger(__name__)


def job_dir(folder: Path) -> Path:
    """The command's output folder; in a sweep, this job's numbered folder inside it."""
    if not HydraConfig.initialized() or HydraConfig.get().mode != RunMode.MULTIRUN:
        return folder
    hydra = HydraConfig.get()
    log.info("Job %d: %s", hydra.job.num, " ".join(hydra.overrides.task))
    return Path(hydra.runtime.output_dir)
