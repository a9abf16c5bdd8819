"""The logger that writes `metrics.csv`."""

import logging
from pathlib import Path

from lightning.pytorch.loggers import CSVLogger

log = logging.getLogger(__name__)


class PatientCSVLogger(CSVLogger):
    """Lightning's logger, but training goes on while Excel shows the file, which on Windows lets nobody write it."""

    _is_waiting = False

    def save(self) -> None:
        """Write the new rows, or keep them for the next time."""
        path = Path(self.log_dir, "metrics.csv")
        try:
            if path.exists():
                path.open("ab").close()
        except PermissionError:
            if not self._is_waiting:
                log.warning("%s cannot be written. Close it before training ends, and it gets the rows it lacks.", path)
            self._is_waiting = True
        else:
            self._is_waiting = False
            super().save()
