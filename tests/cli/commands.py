import contextlib
import io
import logging
import os
import sys

import pytest

from posefeed.cli.main import run

ACCELERATOR = os.environ.get("POSEFEED_TEST_ACCELERATOR", "cpu")
TINY = [
    "model.backbone=test_resnet",
    "model.pretrained=false",
    "model.channels=16",
    "precompile=false",
    f"trainer.accelerator={ACCELERATOR}",
]


def command(name, *arguments, status=0, conf=None):
    """Run a command in this process, as its script would, and return what it printed."""
    logger, log, exited = logging.getLogger("posefeed"), io.StringIO(), 0
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stderr(log):
        for owner, attribute in ((sys, "argv"), (sys, "path"), (logger, "handlers")):
            patch.setattr(owner, attribute, list(getattr(owner, attribute)))
        patch.setattr(logger, "propagate", True)
        patch.setenv("HYDRA_FULL_ERROR", os.environ.get("HYDRA_FULL_ERROR", "0"))
        try:
            run(name, [str(argument) for argument in arguments], conf)
        except SystemExit as error:
            exited = error.code
    assert exited == status, log.getvalue()
    return log.getvalue()


def train(root, run_dir, *overrides, dataset="project", steps=2, **options):
    steps = [f"trainer.max_steps={steps}"] if steps else []
    return command(
        "train",
        f"dataset={dataset}",
        f"dataset.root={root}",
        f"run_dir={run_dir}",
        *steps,
        *TINY,
        *overrides,
        **options,
    )
