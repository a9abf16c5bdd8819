"""Train a model: `python train.py dataset=project dataset.root=DIR`. The keys are in conf/train.yaml.

Edit this file freely: `posefeed train` and `posefeed.train()` run it too. Each `make.name()` builds the `_target_` of
that node of the config. Imports are inside the functions so that `--help` does not wait for torch.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from posefeed.builders.schema import TrainConfig
    from posefeed.builders.train_components import TrainComponents
    from posefeed.builders.training import Parts
    from posefeed.runs.folder import RunResult


def prepare(config: TrainConfig, make: TrainComponents) -> Parts:
    """Build the model and its data. `posefeed check`, `preview`, `cache` and `Loaders` call this too."""
    import torch

    from posefeed.builders import training as build
    from posefeed.builders.distilling import with_model_labels

    dataset = build.check_and_split(make.dataset(), config)
    cache, pipeline, augment = make.cache(), make.pipeline(), make.augment()
    card = build.model_card(dataset, make, pipeline)  # What is saved with the weights: keypoints, image size, ...
    dataset, card = with_model_labels(dataset, card, make, pipeline)  # A student also learns from its teacher.

    torch.manual_seed(config.seed)
    model = make.model(card)  # Choose another in conf/model, because loading rebuilds it from that config.
    losses = make.losses(dataset, card, model)
    data = build.data_module(dataset, model, losses, make, cache=cache, pipeline=pipeline, augment=augment)
    return build.Parts(dataset, card, model, losses, data)


def train(config: TrainConfig, make: TrainComponents) -> RunResult:
    """Train, and fill the run folder. With several GPUs, each of their processes calls this."""
    from posefeed.builders.distilling import train_own_teacher
    from posefeed.builders.runs import open_run
    from posefeed.training.module import PoseModule

    if unfinished := train_own_teacher(make, prepare, train):  # A student without a teacher trains one first.
        return unfinished

    with make.ranks.first_goes_first():  # One process fills the cache, and the others then read it.
        parts = prepare(config, make)
        parts.data.warm()

    module = PoseModule(
        parts.model,
        parts.losses,
        make.optimizer,
        make.scheduler,
        val_labels=parts.data.splits.val,
        rig=parts.dataset.project.rig,
        seed=config.seed,
        ranks=make.ranks,
    )
    with open_run(parts, make) as run:  # This locks the folder, and checks that its checkpoint can be resumed.
        if not run.is_finished:
            trainer = make.trainer(run, callbacks=make.callbacks(), loggers=make.loggers())
            with run.recording(trainer):  # Ctrl-C and SIGTERM now wait until the step is saved.
                trainer.fit(module, datamodule=parts.data, ckpt_path=run.checkpoint)
            run.measure_best_model()
        return run.result


if __name__ == "__main__":
    from posefeed.cli.main import run

    run("train", conf=Path(__file__).parent / "conf", script=Path(__file__))
