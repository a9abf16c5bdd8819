"""The `posefeed` command, and what `train.py` and `predict.py` call: Hydra in, a command's function out."""

import argparse
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hydra
from omegaconf import DictConfig

import posefeed
from posefeed.api.overrides import (
    adding_or_setting,
    count_as_finished,
    default_conf,
    quote_overrides,
    similar_keys,
    with_run_id,
)
from posefeed.builders import schema
from posefeed.cli.sweeps import Sweep, in_sweep, run_sweep_job
from posefeed.cli.usage import check_form, explained_keys, listed_groups
from posefeed.core.console import unread_output_dropped
from posefeed.core.explain import fail, plain_errors
from posefeed.core.process import import_without_gc, set_up_process


@dataclass(frozen=True)
class Command:
    """A command. Its function has its name, and is imported late because most of them load torch.

    Attributes:
        module: The module in `cli` that has the function.
        config_name: Its file in conf/.
        schema: What checks that config.
        summary: Its line in `posefeed --help`.
        usage: Its usual keys, for someone who has given values without them.
    """

    module: str
    config_name: str
    schema: type[schema.Schema]
    summary: str
    usage: str


_PROJECT = "dataset=project dataset.root=FOLDER"
COMMANDS = {
    "frames": Command(
        "frames",
        "frames",
        schema.FramesConfig,
        "choose frames to label, for napari-deeplabcut or SLEAP",
        "input=VIDEOS project=FOLDER",
    ),
    "train": Command("training", "train", schema.TrainConfig, "train a model on labelled frames", _PROJECT),
    "predict": Command(
        "predict",
        "predict",
        schema.PredictConfig,
        "write a CSV of keypoints for each video, or for images",
        "checkpoint=RUN input=VIDEOS",
    ),
    "report": Command(
        "report",
        "report",
        schema.ReportConfig,
        "write a page that shows how good a run or its predictions are",
        "input=FOLDER",
    ),
    "track": Command(
        "track", "track", schema.TrackConfig, "keep who is who in any tool's poses of several animals", "input=TRACKS"
    ),
    "smooth": Command(
        "smooth", "smooth", schema.SmoothConfig, "smooth the tracks in any tool's prediction files", "input=TRACKS"
    ),
    "evaluate": Command(
        "evaluate",
        "evaluate",
        schema.EvaluateConfig,
        "measure a model or any tool's predictions against labels",
        "checkpoint=RUN labels=LABELS",
    ),
    "check": Command("training", "train", schema.TrainConfig, "list every problem of a dataset", _PROJECT),
    "preview": Command(
        "training", "preview", schema.PreviewConfig, "draw training batches as the model gets them", _PROJECT
    ),
    "cache": Command(
        "training", "manage_cache", schema.CacheConfig, "show, warm, verify or prune the cache of frames", _PROJECT
    ),
    "boxes": Command("boxes", "boxes", schema.BoxesConfig, "make box files from predictions", "input=TRACKS"),
    "triangulate": Command(
        "triangulate",
        "triangulate",
        schema.TriangulateConfig,
        "make 3D files from each view's predictions",
        "input=TRACKS calibration=FILE",
    ),
    "calibrate": Command(
        "calibrate",
        "calibrate",
        schema.CalibrateConfig,
        "fit the cameras to videos of a printed board",
        "input=VIDEOS board=FILE",
    ),
    "convert": Command(
        "convert",
        "convert",
        schema.ConvertConfig,
        "write tracks for SLEAP, or as NWB, H5, CSV or an overlay",
        "input=TRACKS to=FORMAT",
    ),
    "export": Command("export", "export", schema.ExportConfig, "write a model as ONNX", "checkpoint=RUN"),
    "fetch": Command(
        "training",
        "train",
        schema.FetchConfig,
        "download a model's pretrained weights, for an offline node",
        "model.backbone=NAME",
    ),
    "doctor": Command(
        "doctor",
        "doctor",
        schema.DoctorConfig,
        "try each fast path of this machine, and say how to mend it",
        "video=VIDEO",
    ),
}


@unread_output_dropped()
def main() -> None:
    """Run the command that the process's arguments name."""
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
        fail(f"{name!r} is not a command. The commands are {', '.join(COMMANDS)}.")


@unread_output_dropped()
def run(
    name: str, arguments: Sequence[str] | None = None, conf: Path | None = None, script: Path | None = None
) -> None:
    """Run a command. A mistake in its arguments or in the user's files ends the process with a message.

    Args:
        name: One of `COMMANDS`.
        arguments: Its overrides and flags. None takes those of the process.
        conf: The folder of configs. None is posefeed's own.
        script: For `train` and `predict`, the script to run. None is posefeed's own.
    """
    command, conf = COMMANDS[name], (conf or default_conf()).resolve()
    arguments = sys.argv[1:] if arguments is None else arguments
    program = f"python {script.name}" if script else f"posefeed {name}"
    with plain_errors():
        check_form(program, command.usage, arguments)
    if {"-h", "--help"} & set(arguments):  # Hydra adds a line on its own flags.
        print(f"usage: {program} {command.usage} [key=value ...]\n\nIt will {command.summary}.\n")
        print(f"The keys, with their defaults:\n{explained_keys(conf, command.config_name)}\n")
        if groups := listed_groups(conf, command.config_name):
            print(f"The groups, each of which is chosen as group=option:\n{groups}\n")
    overrides = quote_overrides(arguments)
    options = {"script": script.resolve()} if script else {}

    @hydra.main(config_path=str(conf), config_name=command.config_name, version_base="1.3")
    def job(config: DictConfig) -> Any:
        """A launcher may call this in another process."""

        def work() -> Any:
            checked = command.schema.read(config)
            return getattr(import_without_gc(f"posefeed.cli.{command.module}"), name)(checked, **options)

        set_up_process()
        sys.path.append(str(Path.cwd()))  # The user's own components are imported from the working folder.
        if in_sweep():
            return run_sweep_job(work)
        with plain_errors():
            return work()

    # Since Python 3.14, argparse refuses one of Hydra 1.3's help texts, which is no string.
    argparse.ArgumentParser._check_help = lambda *_: None  # type: ignore[attr-defined]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # This makes Hydra raise errors instead of printing them.
    sys.argv[1:] = adding_or_setting(with_run_id(overrides) if name == "train" else overrides)
    with plain_errors(), similar_keys(conf, command.config_name, overrides), Sweep.concluded(trains=name == "train"):
        job()
    if name == "train":
        count_as_finished(overrides)
