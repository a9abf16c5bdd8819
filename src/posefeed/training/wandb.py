"""Logging to Weights & Biases: one run for each run folder, and never a prompt."""

import logging
import netrc
import os
import shlex
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlparse

from lightning.pytorch.loggers import Logger

from posefeed.core.extras import import_extra
from posefeed.core.files import read_record, write_json

log = logging.getLogger(__name__)

FORMAT_VERSION = 1


class WandbLogger(Logger):
    """A `RunLogger`. `sweep` is the folder of the sweep that the run is a job of, if it is one."""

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
        super().__init__()
        self._wandb, self._folder, self._mode = import_extra("wandb", "wandb", "logger=wandb"), save_dir, mode
        own, parent = save_dir.resolve().name, sweep and sweep.resolve().name
        self._name = name or (f"{parent}/{own}" if parent else own)
        self._options = {"project": project, "entity": entity, "group": group or parent, "tags": tags}
        self._run: Any = None

    @property
    def name(self) -> str:
        return self._name

    @property
    def version(self) -> str | None:
        return self._run and self._run.id

    @property
    def experiment(self) -> Any:
        """The client's own run."""
        return self._run

    def open(self, config: dict[str, Any]) -> None:
        record = self._folder / "wandb.json"
        run_id = read_record(record).get("id") or uuid.uuid4().hex[:12]
        write_json(record, {"format_version": FORMAT_VERSION, "id": run_id})
        settings = self._wandb.setup().settings
        if settings.mode == "disabled":
            self._start(run_id, "disabled")
        elif obstacle := self._go_online(run_id, settings):
            self._start(run_id, "offline")
            log.info(
                "W&B is offline: %s. To upload later: wandb sync %s/wandb/offline-run-*",
                obstacle,
                shlex.quote(str(self._folder)),
            )
        self._run.config.update(config, allow_val_change=True)
        self._run.define_metric("*", step_metric="step")  # A killed run repeats steps, which W&B's own axis refuses.

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self._run.log({**metrics, "step": step})

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        self._run.config.update(dict(params), allow_val_change=True)

    def log_results(self, metrics: dict[str, Any], pictures: list[Path]) -> None:
        self._run.log({picture.stem: self._wandb.Image(str(picture)) for picture in pictures})
        self._run.summary.update({"best_step": metrics["best_step"], "train_seconds": metrics["train_seconds"]})
        for split in ("val", "test"):
            for key in ("pixel_error_mean", "pixel_error_median") if metrics[split] else ():
                self._run.summary[f"best/{split}/{key}"] = metrics[split][key]

    def close(self, *, failed: bool) -> None:
        if self._run:
            self._run.finish(exit_code=int(failed))

    def _go_online(self, run_id: str, settings: Any) -> str | None:
        """Start the run online, or say why not."""
        if self._mode == "offline" or settings.mode in ("offline", "dryrun"):
            return "that was asked for"
        if not (settings.api_key or settings.identity_token_file or _in_netrc(settings.base_url)):
            return "there is no login (`wandb login` makes one)"
        try:
            self._start(run_id, "online", resume="allow")
        except self._wandb.Error as error:
            return f"{settings.base_url} cannot be used ({str(error).strip().partition(chr(10))[0]})"
        log.info("W&B: %s", self._run.url)
        return None

    def _start(self, run_id: str, mode: str, **more: str) -> None:
        self._run = self._wandb.init(
            id=run_id,
            name=self._name,
            dir=self._folder,
            mode=mode,
            reinit="create_new",
            settings=self._wandb.Settings(silent=True, console="off", init_timeout=30),
            **self._options,
            **more,
        )


def _in_netrc(url: str) -> bool:
    with suppress(OSError, netrc.NetrcParseError):
        return urlparse(url).netloc in netrc.netrc(os.environ.get("NETRC")).hosts
    return False
