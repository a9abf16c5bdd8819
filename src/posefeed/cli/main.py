"""The `posefeed` command, and what `train.py` and `predict.py` call: Hydra in, a command's function out."""

import logging
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import ConfigCompositionException, HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

import posefeed
from posefeed.cli import schema
from posefeed.cli.allocator import keep_freed_memory
from posefeed.cli.overrides import quote_overrides
from posefeed.components import unknown_key
from posefeed.console import ConsoleHandler, console
from posefeed.errors import PosefeedError, some_of


@dataclass(frozen=True)
class Command:
    """`posefeed.cli.<name>.<name>` is the function. It is imported late, since most of them load torch."""

    config_name: str
    schema: type[schema.Schema]
    summary: str


COMMANDS = {
    "train": Command("train", schema.TrainConfig, "train a model on labelled frames"),
    "predict": Command("predict", schema.PredictConfig, "write a CSV of keypoints for each video"),
    "check": Command("train", schema.TrainConfig, "list every problem of a dataset"),
    "preview": Command("preview", schema.PreviewConfig, "draw training batches as the model gets them"),
    "cache": Command("manage_cache", schema.CacheConfig, "show, warm, verify or prune the cache of frames"),
    "boxes": Command("boxes", schema.BoxesConfig, "make box files from predictions"),
    "triangulate": Command("triangulate", schema.TriangulateConfig, "make 3D files from each view's predictions"),
}


def main() -> None:
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in COMMANDS:
        run(name, arguments)
    elif name == "--version":
        print(posefeed.__version__)
    elif name in ("-h", "--help"):
        lines = [f"  {name:13}{command.summary}" for name, command in COMMANDS.items()]
        print(
            "usage: posefeed COMMAND [key=value ...]",
            "",
            *lines,
            "",
            "`posefeed COMMAND --help` lists its keys.",
            sep="\n",
        )
    else:
        _fail(f"{name!r} is not a command. The commands are {', '.join(COMMANDS)}.")


def run(name: str, arguments: Sequence[str] | None = None, conf: Path | None = None) -> None:
    """Run a command on command-line arguments. A mistake in them or in the user's files exits with a message."""
    command, conf = COMMANDS[name], (conf or default_conf()).resolve()
    overrides = quote_overrides(sys.argv[1:] if arguments is None else arguments)

    failed_jobs: list[int] = []

    @contextmanager
    def plain_errors() -> Iterator[None]:
        try:
            yield
        except Exception as error:
            message = _explain(error, conf, command.config_name, overrides)
            if message is None or os.environ.get("POSEFEED_TRACEBACK") == "1":
                raise
            _fail(
                f"{len(failed_jobs)} job(s) of the sweep failed: {some_of(failed_jobs, 20)}."
                if failed_jobs
                else message
            )
        except KeyboardInterrupt:
            _fail("Interrupted.", status=130)

    @contextmanager
    def noted_errors(number: int) -> Iterator[None]:
        """Hydra goes on with a sweep's other jobs, and at its end raises only the first error."""
        try:
            yield
        except Exception as error:
            failed_jobs.append(number)
            _print_error(f"Job {number}: {_explain(error, conf, command.config_name, overrides) or repr(error)}")
            raise

    @hydra.main(config_path=str(conf), config_name=command.config_name, version_base="1.3")
    def job(config: DictConfig) -> Any:
        _set_up_logging()
        keep_freed_memory()
        runtime = HydraConfig.get()
        with noted_errors(runtime.job.num) if runtime.mode == RunMode.MULTIRUN else plain_errors():
            checked = command.schema.read(config)
            return getattr(import_module(f"posefeed.cli.{name}"), name)(checked)

    os.environ["HYDRA_FULL_ERROR"] = "1"  # Makes Hydra raise errors instead of printing them.
    sys.argv[1:] = overrides
    sys.path.append(str(Path.cwd()))  # For the user's own components.
    with plain_errors():
        job()


def default_conf() -> Path:
    """The configs that the wheel ships, or in a clone its `conf/`."""
    package = Path(posefeed.__file__).parent
    return package / "conf" if (package / "conf").is_dir() else package.parents[1] / "conf"


def _set_up_logging() -> None:
    logger = logging.getLogger("posefeed")
    logger.handlers, logger.propagate = [ConsoleHandler()], False
    logger.setLevel(logging.INFO)


def _explain(error: Exception, conf: Path, config_name: str, overrides: list[str]) -> str | None:
    """The error in the user's terms; None if it is a bug. Hydra's own advice for a misspelt key is to add it."""
    if type(error).__name__ == "OutOfMemoryError":  # Torch's, which this module must not import.
        return "The GPU is out of memory. Lower the batch size (loader.batch_size, or batch_size) or image_side."
    if not isinstance(error, PosefeedError | OSError | HydraException | OmegaConfBaseException):
        return None
    text = str(error).strip()
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, option = error.missing_cfg_file.rpartition("/")
        return f"{group}={option} is not an option. Choose from {', '.join(error.options)}."
    if isinstance(error, ConfigCompositionException) and (match := re.search(r"Could not override '([^']+)'", text)):
        groups = {folder.name for folder in conf.iterdir() if folder.is_dir()}
        choices = [override for override in overrides if override.partition("=")[0] in groups]
        try:
            with hydra.initialize_config_dir(str(conf), version_base="1.3"):
                keys = schema.all_keys(OmegaConf.to_container(hydra.compose(config_name, choices)))
        except HydraException:
            keys = set()
        return str(unknown_key(match[1], (keys | groups) - {match[1]}))
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename or 'A file'} cannot be used: {error.strerror}. Mend that, or choose another path."
    if isinstance(error, HydraException) and error.__cause__:
        return f"{text} {str(error.__cause__).partition(chr(10))[0]}".strip()
    return text


def _print_error(message: str) -> None:
    console.print(f"Error: {message}", style="red")


def _fail(message: str, status: int = 1) -> NoReturn:
    _print_error(message)
    raise SystemExit(status)
