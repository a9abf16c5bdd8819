"""Logging to Weights & Biases: one run for each run folder, and never a prompt."""

import logging
import netrc
import os
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlparse

from lightning.pytorch import loggers

from posefeed.core.extras import import_extra
from posefeed.core.files import expand_home, read_record, write_json
from posefeed.core.shell import command_line

log = logging.getLogger(__name__)

FORMAT_VERSION = 1


class WandbLogger(loggers.WandbLogger):
    """Lightning's W&B logger as a `RunLogger`, so that each job of a sweep has a run of its own.

    Args:
        save_dir: The run folder.
        sweep: The folder of the sweep that the run is a job of, if it is one.
        project: The W&B project.
        entity: The W&B user or team. None is the login's default.
        group: None is the name of the sweep's folder.
        name: None is the name of the run folder.
        tags: The run's tags.
        mode: `"auto"` is online if there is a login and the server answers, and otherwise offline.
    """

    def __init__(
        self,
        save_dir: Path,
        sweep: Path | None = None,
        *,
        project: str = "posefeed",
        entity: str | None = None,
        group: str | None = None,
        name: str | None = None,
        tags: tuple[str, ...] = (),
        mode: Literal["auto", "offline"] = "auto",
    ) -> None:
        self._wandb, self._folder, self._mode = import_extra("wandb", "wandb", "logger=wandb"), save_dir, mode
        own, parent = save_dir.resolve().name, sweep and sweep.resolve().name
        super().__init__(name or (f"{parent}/{own}" if parent else own), save_dir, project=project)
        self._options = {"project": project, "entity": entity, "group": group or parent, "tags": tags}
        self._record, self._has_failed = save_dir / "wandb.json", False

    @property
    def name(self) -> str | None:
        """The run's name."""
        return self._name

    def open(self, config: dict[str, Any]) -> None:
        """Begin the run with this `config`, or continue the one that the folder already has."""
        run_id = read_record(self._record).get("id") or _new_id()
        write_json(self._record, {"format_version": FORMAT_VERSION, "id": run_id})
        settings = self._wandb.setup().settings
        if settings.mode == "disabled":
            self._start(run_id, "disabled")
        elif obstacle := self._go_online(run_id, settings):
            self._start(_new_id() if self._has_failed else run_id, "offline")  # The client keeps a failed start's id.
            log.info(
                "W&B is offline: %s. To upload later: wandb sync %s/wandb/offline-run-*",
                obstacle,
                command_line(self._folder),
            )
        self.experiment.config.update(config, allow_val_change=True)
        self.experiment.define_metric(
            "*", step_metric="step"
        )  # A killed run repeats steps, which W&B's own axis refuses.

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Log the `metrics` against `step`."""
        self.experiment.log({**metrics, "step": step})

    def log_results(self, metrics: dict[str, Any], pictures: list[Path]) -> None:
        """Put the best model's `metrics` in the run's summary, and log the `pictures`."""
        self.experiment.log({picture.stem: self._wandb.Image(str(picture)) for picture in pictures})
        self.experiment.summary.update({"best_step": metrics["best_step"], "train_seconds": metrics["train_seconds"]})
        for split in ("val", "test"):
            for key in ("pixel_error_mean", "pixel_error_median") if metrics[split] else ():
                self.experiment.summary[f"best/{split}/{key}"] = metrics[split][key]

    def close(self, *, failed: bool) -> None:
        """Finish the run, and mark it if it has `failed`."""
        if self._experiment:
            self.experiment.finish(exit_code=int(failed))

    def _go_online(self, run_id: str, settings: Any) -> str | None:
        """Start the run online, or say why not."""
        if self._mode == "offline" or settings.mode in ("offline", "dryrun"):
            return "that was asked for"
        if not (settings.api_key or settings.identity_token_file or _in_netrc(settings.base_url)):
            return "there is no login (`wandb login` makes one)"
        try:
            self._start(run_id, "online", resume="allow")
        except Exception as error:  # The client's errors have no base in common.
            self._has_failed = True
            return f"{settings.base_url} cannot be used ({str(error).strip().partition(chr(10))[0]})"
        log.info("W&B: %s", self.experiment.url)
        return None

    def _start(self, run_id: str, mode: str, **more: str) -> None:
        self._experiment = self._wandb.init(
            id=run_id,
            name=self._name,
            dir=self._folder,
            mode=mode,
            reinit="create_new",
            settings=self._wandb.Settings(silent=True, console="off", init_timeout=30),
            **self._options,
            **more,
        )


def _new_id() -> str:
    return uuid.uuid4().hex[:12]


def _in_netrc(url: str) -> bool:
    """Look where `wandb login` writes, which on Windows is `_netrc`."""
    names = [os.environ["NETRC"]] if os.environ.get("NETRC") else ["~/.netrc", "~/_netrc"]
    for file in (expand_home(Path(name)) for name in names):
        with suppress(OSError, netrc.NetrcParseError):
            return urlparse(url).netloc in netrc.netrc(file).hosts
    return False
