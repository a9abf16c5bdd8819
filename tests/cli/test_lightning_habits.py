"""What users of Hydra and Lightning expect to work."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from tests.cli.commands import assert_same_weights, last_weights, like, read, signalled_at, train
from tests.releases.record import losses_of

CHECKPOINT = "+callbacks.mine._target_=lightning.pytorch.callbacks.ModelCheckpoint"


def test_partial_targets_change_nothing(project):
    train(project, "usual")
    train(project, "run", "+optimizer._partial_=true", "+scheduler._partial_=true")
    assert_same_weights("run", "usual")


@pytest.mark.slow
def test_an_accumulated_step_averages_consecutive_batches(project):
    still = "optimizer=sgd", "optimizer.lr=0"
    train(project, "single", *still, steps=6)
    train(project, "run", *still, "trainer.accumulate_grad_batches=2", "trainer.val_check_interval=1", steps=3)
    np.testing.assert_allclose(losses_of("run"), np.reshape(losses_of("single"), (3, 2)).mean(axis=1), rtol=1e-5)
    validations = torch.load("run/checkpoints/last.ckpt")["callbacks"]["Recorder"]["validations"]
    assert [step for step, *_ in validations] == [1, 2, 3]


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.slow
def test_a_run_that_accumulates_resumes_to_the_same_weights(project, step):
    options = "+trainer.accumulate_grad_batches=3", "trainer.val_check_interval=2", "augment=dlc", "resume=true"
    train(project, "unbroken", *options, steps=5)
    with signalled_at(step, 15):
        assert f"continues from step {step + 1}" in train(project, "run", *options, steps=5, status=143)
    assert "accumulate_grad_batches was 3" in train(project, "run", *options[1:], steps=5, status=1)
    train(project, "run", *options, steps=5)
    assert_same_weights("run", "unbroken")
    assert losses_of("run") == losses_of("unbroken")
    validations = torch.load("run/checkpoints/last.ckpt")["callbacks"]["Recorder"]["validations"]
    assert [step for step, *_ in validations] == [2, 4, 5]


def test_ones_own_model_checkpoint_saves_beside_the_last_one(project):
    train(
        project,
        "run",
        CHECKPOINT,
        "+callbacks.mine.every_n_train_steps=2",
        "+callbacks.mine.save_top_k=-1",
        "+callbacks.mine.save_last=true",
        steps=4,
    )
    saved = {path.name: torch.load(path) for path in Path("run/checkpoints").iterdir()}
    assert {name: state["global_step"] for name, state in saved.items()} == {
        "epoch=0-step=2.ckpt": 2,
        "epoch=0-step=4.ckpt": 4,
        "last.ckpt": 4,
        "latest.ckpt": 4,
    }
    torch.testing.assert_close(saved["epoch=0-step=4.ckpt"]["state_dict"], last_weights("run"))


def test_a_plateau_scheduler_is_given_each_validation_error(project):
    plateau = "scheduler=constant", "scheduler._target_=torch.optim.lr_scheduler.ReduceLROnPlateau"
    never_better = "+scheduler.patience=0", "+scheduler.threshold=1e6", "+scheduler.threshold_mode=abs"
    train(project, "run", *plateau, *never_better, "trainer.val_check_interval=2", steps=6)
    [state] = torch.load("run/checkpoints/last.ckpt")["optimizer_states"]
    assert state["param_groups"][0]["lr"] == pytest.approx(4e-3 * 0.1**2)


def test_an_argument_of_lightnings_trainer_needs_no_prefix(project):
    options = "optimizer=sgd", "optimizer.weight_decay=0"
    train(project, "still", *options, "optimizer.lr=0")
    train(project, "run", *options, "+trainer.gradient_clip_val=1e-9")
    torch.testing.assert_close(*(last_weights(run)["model.head.weight"] for run in ("run", "still")))


def test_tensorboard_gets_what_the_csv_does(project):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    train(project, "run", "logger=tensorboard")
    shown = events.EventAccumulator("run/tensorboard").Reload().Scalars("val/pixel_error_mean")
    logged = pd.read_csv("run/logs/version_0/metrics.csv")["val/pixel_error_mean"].dropna()
    assert [event.value for event in shown] == pytest.approx(list(logged))
    assert len(shown) == 2


@pytest.mark.slow
def test_the_debug_presets(project, trained):
    train(project, "one", "debug=one_batch", steps=None)
    assert read("one/metrics.json")["steps"] == 1
    train(project, "profiled", "debug=profiler")
    assert "training_step" in Path("profiled/fit-profile.txt").read_text()
    train(project, "overfit", "debug=overfit", *like(trained), "optimizer=sgd", "optimizer.lr=0", steps=3)
    split = read("overfit/split.json")
    assert (len(split["train"]), split["val"]) == (4, split["train"])
    assert losses_of("overfit") == pytest.approx([losses_of("overfit")[0]] * 3, rel=1e-4)
