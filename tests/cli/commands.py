import contextlib
import io
import json
import logging
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from posefeed.cli.main import run
from posefeed.training.module import PoseModule
from tests.platforms import ON_WINDOWS

REPOSITORY = Path(__file__).parents[2]
ACCELERATOR = os.environ.get("POSEFEED_TEST_ACCELERATOR", "cpu")
TINY = [
    "model.backbone=test_resnet",
    "model.pretrained=false",
    "model.channels=16",
    "precompile=false",
    *(["sized_for=cpu"] if ACCELERATOR == "gpu" else []),  # Tests count on its batches.
    "dataset.split=frame",  # Tests count on its frames. Those of the default split give dataset.split=auto.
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


def training(root, run_dir, *overrides, dataset="project", steps=2):
    """The arguments that train a tiny model."""
    steps = [f"trainer.max_steps={steps}"] if steps else []
    return f"dataset={dataset}", f"dataset.root={root}", f"run_dir={run_dir}", *steps, *TINY, *overrides


def train(root, run_dir, *overrides, dataset="project", steps=2, **options):
    return command("train", *training(root, run_dir, *overrides, dataset=dataset, steps=steps), **options)


def like(trained):
    """Overrides that start from the weights of the `trained` fixture."""
    return f"init_from={trained}", "image_size=[56,72]"


def predict(checkpoint, source, *overrides, **options):
    inputs = [f"input={source}"] if source else []
    return command(
        "predict", f"checkpoint={checkpoint}", *inputs, "output_dir=out", "runtime=torch", *overrides, **options
    )


def start(name, *arguments, **options):
    """`train.py` or `predict.py`, in a process group of its own."""
    line = [sys.executable, REPOSITORY / f"{name}.py", *map(str, arguments)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(line, text=True, start_new_session=True, **pipes, **options)


def finish(process, status=0):
    try:
        log = process.communicate(timeout=400)[0]
    finally:
        kill(process)
    assert process.returncode == status, log
    return log


def script(name, *arguments, status=0, **options):
    return finish(start(name, *arguments, **options), status)


def kill(process):
    if ON_WINDOWS:
        process.kill()
    else:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def wait_until(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextlib.contextmanager
def before_step(number, action):
    """Call `action` with the Lightning module, once it has taken this many steps."""

    def step(module, batch):
        if module.global_step == number:
            action(module)
        return usual(module, batch)

    usual = PoseModule.training_step
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PoseModule, "training_step", step)
        yield


def signalled_at(step, number=signal.SIGINT):
    return before_step(step, lambda _: signal.raise_signal(number))


def read(path):
    return json.loads(Path(path).read_bytes())


def last_weights(run_dir):
    return torch.load(Path(run_dir, "checkpoints/last.ckpt"), weights_only=True)["state_dict"]


def assert_same_weights(run_dir, other):
    torch.testing.assert_close(last_weights(run_dir), last_weights(other), rtol=0, atol=0)
